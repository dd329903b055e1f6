#pragma once

#include "policy/section.h"

typedef struct ProcessPolicy {
    Strv environment; /* NAME=VALUE; the last one wins */
    Strv pass_environment;
    Strv system_calls; /* changes to the built-in filter, in order: "name" allows, "~name" denies */
    bool nested_sandbox;
    char *apparmor_profile;
    char *selinux_context;
} ProcessPolicy;

extern const Section process_section;
