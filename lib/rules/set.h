#pragma once

/* For comparing lists of rules. A rule's text does not tell it from another, since that leaves out a secret
 * in its path. */

#include "base/json.h"
#include "rules/rule.h"

json_t *rule_set_new(const RuleList *list);
bool rule_set_has(const json_t *set, const Rule *rule);

/* Whether a rule of `list` has the port of `rule`, and its host or all its hosts. */
bool rule_list_has_server(const RuleList *list, const Rule *rule);
