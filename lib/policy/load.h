#pragma once

#include "policy/policy.h"

typedef struct PolicySource {
    const char *policy; /* a name, or a file: anything with a slash or ending in .policy */
    Strv properties;    /* KEY=VALUE, applied last */
    const char *tenant; /* may be NULL */
    /* Where to look; NULL for the installed places. */
    const char *site_dir, *shipped_dir;
    Strv values;        /* NAME=VALUE, for Parameters= */
    const char *folder; /* what relative paths in `properties` start from; NULL for the current one */
} PolicySource;

/* Reads the site's defaults, the policy with all it includes, and the properties, then verifies the whole. */
int policy_load(const PolicySource *source, Policy **ret);

/* Whether `reference` would be looked up among the installed policies. */
bool policy_is_installed_name(const char *reference);
/* Whether no file has that name or path. */
bool policy_is_missing(const char *reference);
int policy_check_tenant(const char *tenant);
