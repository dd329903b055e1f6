#include "policy/policy.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "policy/lint.h"

static int key_include(Policy *policy, const Setting *setting, void *field) {
    return fail(EINVAL, "nothing can be included here");
}

static int key_pool(Policy *policy, const Setting *setting, void *field) {
    return parse_number(*setting->value ? setting->value : "0", 0, POLICY_POOL_MAX, field);
}

static void *open_policy(Policy *policy, const Setting *setting) {
    return policy;
}

static void describe_policy(const Policy *policy, json_t *object) {
    describe_string(object, "Description", policy->description);
    describe_words(object, "AllowUsers", &policy->allow_users);
    describe_words(object, "AllowGroups", &policy->allow_groups);
    describe_words(object, "OperatorUsers", &policy->operator_users);
    describe_words(object, "OperatorGroups", &policy->operator_groups);
    describe_words(object, "ApproverUsers", &policy->approver_users);
    describe_words(object, "ApproverGroups", &policy->approver_groups);
    describe_words(object, "Parameters", &policy->parameters);
    describe_string(object, "Pool", policy->pool ? format_number(policy->pool).text : NULL);
}

static void clear_policy(Policy *policy) {
    free(policy->description);
    strv_clear(&policy->allow_users);
    strv_clear(&policy->allow_groups);
    strv_clear(&policy->operator_users);
    strv_clear(&policy->operator_groups);
    strv_clear(&policy->approver_users);
    strv_clear(&policy->approver_groups);
    strv_clear(&policy->parameters);
    strv_clear(&policy->values);
}

static const Key policy_keys[] = {
    {"Description", key_string, offsetof(Policy, description), .single = true},
    {"AllowUsers", key_accounts, offsetof(Policy, allow_users), .lint = lint_accounts},
    {"AllowGroups", key_accounts, offsetof(Policy, allow_groups), .lint = lint_accounts},
    {"OperatorUsers", key_accounts, offsetof(Policy, operator_users), .lint = lint_accounts},
    {"OperatorGroups", key_accounts, offsetof(Policy, operator_groups), .lint = lint_accounts},
    {"ApproverUsers", key_accounts, offsetof(Policy, approver_users), .lint = lint_accounts},
    {"ApproverGroups", key_accounts, offsetof(Policy, approver_groups), .lint = lint_accounts},
    {"Parameters", key_parameters, 0},
    {"Pool", key_pool, offsetof(Policy, pool), .single = true},
    /* The loader takes it; it is here to be suggested. */
    {"Include", key_include, 0},
    {NULL},
};

static const Section policy_section = {
    .name = "Policy",
    .keys = policy_keys,
    .open = open_policy,
    .verify = policy_verify_values,
    .describe = describe_policy,
    .clear = clear_policy,
};

static const Section *const sections[] = {
    &policy_section,     &process_section, &limits_section, &filesystem_section, &network_section,
    &credential_section, &budget_section,  &cache_section,  &agent_section,      NULL,
};

Policy *policy_new(const char *name, const char *tenant) {
    Policy *policy = xcalloc(1, sizeof(*policy));

    policy->name = xstrdup(name);
    policy->tenant = tenant ? xstrdup(tenant) : NULL;
    policy->limits = default_limits;
    policy->settings = must(json_array());
    return policy;
}

void policy_free(Policy *policy) {
    if (!policy)
        return;
    for (const Section *const *section = sections; *section; section++)
        (*section)->clear(policy);
    json_decref(policy->settings);
    policy_free(policy->site);
    free(policy->name);
    free(policy->tenant);
    free(policy->tenant_needed_by);
    free(policy);
}

static const Key *find_key(const Section *section, const char *name) {
    for (const Key *key = section->keys; key->name; key++)
        if (streq(key->name, name))
            return key;
    return NULL;
}

bool policy_key_is_own(const char *key) {
    const Key *found = find_key(&policy_section, key);
    return found && (found->parse == key_accounts || found->parse == key_pool);
}

bool policy_starts_with_key(const char *text) {
    size_t length = strspn(text, ASCII_LETTERS ASCII_DIGITS);

    if (text[length + strspn(text + length, " ")] != '=')
        return false;

    AUTO_FREE char *name = xstrndup(text, length);
    for (const Section *const *section = sections; *section; section++)
        if (find_key(*section, name))
            return true;
    return false;
}

/* `current` is NULL for -p, which takes the keys of every unnamed section. */
static int refuse_key(const Section *current, const char *name) {
    Nearest nearest = {.word = name};
    const Section *home = current;

    for (const Key *key = current ? current->keys : NULL; key && key->name; key++)
        nearest_offer(&nearest, key->name);
    for (const Section *const *section = sections; *section; section++)
        for (const Key *key = (*section)->keys; key->name; key++) {
            const char *before = nearest.best;
            nearest_offer(&nearest, key->name);
            if (nearest.best != before)
                home = *section;
        }

    if (!nearest_is_close(&nearest))
        return fail(EINVAL, "unknown key %s=; see unitbox.policy(5)", name);
    if (!home || home == current || (!current && !home->named))
        return fail(EINVAL, "unknown key %s=; did you mean %s=?", name, nearest.best);
    if (streq(nearest.best, name))
        return fail(EINVAL, "%s= belongs in [%s%s]", name, home->name, home->named ? " NAME" : "");
    return fail(EINVAL, "unknown key %s=; did you mean %s=, in [%s%s]?", name, nearest.best, home->name,
                home->named ? " NAME" : "");
}

static int find_section(const Setting *setting, const Section **ret) {
    Nearest nearest = {.word = setting->section};

    for (const Section *const *section = sections; *section; section++) {
        *ret = *section;
        if (!setting->section) {
            if (!(*section)->named && find_key(*section, setting->key))
                return 0;
            continue;
        }
        nearest_offer(&nearest, (*section)->name);
        if (!streq((*section)->name, setting->section))
            continue;
        if (!(*section)->named)
            return setting->name ? fail(EINVAL, "[%s] takes no name", setting->section) : 0;
        if (!setting->name || !name_is_valid(setting->name))
            return fail(EINVAL, "write [%s NAME], with a name of " NAME_RULE, setting->section);
        return 0;
    }
    if (!setting->section)
        return negative_error(refuse_key(NULL, setting->key));
    if (!nearest_is_close(&nearest))
        return fail(EINVAL, "unknown section [%s]; see unitbox.policy(5)", setting->section);
    return fail(EINVAL, "unknown section [%s]; did you mean [%s]?", setting->section, nearest.best);
}

static int set_key(Policy *policy, const Key *key, const Setting *setting, void *field, bool lint) {
    AUTO_FREE char *unquoted = key->single ? text_unquote(setting->value) : NULL;
    Setting plain = *setting;

    if (unquoted)
        plain.value = unquoted;
    int r = key->parse(policy, &plain, field);
    /* If a value that does not parse has a comment or a stray quote, that is the cause to name. */
    if (r < 0 && key->lint == lint_text && lint_text(setting->value) < 0)
        return -EINVAL;
    if (r >= 0 && lint && key->lint)
        r = key->lint(setting->value);
    return r;
}

static int apply(Policy *policy, const Setting *setting, bool lint) {
    const Section *section = sections[0];

    int r = find_section(setting, &section);
    if (r < 0)
        return r;
    char *object = section->open(policy, setting);
    if (!object)
        return -EINVAL;

    if (setting->key) {
        const Key *key = find_key(section, setting->key);
        if (!key)
            return refuse_key(section, setting->key);
        if ((r = set_key(policy, key, setting, object + key->offset, lint)) < 0)
            return fail_context(r, "%s=", key->name);
    }

    json_t *entry = must(json_object());
    describe_string(entry, "section", section->name);
    describe_string(entry, "name", setting->name);
    describe_string(entry, "key", setting->key);
    describe_string(entry, "value", setting->value);
    describe_string(entry, "origin", setting->origin);
    describe_string(entry, "folder", setting->folder);
    json_array_append_new(policy->settings, entry);
    return 0;
}

int policy_apply(Policy *policy, const Setting *setting) {
    int r = apply(policy, setting, true);
    return r < 0 ? fail_context(r, "%s", setting->origin) : 0;
}

int policy_verify(Policy *policy) {
    for (const Section *const *section = sections; *section; section++) {
        int r = (*section)->verify ? (*section)->verify(policy) : 0;
        if (r < 0)
            return r;
    }
    return 0;
}

static bool is_listed(const char *const *list, const char *name) {
    while (*list && !streq(*list, name))
        list++;
    return *list;
}

json_t *policy_export(const Policy *policy, const char *const *only) {
    json_t *settings = must(json_array()), *entry;
    size_t i;

    json_array_foreach (policy->settings, i, entry)
        if (!only || is_listed(only, json_get_string(entry, "section")))
            json_array_append(settings, entry);

    json_t *exported = must(
        json_pack("{ss, ss?, so}", "name", policy->name, "tenant", policy->tenant, "settings", settings));
    describe_words(exported, "values", &policy->values);
    if (policy->owner)
        json_put_number(exported, "owner", policy->owner);
    return exported;
}

int policy_import(const json_t *exported, Policy **ret) {
    const char *name = json_get_string(exported, "name");
    json_t *entry;
    size_t i;

    if (!name)
        return fail(EBADMSG, "no policy was handed over");

    CLEANUP(policy_freep) Policy *policy = policy_new(name, json_get_string(exported, "tenant"));
    policy->owner = (uid_t)json_get_number(exported, "owner");
    json_array_foreach (json_object_get(exported, "values"), i, entry)
        strv_add(&policy->values, json_string_value(entry) ?: "");
    json_array_foreach (json_object_get(exported, "settings"), i, entry) {
        Setting setting = {
            .section = json_get_string(entry, "section"),
            .name = json_get_string(entry, "name"),
            .key = json_get_string(entry, "key"),
            .value = json_get_string(entry, "value"),
            .origin = json_get_string(entry, "origin"),
            .folder = json_get_string(entry, "folder"),
        };
        /* No lint: a run that is under way must end well even if an upgrade has made the checks stricter. */
        int r = apply(policy, &setting, false);
        if (r < 0)
            return fail_context(r, "%s", setting.origin);
    }

    int r = policy_verify(policy);
    if (r >= 0)
        *ret = TAKE(policy);
    return r;
}

json_t *policy_describe(const Policy *policy) {
    json_t *description = must(json_object()), *member;
    const char *name;

    for (const Section *const *section = sections; *section; section++) {
        AUTO_JSON json_t *object = must(json_object());

        (*section)->describe(policy, object);
        if ((*section)->named)
            json_object_foreach (object, name, member) {
                AUTO_FREE char *title = xasprintf("%s %s", (*section)->name, name);
                json_object_set(description, title, member);
            }
        else if (json_object_size(object) > 0)
            json_object_set(description, (*section)->name, object);
    }
    return description;
}

const Credential *policy_find_credential(const Policy *policy, const char *name) {
    for (size_t i = 0; i < policy->credentials.count; i++)
        if (streq(policy->credentials.items[i].name, name))
            return &policy->credentials.items[i];
    return NULL;
}

bool policy_has_network(const Policy *policy) {
    return network_is_used(&policy->network) || policy->credentials.count > 0;
}

int policy_to_memfd(const Policy *policy, const char *const *only) {
    AUTO_JSON json_t *exported = policy_export(policy, only);
    return json_to_memfd(exported);
}

int policy_read_fd(int fd, Policy **ret) {
    AUTO_JSON json_t *exported = NULL;

    int r = json_read_fd(fd, &exported);
    if (r < 0)
        return r;
    return policy_import(exported, ret);
}
