#include "policy/ruling.h"

#include "base/alloc.h"
#include "base/text.h"
#include "rules/fold.h"

Ruling ruling_on_connection(const Policy *policy, Target *target, const Rule **ret) {
    /* A policy gives each host and port one scheme. For a refusal, it is a guess. */
    const Rule *rule = policy_find_server(policy, SCHEME_ANY, target->host, target->port);
    target->scheme = rule                  ? rule->scheme
                     : target->port == 443 ? SCHEME_HTTPS
                     : target->port == 80  ? SCHEME_HTTP
                                           : SCHEME_TCP;

    const Rule *denial = rule_list_match(&policy->network.deny, target);
    *ret = denial ? denial : rule;
    return denial ? RULING_DENIED : rule ? RULING_ALLOWED : RULING_NO_RULE;
}

Ruling ruling_without_key(const Policy *policy, const Target *target, const Rule **ret) {
    *ret = rule_list_match(&policy->network.allow, target);
    for (size_t i = 0; !*ret && i < policy->credentials.count; i++)
        *ret = rule_list_match(&policy->credentials.items[i].allow, target);
    return *ret ? RULING_ALLOWED : RULING_NO_RULE;
}

Ruling ruling_with_credential(const Credential *credential, const Target *target, const Rule **ret) {
    *ret = NULL;
    if (target->scheme != SCHEME_HTTPS)
        return RULING_UNENCRYPTED;
    *ret = rule_list_match(&credential->allow, target);
    return *ret ? RULING_ALLOWED : RULING_NO_RULE;
}

char *describe_denial(const Rule *rule) {
    return xasprintf("Deny=%s forbids it", rule->text);
}

char *ruling_reason(Ruling ruling, const Rule *rule, const char *credential) {
    if (ruling == RULING_DENIED)
        return describe_denial(rule);
    if (!credential)
        return xstrdup(REASON_NO_RULE);
    return ruling == RULING_UNENCRYPTED
               ? xasprintf("credential '%s' never travels unencrypted; use https://", credential)
               : xasprintf("no Allow= of credential '%s' matches", credential);
}

const Rule *credential_rule_for_host(const Credential *credential, const char *host) {
    return rule_list_find_server(&credential->allow, SCHEME_ANY, host, 0);
}

bool policy_lacks_private(const Policy *policy, const char *host) {
    Address address;

    return address_parse(host, &address) && address_is_private(&address) &&
           !prefix_list_contains(&policy->network.allow_private, &address);
}

/* Whether an Allow= for the target would get round a rule's conditions, or round the approval that it wants.
 */
static bool is_guarded(const Policy *policy, const Target *target) {
    if (!target->method || (policy->n_conditions == 0 && policy->network.ask.count == 0))
        return false;

    AUTO_FREE const Rule **rules = policy_allow_rules(policy);
    for (const Rule **at = rules; *at; at++) {
        const Rule *rule = *at;

        if ((rule->conditions.count > 0 || rule->ask) && rule_matches_host(rule, target->host) &&
            (rule->methods.count == 0 || strv_contains(&rule->methods, target->method) ||
             !streq(target->method, "GET")) &&
            (!rule->path || path_is_denied_by(target->path, rule->path)))
            return true;
    }
    return false;
}

static bool has_secret(const Policy *policy, const Target *target) {
    AUTO_FREE char *shown = target->path ? policy_hide_in_path(policy, target->host, target->path) : NULL;

    return shown && !streq(shown, target->path);
}

char *suggest_allow(const Policy *policy, const Target *target, const char *credential) {
    AUTO_FREE char *rule = !target->path || strlen(target->path) < 400 ? rule_suggest(target) : NULL;

    if (!rule || is_guarded(policy, target) || has_secret(policy, target))
        return NULL;
    /* The agent chose the host, and whoever took the advice would send the token there. */
    if (credential)
        return credential_rule_for_host(policy_find_credential(policy, credential), target->host)
                   ? xasprintf("Allow=%s to [Credential %s]", rule, credential)
                   : NULL;
    if (policy_lacks_private(policy, target->host))
        return xasprintf("Allow=%s and AllowPrivate=%s", rule, target->host);
    return xasprintf("Allow=%s", rule);
}
