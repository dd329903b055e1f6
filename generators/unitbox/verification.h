#pragma once

/* Prints what the method Audit found when it checked the journal. */

#include "base/json.h"

/* For `audit --verify`. Returns its exit status. */
int verification_print(const json_t *verification, bool as_json);

/* For plain `audit`: the losses, on standard error. */
void verification_warn(const json_t *verification);
