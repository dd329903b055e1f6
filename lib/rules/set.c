#include "rules/set.h"

#include "base/alloc.h"
#include "base/text.h"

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

bool rule_list_has_server(const RuleList *list, const Rule *rule) {
    for (size_t i = 0; i < list->count; i++) {
        const Rule *other = &list->items[i];
        bool has_hosts = rule->wildcard ? other->wildcard && streq(other->host, rule->host)
                                        : rule_matches_host(other, rule->host);

        if (has_hosts && other->port == rule->port)
            return true;
    }
    return false;
}
