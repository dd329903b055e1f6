#pragma once

#include "launch/request.h"
#include "run/run.h"

/* Refuses variables that would take a placeholder's place. */
int environment_check(const RunRequest *request, const Policy *policy);

/* The agent's variables, as NAME=VALUE; of two with one name the later counts. The token helper adds the
 * placeholders. `of_image` are those of its base. */
Strv environment_make(const RunRequest *request, const Policy *policy, const Strv *of_image, const Run *run);

/* What a further command has beyond those of its run. */
Strv environment_make_extra(const RunRequest *request);
