#pragma once

#include "policy/section.h"

/* [Agent]: what makes a policy a permanent service. */
typedef struct AgentPolicy {
    char *exec_start;
} AgentPolicy;

extern const Section agent_section;
