#pragma once

/* What broker.conf allows a caller other than root. */

#include "base/user.h"
#include "config.h"

#define BROKER_CONF SITE_DIR "/broker.conf"

/* Returns 1 if OwnPolicies=yes holds for the caller. */
int allowance_has_own_policies(const Caller *caller);
/* Whether an own policy may have that image as its base. */
int allowance_check_image(const Caller *caller, const char *image);

/* Returns 1 if the caller may read everyone's audit. */
int allowance_is_auditor(const Caller *caller);

/* `tenant` may be NULL. */
int allowance_check_tenant(const Caller *caller, const char *tenant);

/* Checks the caller's runs and kept changes, and the tenant's runs, which bound root too. `tenant` may be
 * NULL. If any limit applies, it gives a lock, to be held until the run counts. */
int allowance_claim(const Caller *caller, const char *tenant, bool keeps_changes, int *ret_lock);

/* A caller can have a home for any number of workspaces and tenants, so HomeMax= alone bounds nothing. */
int allowance_check_homes(const Caller *caller);
/* Likewise, since it can have a cache for any number of names and tenants. */
int allowance_check_caches(const Caller *caller);
