#pragma once

/* What broker.conf allows a caller other than root. */

#include "base/user.h"

/* Returns 1 if the caller may read everyone's audit. */
int allowance_is_auditor(const Caller *caller);

/* `tenant` may be NULL. */
int allowance_check_tenant(const Caller *caller, const char *tenant);

/* Checks the caller's runs and kept changes, and the tenant's runs, which bound root too. `tenant` may be
 * NULL. If any limit applies, it gives a lock, to be held until the run counts. */
int allowance_claim(const Caller *caller, const char *tenant, bool keeps_changes, int *ret_lock);
