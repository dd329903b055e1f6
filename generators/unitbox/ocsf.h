#pragma once

#include "base/json.h"

/* Prints an audit entry as events of the Open Cybersecurity Schema Framework, a line each. */
void ocsf_print(json_t *entry);
