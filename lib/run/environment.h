#pragma once

#include "run/request.h"

/* Refuses variables that would take a placeholder's place. */
int environment_check(const RunRequest *request, const Policy *policy);

/* The agent's variables, as NAME=VALUE; of two with one name the later counts. `trust` is an object of
 * variables. The token helper adds the placeholders. */
void environment_make(const RunRequest *request, const Policy *policy, const char *run, json_t *trust,
                      Strv *ret);
