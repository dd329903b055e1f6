#include "reload/difference.h"

#include "base/alloc.h"
#include "base/text.h"
#include "rules/set.h"

#define CREDENTIAL "Credential "

static bool is_one_of(const char *word, const char *const *words) {
    while (*words && !streq(*words, word))
        words++;
    return *words;
}

#define IS_ONE_OF(word, ...) is_one_of(word, (const char *const[]){__VA_ARGS__, NULL})

static bool has_rules(const char *section) {
    return streq(section, "Network") || text_after(section, CREDENTIAL);
}

static bool is_grant(const char *section, const char *key) {
    return has_rules(section) && IS_ONE_OF(key, "Allow", "HostPort", "AllowPrivate", "AllowLookup");
}

static bool is_restriction(const char *section, const char *key) {
    return has_rules(section) && IS_ONE_OF(key, "Deny", "Ask");
}

static bool goes_with_secret(const char *key) {
    return IS_ONE_OF(key, "Secret", "SubjectToken", "RefreshToken", "ClientCertificate", "ClientKey",
                     "UpstreamProxySecret", "KeyID", "AccessKeyID", "Algorithm");
}

static json_t *make_set(const json_t *list) {
    json_t *set = must(json_object()), *item;
    size_t i;

    json_array_foreach (list, i, item)
        json_object_set_new(set, json_string_value(item), json_true());
    return set;
}

static bool has_item(const json_t *set, const json_t *item) {
    return json_object_get(set, json_string_value(item));
}

/* Only in the plain cases. */
static bool rule_includes(const Rule *wide, const Rule *narrow) {
    const char *path = narrow->path ?: "";

    if (wide->conditions.count > 0 || wide->scheme != narrow->scheme || wide->port != narrow->port)
        return false;
    if (!(wide->wildcard == narrow->wildcard && streq(wide->host, narrow->host)) &&
        !(wide->wildcard && rule_matches_host(wide, narrow->host)))
        return false;
    if (rule_method_set(narrow) & ~rule_method_set(wide))
        return false;
    return !wide->path || streq(wide->path, path) ||
           (text_ends_with(wide->path, "/") && text_after(path, wide->path));
}

static bool is_allowed_already(const json_t *allows, const json_t *text) {
    CLEANUP(rule_clear) Rule narrow = {0};

    if (rule_parse(json_string_value(text), false, &narrow) < 0)
        return false;
    for (size_t i = 0; i < json_array_size(allows); i++) {
        CLEANUP(rule_clear) Rule wide = {0};

        if (rule_parse(json_string_value(json_array_get(allows, i)), false, &wide) >= 0 &&
            rule_includes(&wide, &narrow))
            return true;
    }
    return false;
}

typedef struct Comparison {
    const char *section;
    json_t *in_force;
    const json_t *wanted;
    Strv *applied, *unapplied;
} Comparison;

static void say(Strv *lines, const Comparison *comparison, const char *key, const json_t *item,
                const char *what) {
    bool named = !streq(comparison->section, "Network");

    strv_take(lines,
              xasprintf("%s=%s%s%s%s %s", key, item ? json_string_value(item) : "", named ? " in [" : "",
                        named ? comparison->section : "", named ? "]" : "", what));
}

static void compare_grants(const Comparison *comparison, const char *key) {
    const json_t *had = json_object_get(comparison->in_force, key),
                 *wanted = json_object_get(comparison->wanted, key);
    json_t *kept = must(json_array()), *item;
    AUTO_JSON json_t *had_set = make_set(had), *wanted_set = make_set(wanted);
    size_t i;

    json_array_foreach (had, i, item)
        if (!has_item(wanted_set, item))
            say(comparison->applied, comparison, key, item, "is removed");
    json_array_foreach (wanted, i, item)
        if (has_item(had_set, item) || (streq(key, "Allow") && is_allowed_already(had, item)))
            json_array_append(kept, item);
        else
            say(comparison->unapplied, comparison, key, item,
                "is new, and grants only what the run had already");
    json_object_set_new(comparison->in_force, key, kept);
}

static void compare_restrictions(const Comparison *comparison, const char *key) {
    const json_t *had = json_object_get(comparison->in_force, key),
                 *wanted = json_object_get(comparison->wanted, key);
    json_t *kept = must(had ? json_deep_copy(had) : json_array()), *item;
    AUTO_JSON json_t *had_set = make_set(had), *wanted_set = make_set(wanted);
    size_t i;

    json_array_foreach (had, i, item)
        if (!has_item(wanted_set, item))
            say(comparison->unapplied, comparison, key, item,
                streq(key, "Ask") ? "is removed and grants nothing, but still holds what another rule allows"
                                  : "is removed, but stays in force");
    json_array_foreach (wanted, i, item)
        if (!has_item(had_set, item)) {
            json_array_append(kept, item);
            say(comparison->applied, comparison, key, item, "is added");
        }
    json_object_set_new(comparison->in_force, key, kept);
}

static bool differs(const Comparison *comparison, const char *key) {
    const json_t *had = json_object_get(comparison->in_force, key),
                 *wanted = json_object_get(comparison->wanted, key);

    if (had && wanted)
        return !goes_with_secret(key) && !json_equal(had, wanted);
    /* These show only where the policy has a use for them. */
    return !IS_ONE_OF(key, "AddressRange", "AuditMax", "AskTimeoutSec");
}

static void compare_key(const Comparison *comparison, const char *key) {
    const char *section = comparison->section;

    if (is_grant(section, key))
        compare_grants(comparison, key);
    else if (is_restriction(section, key))
        compare_restrictions(comparison, key);
    else if (streq(key, "AskUnlisted") && !json_object_get(comparison->wanted, key)) {
        say(comparison->applied, comparison, key, json_object_get(comparison->in_force, key), "is removed");
        json_object_del(comparison->in_force, key);
    } else if (differs(comparison, key) &&
               !IS_ONE_OF(key, "Description", "Pool", "AllowUsers", "AllowGroups"))
        /* Without its value, which may be one of Environment=. */
        say(comparison->unapplied, comparison, key, NULL, "has changed, and stays as it was");
}

static Strv list_members(const json_t *first, const json_t *second) {
    AUTO_JSON json_t *both = must(first ? json_deep_copy(first) : json_object()),
                     *others = json_deep_copy(second);
    const char *name;
    Strv names = {0};
    json_t *value;

    json_object_update_missing(both, others);
    json_object_foreach (both, name, value)
        strv_add(&names, name);
    return names;
}

bool credential_can_rotate(const json_t *in_force, const json_t *wanted, const char *name) {
    AUTO_FREE char *section = xasprintf(CREDENTIAL "%s", name);
    const Comparison comparison = {section, json_object_get(in_force, section),
                                   json_object_get(wanted, section)};
    CLEANUP(strv_clear) Strv keys = list_members(comparison.in_force, comparison.wanted);

    STRV_FOREACH (key, &keys)
        if (!is_grant(section, key) && !is_restriction(section, key) && differs(&comparison, key))
            return false;
    return true;
}

bool budgets_are_in_force(const json_t *in_force, const json_t *wanted) {
    CLEANUP(strv_clear) Strv sections = list_members(wanted, NULL);

    STRV_FOREACH (section, &sections)
        if (text_after(section, "Budget ") &&
            !json_equal(json_object_get(in_force, section), json_object_get(wanted, section)))
            return false;
    return true;
}

static void compare_section(json_t *in_force, const json_t *wanted, const char *section, Strv *applied,
                            Strv *unapplied) {
    bool named = strchr(section, ' '), is_credential = text_after(section, CREDENTIAL);

    if (named && !json_object_get(in_force, section)) {
        strv_take(unapplied, xasprintf("[%s] is new, and the run does not get it", section));
        return;
    }
    if (named && !json_object_get(wanted, section)) {
        strv_take(is_credential ? applied : unapplied,
                  xasprintf("[%s] is removed%s", section, is_credential ? "" : ", but stays in force"));
        if (is_credential)
            json_object_del(in_force, section);
        return;
    }
    if (!json_object_get(in_force, section))
        json_object_set_new(in_force, section, json_object());

    const Comparison comparison = {section, json_object_get(in_force, section),
                                   json_object_get(wanted, section), applied, unapplied};
    CLEANUP(strv_clear) Strv keys = list_members(comparison.in_force, comparison.wanted);
    STRV_FOREACH (key, &keys)
        compare_key(&comparison, key);
}

void difference_apply(json_t *in_force, const json_t *wanted, Strv *applied, Strv *unapplied) {
    CLEANUP(strv_clear) Strv sections = list_members(in_force, wanted);

    STRV_FOREACH (section, &sections)
        if (!streq(section, "Agent"))
            compare_section(in_force, wanted, section, applied, unapplied);
}

json_t *description_without_grants(const json_t *description) {
    json_t *left = must(json_deep_copy(description)), *network = json_object_get(left, "Network");
    CLEANUP(strv_clear) Strv sections = list_members(left, NULL), keys = list_members(network, NULL);

    STRV_FOREACH (section, &sections)
        if (text_after(section, CREDENTIAL))
            json_object_del(left, section);
    STRV_FOREACH (key, &keys)
        if (is_grant("Network", key) || IS_ONE_OF(key, "AskUnlisted", "Publish"))
            json_object_del(network, key);
    return left;
}

static void compare_secret_paths(const RuleList *started, const RuleList *wanted, Strv *unapplied) {
    AUTO_JSON json_t *had = rule_set_new(started);

    for (size_t i = 0; i < wanted->count; i++)
        if (wanted->items[i].marked_path && !rule_set_has(had, &wanted->items[i]))
            strv_take(unapplied,
                      xasprintf("the secret in the path of %s is new; a run loses an old one, and gains none",
                                wanted->items[i].text));
}

void difference_in_secret_paths(const Policy *started, const Policy *wanted, Strv *unapplied) {
    compare_secret_paths(&started->network.allow, &wanted->network.allow, unapplied);
    for (size_t i = 0; i < started->credentials.count; i++) {
        const Credential *old = &started->credentials.items[i],
                         *now = policy_find_credential(wanted, old->name);

        if (now)
            compare_secret_paths(&old->allow, &now->allow, unapplied);
    }
}
