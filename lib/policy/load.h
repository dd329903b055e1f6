#pragma once

#include "base/user.h"
#include "policy/policy.h"

typedef struct PolicySource {
    const char *policy; /* a name, or a file: anything with a slash or ending in .policy */
    Strv properties;    /* KEY=VALUE, applied last */
    const char *tenant; /* may be NULL */
    /* Where to look; NULL for the installed places. */
    const char *site_dir, *shipped_dir;
    Strv values;        /* NAME=VALUE, for Parameters= */
    const char *folder; /* what relative paths in `properties` and an own policy's start from; NULL for the
                           current one */

    /* The rest is for a caller other than root. */
    bool uses_own_secrets; /* Secret=NAME in a shipped file stands for user:NAME, and the site lends none */
    const Caller *owner;   /* load it as that user's own policy; see policy/own.h */
    const char *workspace; /* an own policy is not found by its name if it lies there; may be NULL */
    /* Gets the names of the site's policies whose lines were taken as granted. The caller must be one that
     * they name. May be NULL. */
    Strv *ret_granted;
    bool is_read_again; /* so a pipe fails with -ESPIPE, and is not waited for */
} PolicySource;

/* Reads the site's defaults, the policy with all it includes, and the properties, then verifies the whole. */
int policy_load(const PolicySource *source, Policy **ret);

/* Whether `reference` would be looked up among the installed policies. */
bool policy_is_installed_name(const char *reference);
/* Whether no file has that name or path. */
bool policy_is_missing(const char *reference);
/* Whether that name leads to a shipped policy, which the site has not replaced. */
bool policy_is_shipped(const char *name);
/* Whether the user has a file for that name. */
bool policy_is_own_name(uid_t uid, const char *name);
int policy_check_tenant(const char *tenant);
