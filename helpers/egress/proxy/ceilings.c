#include "proxy/ceilings.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "rules/set.h"

void ceilings_clear(Ceilings *ceilings) {
    while (ceilings->count > 0)
        policy_free(ceilings->items[--ceilings->count]);
}

bool policy_asks_about(const Policy *policy, const char *host) {
    return policy->network.ask_unlisted && !policy_find_server(policy, SCHEME_ANY, host, 0);
}

/* Whether `list` has a rule for the server that `other` lacks. */
static bool has_further_rule(const RuleList *list, const RuleList *other, const Target *server) {
    AUTO_JSON json_t *known = rule_set_new(other);

    for (size_t i = 0; i < list->count; i++)
        if ((!server || rule_covers_server(&list->items[i], server)) && !rule_set_has(known, &list->items[i]))
            return true;
    return false;
}

static bool has_host_port(const Policy *policy, uint16_t port) {
    for (size_t i = 0; i < policy->network.host_ports.count; i++)
        if (policy->network.host_ports.items[i].host == port)
            return true;
    return false;
}

static bool has_prefix(const PrefixList *list, const Prefix *prefix) {
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].length <= prefix->length && prefix_contains(&list->items[i], &prefix->address))
            return true;
    return false;
}

static bool reaches_less(const Policy *before, const Policy *after) {
    const NetworkPolicy *network = &before->network;

    /* A host that gets a rule is no longer asked about. */
    if (network->ask_unlisted &&
        (!after->network.ask_unlisted || has_further_rule(&after->network.allow, &network->allow, NULL)))
        return true;
    STRV_FOREACH (name, &network->lookups)
        if (!strv_contains(&after->network.lookups, name))
            return true;
    for (size_t i = 0; i < network->host_ports.count; i++)
        if (!has_host_port(after, network->host_ports.items[i].host))
            return true;
    for (size_t i = 0; i < network->allow_private.count; i++)
        if (!has_prefix(&after->network.allow_private, &network->allow_private.items[i]))
            return true;
    return false;
}

static bool credential_is_narrowed(const Credential *before, const Credential *after, const Target *server) {
    if (!after || (before->client_certificate && !after->client_certificate))
        return !server || credential_rule_for_host(before, server->host);
    return has_further_rule(&before->allow, &after->allow, server);
}

bool policy_is_narrowed(const Policy *before, const Policy *after, const Target *server) {
    for (size_t i = 0; i < before->credentials.count; i++) {
        const Credential *credential = &before->credentials.items[i];

        if (credential_is_narrowed(credential, policy_find_credential(after, credential->name), server))
            return true;
    }
    if (server && policy_asks_about(before, server->host) && !policy_asks_about(after, server->host))
        return true;
    return has_further_rule(&before->network.allow, &after->network.allow, server) ||
           has_further_rule(&after->network.ask, &before->network.ask, server) ||
           (!server && reaches_less(before, after));
}

bool ceilings_allow_name(const Ceilings *ceilings, const char *host) {
    for (size_t i = 0; i < ceilings->count; i++)
        if (!ceilings->items[i]->network.ask_unlisted &&
            !policy_find_server(ceilings->items[i], SCHEME_ANY, host, 0))
            return false;
    return true;
}

bool ceilings_allow_lookup(const Ceilings *ceilings, const char *name) {
    for (size_t i = 0; i < ceilings->count; i++)
        if (!network_allows_lookup(&ceilings->items[i]->network, name))
            return false;
    return true;
}

bool ceilings_allow_server(const Ceilings *ceilings, const Target *server) {
    for (size_t i = 0; i < ceilings->count; i++) {
        const Policy *ceiling = ceilings->items[i];

        if (!policy_find_server(ceiling, server->scheme, server->host, server->port) &&
            (scheme_is_tunnel(server->scheme) || !policy_asks_about(ceiling, server->host)))
            return false;
    }
    return true;
}

bool ceilings_allow_host_port(const Ceilings *ceilings, uint16_t port) {
    for (size_t i = 0; i < ceilings->count; i++)
        if (!has_host_port(ceilings->items[i], port))
            return false;
    return true;
}

bool ceilings_allow_private(const Ceilings *ceilings, const Address *address) {
    for (size_t i = 0; i < ceilings->count; i++)
        if (!prefix_list_contains(&ceilings->items[i]->network.allow_private, address))
            return false;
    return true;
}

bool ceilings_any(const Ceilings *ceilings, bool (*test)(const Policy *, const Target *),
                  const Target *target) {
    for (size_t i = 0; i < ceilings->count; i++)
        if (test(ceilings->items[i], target))
            return true;
    return false;
}

static int find_credentials(const Policy *ceiling, const Credential *const *carried, size_t n_carried,
                            const Credential **ret) {
    for (size_t i = 0; i < n_carried; i++) {
        ret[i] = policy_find_credential(ceiling, carried[i]->name);
        if (!ret[i])
            return fail(EACCES, "the reloaded policy no longer has credential '%s'", carried[i]->name);
    }
    return 0;
}

static Decision decide(const Policy *ceiling, Target *target, const Credential *const *carried,
                       size_t n_carried) {
    const Credential *own[CREDENTIALS_MAX] = {0};

    if (find_credentials(ceiling, carried, n_carried, own) < 0)
        return (Decision){VERDICT_DENY, .reason = xstrdup(failure_message())};
    Decision decision = request_decide(ceiling, target, own, n_carried);
    if (decision.lacks_rule && !decision.credential && policy_asks_about(ceiling, target->host))
        decision.verdict = VERDICT_ASK;
    else if (decision.verdict == VERDICT_DENY)
        string_replace(&decision.reason, xasprintf(REASON_RELOADED ": %s", decision.reason));
    return decision;
}

void ceilings_decide(const Ceilings *ceilings, Target *target, const Credential *const *carried,
                     size_t n_carried, Decision *decision) {
    const Credential *certified = decision->certified;

    for (size_t i = 0; i < ceilings->count && decision->verdict != VERDICT_DENY; i++) {
        Decision other = decide(ceilings->items[i], target, carried, n_carried);

        if (certified && !(other.certified && streq(other.certified->name, certified->name)))
            certified = NULL;
        if (other.verdict < decision->verdict) {
            decision_clear(decision);
            *decision = other;
        } else
            decision_clear(&other);
    }
    decision->certified = certified;
}

int ceilings_check_late_override(const Ceilings *ceilings, const Target *target,
                                 const Credential *const *carried, size_t n_carried) {
    for (size_t i = 0; i < ceilings->count; i++) {
        const Credential *own[CREDENTIALS_MAX] = {0};

        int r = find_credentials(ceilings->items[i], carried, n_carried, own);
        if (r >= 0)
            r = request_check_late_override(ceilings->items[i], target, NULL, own, n_carried, NULL);
        if (r < 0)
            return r;
    }
    return 0;
}

void ceilings_bound_session(const Ceilings *ceilings, DatabaseSession *session, Decision *decision) {
    for (size_t i = 0; i < ceilings->count && decision->verdict != VERDICT_DENY; i++)
        if (!database_session_bound(session, ceilings->items[i])) {
            decision_clear(decision);
            *decision = (Decision){VERDICT_DENY, .reason = xstrdup(REASON_RELOADED)};
        }
}

static const Policy *before_last(const Ceilings *ceilings, const Policy *first) {
    return ceilings->count > 1 ? ceilings->items[ceilings->count - 2] : first;
}

bool ceilings_have_narrowed(const Ceilings *ceilings, const Policy *first, const Target *server) {
    return policy_is_narrowed(before_last(ceilings, first), ceilings->items[ceilings->count - 1], server);
}

static bool has_server(const Credential *credential, const Target *server) {
    for (size_t i = 0; credential && i < credential->allow.count; i++)
        if (rule_covers_server(&credential->allow.items[i], server))
            return true;
    return false;
}

bool ceilings_have_taken_login(const Ceilings *ceilings, const Policy *first, const Target *server) {
    const CredentialList *had = &before_last(ceilings, first)->credentials;
    const Policy *last = ceilings->items[ceilings->count - 1];

    for (size_t i = 0; i < had->count; i++)
        if (has_server(&had->items[i], server) &&
            !has_server(policy_find_credential(last, had->items[i].name), server))
            return true;
    return false;
}

typedef struct Passage {
    const Rule *rule;
    bool asked;
} Passage;

static bool surely_grants(const Rule *rule, const Target *target, const void *userdata) {
    const Passage *passage = userdata;

    return rule_covers(rule, target) && (!rule->ask || passage->asked) &&
           (rule->conditions.count == 0 || (passage->rule && streq(rule->text, passage->rule->text)));
}

bool ceilings_still_allow(const Ceilings *ceilings, const Target *target, const Credential *const *carried,
                          size_t n_carried, const Rule *rule, bool asked) {
    const Policy *ceiling = ceilings->items[ceilings->count - 1];
    const Credential *own[CREDENTIALS_MAX] = {0};
    const Passage passage = {rule, asked};

    if (find_credentials(ceiling, carried, n_carried, own) < 0 ||
        (!asked && rule_list_match(&ceiling->network.ask, target)))
        return false;
    for (size_t i = 0; i < n_carried; i++)
        if (!rule_list_find(&own[i]->allow, target, surely_grants, &passage))
            return false;
    if (n_carried > 0 || (asked && policy_asks_about(ceiling, target->host)))
        return true;
    for (size_t i = 0; i < ceiling->credentials.count; i++)
        if (rule_list_find(&ceiling->credentials.items[i].allow, target, surely_grants, &passage))
            return true;
    return rule_list_find(&ceiling->network.allow, target, surely_grants, &passage);
}
