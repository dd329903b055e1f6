#pragma once

#include "policy/section.h"
#include "rules/address.h"

typedef struct NetworkPolicy {
    RuleList allow, deny;
    PrefixList allow_private;
    Strv trust_ca; /* paths */
} NetworkPolicy;

extern const Section network_section;

bool network_is_used(const NetworkPolicy *network);

/* The allowing rules of [Network] and of every credential, as a list of pointers that ends with NULL. */
const Rule **policy_allow_rules(const Policy *policy);
