#pragma once

#include "policy/load.h"

/* Loads a policy as a run of this user's would. If it would refuse one that is valid, that is reported. */
int inspect_policy(const PolicySource *source, Policy **ret);
