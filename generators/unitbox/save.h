#pragma once

#include "run/run.h"

/* Adds KEY=RULE to the user's own policy of the name that the run's has, and makes that file if there is
 * none. If the result would be refused, the file stays as it was. `credential` may be NULL. */
int save_rule(const Run *run, const char *credential, const char *key, const char *rule, char **ret_path);
