#include "policy/section.h"

#include <limits.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/quantity.h"
#include "base/text.h"
#include "policy/policy.h"
#include "policy/variables.h"
#include "rules/secret-mark.h"

int key_string(Policy *policy, const Setting *setting, void *field) {
    string_replace(field, *setting->value ? xstrdup(setting->value) : NULL);
    return 0;
}

int key_boolean(Policy *policy, const Setting *setting, void *field) {
    return parse_boolean(*setting->value ? setting->value : "no", field);
}

int key_words(Policy *policy, const Setting *setting, void *field) {
    if (!*setting->value)
        strv_clear(field);
    return strv_split(field, setting->value);
}

int key_accounts(Policy *policy, const Setting *setting, void *field) {
    const Strv *names = field;
    size_t first = names->count;

    int r = key_words(policy, setting, field);
    for (size_t i = first; r >= 0 && i < names->count; i++)
        if (!*names->items[i] || strpbrk(names->items[i], ",:*/"))
            return fail(EINVAL, "'%s' is not a name or a number; put blanks between several",
                        names->items[i]);
    return r;
}

int setting_path(const Setting *setting, const char *path, char **ret) {
    CLEANUP(strv_clear) Strv parts = {0};

    if (!*path || path[0] == '~' || path[0] == '$')
        return fail(EINVAL, "'%s' is not a path; write it out in full", path);

    AUTO_FREE char *whole = xasprintf("%s/%s", path[0] == '/' ? "" : setting->folder, path);
    if (strlen(whole) >= PATH_MAX)
        return fail(ENAMETOOLONG, "the path is longer than %d bytes", PATH_MAX - 1);
    for (char *state, *part = strtok_r(whole, "/", &state); part; part = strtok_r(NULL, "/", &state)) {
        if (streq(part, ".."))
            return fail(EINVAL, "'%s' has a '..' component; write it out in full", path);
        if (!streq(part, "."))
            strv_add(&parts, part);
    }

    AUTO_FREE char *joined = strv_join(&parts, "/");
    *ret = xasprintf("/%s", joined);
    return 0;
}

int setting_add_paths(const Setting *setting, PathParser parse, Strv *paths) {
    CLEANUP(strv_clear) Strv words = {0};

    if (!*setting->value)
        strv_clear(paths);
    int r = strv_split(&words, setting->value);
    if (r < 0)
        return r;

    STRV_FOREACH (word, &words) {
        AUTO_FREE char *path = NULL;
        if ((r = parse(setting, word, &path)) < 0)
            return r;
        if (strv_contains(paths, path))
            continue;
        if (paths->count == POLICY_PATHS_MAX)
            return fail(E2BIG, "more than %d paths", POLICY_PATHS_MAX);
        strv_take(paths, TAKE(path));
    }
    return 0;
}

int key_paths(Policy *policy, const Setting *setting, void *field) {
    return setting_add_paths(setting, setting_path, field);
}

/* Else the caller would choose the host. */
static int check_variables(const char *text) {
    for (const char *mark = text; (mark = strstr(mark, SECRET_MARK));) {
        size_t length = strcspn(mark, "}");

        if (memmem(mark, length, "${", 2))
            return fail(EINVAL,
                        "the audit holds each variable's value, so none can be secret; write {secret:*}");
        mark += length;
    }
    for (const char *variable = text; (variable = strstr(variable, "${")); variable++) {
        const char *word = variable;

        while (word > text && word[-1] != ' ')
            word--;
        AUTO_FREE char *before = xstrndup(word, (size_t)(variable - word));
        const char *scheme = strstr(before, "://");
        if (!strpbrk(before, "=<>") && !strchr(scheme ? scheme + 3 : before, '/'))
            return fail(EINVAL,
                        "a variable such as ${TENANT} can stand only in the path, or in a condition's value");
    }
    return 0;
}

static int add_rule(Policy *policy, const Setting *setting, bool deny, RuleList *list) {
    AUTO_FREE char *text = NULL;
    Rule rule;

    int r = check_variables(setting->value);
    if (r < 0)
        return r;
    if (++policy->n_rules > POLICY_RULES_MAX)
        return fail(E2BIG, "more than %d rules", POLICY_RULES_MAX);
    r = policy_expand(policy, setting, setting->value, QUOTING_URL, &text);
    if (r < 0 || (r = rule_parse(text, deny, &rule)) < 0)
        return r;

    rule.ask = streq(setting->key, "Ask");
    rule.has_parameter = text_has_parameter(setting->value);
    rule.origin = xstrdup(setting->origin);
    policy->n_conditions += rule.conditions.count;
    *ARRAY_APPEND(list->items, list->count) = rule;
    if (scheme_is_tunnel(rule.scheme) && (rule.ask || streq(setting->key, "Match")))
        return fail(EINVAL, "a %s:// tunnel is not read, so it has no requests", scheme_name(rule.scheme));
    return path_secrets_add(&policy->network.secrets, &rule);
}

int key_allow(Policy *policy, const Setting *setting, void *field) {
    if (*setting->value)
        return add_rule(policy, setting, false, field);
    rule_list_clear(field);
    return 0;
}

int key_deny(Policy *policy, const Setting *setting, void *field) {
    if (!*setting->value)
        return fail(EINVAL, "denials only add up; an empty value cannot clear them");
    return add_rule(policy, setting, true, field);
}

int key_match(Policy *policy, const Setting *setting, void *field) {
    if (!*setting->value)
        return fail(EINVAL, "these rules only add up; an empty value cannot clear them");
    return add_rule(policy, setting, true, field);
}

int key_ask(Policy *policy, const Setting *setting, void *field) {
    int r = key_match(policy, setting, &policy->network.ask);
    return r < 0 ? r : add_rule(policy, setting, false, field);
}

void describe_string(json_t *object, const char *key, const char *value) {
    if (value)
        json_put_string(object, key, value);
}

void describe_words(json_t *object, const char *key, const Strv *words) {
    if (words->count == 0)
        return;

    json_t *array = must(json_array());
    STRV_FOREACH (word, words)
        json_array_append_new(array, json_string(word));
    json_object_set_new(object, key, array);
}

void describe_rules(json_t *object, const char *key, const RuleList *rules) {
    CLEANUP(strv_clear) Strv texts = {0};

    for (size_t i = 0; i < rules->count; i++)
        if (rules->items[i].ask == streq(key, "Ask"))
            strv_add(&texts, rules->items[i].text);
    describe_words(object, key, &texts);
}

int setting_choose(const Setting *setting, const char *off, const char *on, bool *ret) {
    *ret = streq(setting->value, on);
    return *ret || !*setting->value || streq(setting->value, off)
               ? 0
               : fail(EINVAL, "'%s' is neither %s nor %s", setting->value, off, on);
}
