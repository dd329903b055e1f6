#pragma once

#include "policy/policy.h"

/* Says in plain words what a policy lets a run do. `description` is from policy_describe(). */
void grants_print(const Policy *policy, json_t *description);
