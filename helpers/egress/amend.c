#include "amend.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "credentials/encoding.h"
#include "protocols.h"
#include "rules/set.h"
#include "run/secret.h"

static void reserve(RuleList *list) {
    list->items = must(reallocarray(list->items, list->count + POLICY_RULES_MAX, sizeof(Rule)));
}

static void reserve_grants(Policy *policy) {
    reserve(&policy->network.allow);
    for (size_t i = 0; i < policy->credentials.count; i++)
        reserve(&policy->credentials.items[i].allow);
}

void amendments_init(Amendments *amendments, Proxy *proxy, Policy *policy) {
    *amendments = (Amendments){proxy, policy, must(json_array())};
    reserve(&policy->network.deny);
    reserve_grants(policy);
}

void amendments_drop(Amendments *amendments) {
    json_decref(TAKE(amendments->setting));
    policy_free(TAKE(amendments->reloaded));
    wipe(TAKE(amendments->login));
}

void amendments_deinit(Amendments *amendments) {
    amendments_drop(amendments);
    json_decref(TAKE(amendments->live_allows));
}

bool amendments_are_pending(const Amendments *amendments) {
    return amendments->setting || amendments->reloaded;
}

static bool is_denial(const json_t *setting) {
    return streq(json_get_string(setting, "key") ?: "", "Deny");
}

/* NULL if the policy lacks the setting's credential. */
static RuleList *list_for(Policy *policy, const json_t *setting) {
    const char *name = json_get_string(setting, "name");

    for (size_t i = 0; name && i < policy->credentials.count; i++)
        if (streq(policy->credentials.items[i].name, name))
            return &policy->credentials.items[i].allow;
    if (name)
        return NULL;
    return is_denial(setting) ? &policy->network.deny : &policy->network.allow;
}

/* A further copy of the rule of a setting that `context` has taken before. */
static Rule copy_rule(const Policy *context, const json_t *setting) {
    CLEANUP(policy_freep) Policy *scratch = policy_new(context->name, context->tenant);
    RuleList *list = is_denial(setting) ? &scratch->network.deny : &scratch->network.allow;

    STRV_FOREACH (name, &context->parameters)
        strv_add(&scratch->parameters, name);
    STRV_FOREACH (assignment, &context->values)
        strv_add(&scratch->values, assignment);
    if (policy_apply(scratch,
                     &(Setting){"Network", NULL, json_get_string(setting, "key"),
                                json_get_string(setting, "value"), json_get_string(setting, "origin")}) < 0)
        abort();
    return list->items[--list->count];
}

/* Takes `rule`. */
static const Rule *append(Policy *policy, RuleList *list, Rule rule) {
    list->items[list->count++] = rule;
    rule_list_index(list);
    policy->n_rules++;
    policy->n_conditions += rule.conditions.count;
    return &list->items[list->count - 1];
}

/* Else an operator could have a token sent to a server of its own. */
static int check_destination(const Credential *credential, const Rule *rule) {
    if (rule_list_has_server(&credential->allow, rule))
        return 0;
    return fail(EPERM, "credential '%s' has no rule for that host and port, and a live change adds none",
                credential->name);
}

static int check_effect(const Policy *policy, const Rule *rule) {
    const char *method = rule->methods.count == 1 ? rule->methods.items[0] : "ANY";
    Target target = {rule->scheme, rule->host, rule->port, scheme_is_tunnel(rule->scheme) ? NULL : method,
                     .path = rule->path ?: "/"};
    const Rule *denial =
        rule->deny || rule->wildcard ? NULL : rule_list_match(&policy->network.deny, &target);

    if (!denial || denial->conditions.count > 0)
        return 0;
    return fail(EPERM, "Deny=%s (%s) would still win", denial->text, denial->origin);
}

/* `name` is a credential's, or NULL. */
static int check_grant(const Policy *policy, const char *name, const Rule *rule) {
    const Credential *credential = name ? policy_find_credential(policy, name) : NULL;

    if (name && !credential)
        return fail(ENOENT, "the run has no [Credential %s]", name);
    return credential ? check_destination(credential, rule) : 0;
}

/* The whole policy is read again with the new line, so a change meets every check that a file does. */
int amendments_propose_rule(Amendments *amendments, const RuleProposal *proposal) {
    const Ceilings *ceilings = &amendments->proxy->ceilings;
    const char *name = proposal->credential;
    AUTO_JSON json_t *exported = policy_export(amendments->policy, NULL);
    AUTO_JSON json_t *setting =
        must(json_pack("{ss, ss*, ss, ss, ss}", "section", name ? "Credential" : "Network", "name", name,
                       "key", proposal->key, "value", proposal->value, "origin", proposal->origin));
    CLEANUP(policy_freep) Policy *trial = NULL;

    if (!streq(proposal->key, "Allow") && !is_denial(setting))
        return fail(EINVAL, "only Allow= and Deny= can be added to a live run");
    if (amendments->withdrawn && !is_denial(setting))
        return fail(EPERM, "the run has lost its policy, and nothing can be allowed to it");
    if (!list_for(amendments->policy, setting))
        return fail(ENOENT, "the run has no [Credential %s]", name);
    json_array_append(json_object_get(exported, "settings"), setting);
    int r = policy_import(exported, &trial);
    if (r < 0)
        return r;
    if (trial->tenant_needed_by)
        return fail(EINVAL, "the run has no tenant for ${TENANT}");

    CLEANUP(rule_clear) Rule rule = copy_rule(trial, setting);
    r = check_grant(amendments->policy, name, &rule);
    for (size_t i = 0; r >= 0 && i < ceilings->count; i++)
        r = check_grant(ceilings->items[i], name, &rule);
    if (r >= 0)
        r = check_effect(trial, &rule);
    if (r >= 0)
        amendments->setting = TAKE(setting);
    return r;
}

static size_t add_setting(Amendments *amendments, const Policy *context, json_t *setting) {
    Policy *policy = amendments->policy;
    const Rule *rule = append(policy, list_for(policy, setting), copy_rule(context, setting));

    json_array_append(policy->settings, setting);
    path_secrets_add(&policy->network.secrets, rule); /* the proposal has shown that it fits */
    return rule->deny ? protocols_cut(amendments->proxy, rule) : 0;
}

/* A rule of a credential does not bring back a server that the ceiling has taken from it. */
static void lift(Policy *ceiling, const Policy *context, const json_t *setting) {
    Rule rule = copy_rule(context, setting);

    if (check_grant(ceiling, json_get_string(setting, "name"), &rule) >= 0)
        append(ceiling, list_for(ceiling, setting), rule);
    else
        rule_clear(&rule);
}

static size_t apply_rule(Amendments *amendments, json_t *setting) {
    const Ceilings *ceilings = &amendments->proxy->ceilings;

    if (!is_denial(setting)) {
        json_array_append(amendments->live_allows, setting);
        for (size_t i = 0; i < ceilings->count; i++)
            lift(ceilings->items[i], amendments->policy, setting);
    }
    return add_setting(amendments, amendments->policy, setting);
}

/* The settings of the reloaded policy's denials that the run lacks. */
static json_t *find_new_denials(const Amendments *amendments, const Policy *reloaded) {
    AUTO_JSON json_t *known = rule_set_new(&amendments->policy->network.deny);
    json_t *found = must(json_array()), *setting;
    const Rule *rule = reloaded->network.deny.items;
    size_t i;

    json_array_foreach (reloaded->settings, i, setting)
        if (is_denial(setting) && !rule_set_has(known, rule++))
            json_array_append(found, setting);
    return found;
}

/* The last ceiling bounds the run already, so one that takes nothing from it would change nothing. */
static bool needs_ceiling(const Amendments *amendments, const Policy *reloaded) {
    const Ceilings *ceilings = &amendments->proxy->ceilings;
    const Policy *last = ceilings->count > 0 ? ceilings->items[ceilings->count - 1] : amendments->policy;

    return policy_is_narrowed(last, reloaded, NULL);
}

static int read_reloaded(const Amendments *amendments, int fd, Policy **ret) {
    json_t *setting;
    size_t i;

    if (fd < 0) {
        *ret = policy_new(amendments->policy->name, NULL);
        return policy_verify(*ret);
    }
    int r = policy_read_fd(fd, ret);
    if (r < 0)
        return r;
    reserve_grants(*ret);
    json_array_foreach (amendments->live_allows, i, setting)
        lift(*ret, amendments->policy, setting);
    return 0;
}

static int add_secrets(PathSecrets *secrets, const Policy *policy) {
    const RuleList *marked = &policy->network.secrets.rules;
    int r = 0;

    for (size_t i = 0; r >= 0 && i < marked->count; i++)
        r = path_secrets_add(secrets, &marked->items[i]);
    return r;
}

static int check_room(const Amendments *amendments, const Policy *reloaded) {
    CLEANUP(path_secrets_clear) PathSecrets secrets = {0};
    AUTO_JSON json_t *denials = find_new_denials(amendments, reloaded);

    if (amendments->policy->n_rules + json_array_size(denials) > POLICY_RULES_MAX)
        return fail(E2BIG, "with the new denials it would have more than %d rules; stop it",
                    POLICY_RULES_MAX);
    if (amendments->proxy->ceilings.count == CEILINGS_MAX && needs_ceiling(amendments, reloaded))
        return fail(E2BIG, "reloads have taken rules from it %d times, which is the most; stop it",
                    CEILINGS_MAX);
    if (add_secrets(&secrets, amendments->policy) < 0 || add_secrets(&secrets, reloaded) < 0)
        return fail(E2BIG, "with the new secrets in paths it would have too many; stop it");
    return 0;
}

int amendments_propose_policy(Amendments *amendments, const PolicyProposal *proposal) {
    const char *secret = amendments->policy->network.proxy.secret;
    CLEANUP(policy_freep) Policy *reloaded = NULL;

    int r = read_reloaded(amendments, proposal->settings_fd, &reloaded);
    if (r >= 0)
        r = check_room(amendments, reloaded);
    if (r >= 0 && secret && proposal->login_fd >= 0) {
        AUTO_FREE char *id = secret_id(secret);

        secrets_override(&(Secrets){{(char *[]){id, NULL}, 1}, {(int[]){proposal->login_fd}, 1}});
        r = proxy_read_login(secret, &amendments->login);
        secrets_override(NULL);
    }
    if (r < 0)
        return r;
    amendments->reloaded = TAKE(reloaded);
    amendments->withdraws = proposal->settings_fd < 0;
    return amendments->login && !streq(amendments->login, amendments->proxy->upstream_login);
}

static size_t apply_policy(Amendments *amendments) {
    AUTO_JSON json_t *denials = find_new_denials(amendments, amendments->reloaded);
    Proxy *proxy = amendments->proxy;
    size_t n_cut = 0, i;
    json_t *setting;

    amendments->withdrawn |= amendments->withdraws;
    if (amendments->login) {
        wipe(proxy->upstream_login);
        proxy->upstream_login = TAKE(amendments->login);
    }
    /* The run gains no rule by them, but may well try a new secret. */
    add_secrets(&amendments->policy->network.secrets, amendments->reloaded);
    json_array_foreach (denials, i, setting)
        n_cut += add_setting(amendments, amendments->reloaded, setting);
    if (!needs_ceiling(amendments, amendments->reloaded))
        return n_cut;
    proxy->ceilings.items[proxy->ceilings.count++] = TAKE(amendments->reloaded);
    return n_cut + protocols_cut(proxy, NULL);
}

size_t amendments_apply(Amendments *amendments) {
    size_t n_cut =
        amendments->setting ? apply_rule(amendments, amendments->setting) : apply_policy(amendments);

    amendments_drop(amendments);
    return n_cut;
}
