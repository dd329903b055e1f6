#pragma once

/* Folds requests into few rules. A path is the agent's text, so each segment is quoted, and each rule passes
 * through the parser and is spelled by it. */

#include "base/json.h"
#include "rules/match.h"

/* A segment that is the tenant's name becomes `mark`, so that the rule serves every tenant. */
typedef struct Tenant {
    const char *name; /* may be NULL */
    const char *mark;
} Tenant;

/* `tree` is an object, empty at first. `grant` is the rule that allowed the target, or NULL: what it spells
 * out stays as it is, so that folding never allows more than it did. Returns false if no rule fits the
 * target.
 */
bool fold_add(json_t *tree, const Target *target, const Rule *grant, const Tenant *tenant);

/* Appends the rules, sorted by host and path. It changes `tree`. */
void fold_rules(json_t *tree, Strv *ret);
