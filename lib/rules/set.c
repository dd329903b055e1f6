#include "rules/set.h"

#include "base/alloc.h"

static char *identify(const Rule *rule) {
    return xasprintf("%d %s\n%s", rule->ask, rule->text, rule->path ?: "");
}

json_t *rule_set_new(const RuleList *list) {
    json_t *set = must(json_object());

    for (size_t i = 0; i < list->count; i++) {
        AUTO_FREE char *id = identify(&list->items[i]);
        json_object_set_new_nocheck(set, id, json_true());
    }
    return set;
}

bool rule_set_has(const json_t *set, const Rule *rule) {
    AUTO_FREE char *id = identify(rule);
    return json_object_get(set, id);
}
