#pragma once

/* What some runs used of their policy, and what they were refused, as read from their audit entries. */

#include "learn/fold.h"
#include "policy/load.h"
#include "summary.h"

/* For [Network] or one credential. */
typedef struct Usage {
    json_t *granted, *refused; /* trees for fold_add() */
    Strv conditional;          /* rules that the runs used and the policy lacks */
} Usage;

typedef struct Observations {
    PolicySource source;
    /* Loaded with `mark` for its tenant, which no policy or agent can have written. */
    Policy *policy;
    char mark[40];

    Usage usage[1 + CREDENTIALS_MAX];
    bool *used;      /* for each of policy_allow_rules() */
    json_t *reached; /* for each host dialled, a member for each index into `usage` that allowed it */
    json_t *unknown; /* names whose look-up was refused */
    json_t *lookups; /* names that AllowLookup= lacked */
    json_t *private; /* addresses that AllowPrivate= lacked */
    json_t *caches, *host_ports;
    Strv runs, denials, notes;
    Summary total;
    uint64_t longest_usec, most_sent, unfit;
    bool unfinished;
} Observations;

/* The audit does not show what such a rule tests, so it is kept as it is written. */
static inline bool rule_is_kept_whole(const Rule *rule) {
    return rule->ask || scheme_is_sql(rule->scheme) || rule->has_parameter || rule->marked_path ||
           rule->conditions.count > 0;
}

/* Set `source` first. Without a policy there, it is the installed one that the first run names. */
int observations_add_run(Observations *observed, const char *run, const char *directory);
void observations_clear(Observations *observed);
