#pragma once

/* Where a live run's policy came from, so that it can be loaded again. */

#include "launch/request.h"
#include "run/run.h"

/* Writes nothing for an installed policy without properties, of which the record says all. */
int source_write(const Run *run, const PolicySource *source);

/* Loads the run's policy as it is now, with the rights of the run's caller. -EKEYREVOKED: the policy is gone,
 * or is no longer that caller's to use. -ESPIPE: it came from a pipe, or from a temporary file. */
int source_load(const Run *run, Policy **ret);
