#include "proxy.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "credentials/encoding.h"
#include "http/upstream.h"

void proxy_init(Proxy *proxy, const Policy *policy, Ledger *ledger, Tls *tls) {
    *proxy = (Proxy){
        .policy = policy,
        .allow = policy_allow_rules(policy),
        .credentials = credentials_new(policy),
        .ledger = ledger,
        .hosts.range = network_range(&policy->network),
        .resolver = resolver_new(),
        .tls = tls,
        .dispatch = upstream_dispatch,
        .upload_left = policy->limits.upload_max,
    };
    TAILQ_INIT(&proxy->upstreams);
}

void proxy_deinit(Proxy *proxy) {
    free(proxy->allow);
    credentials_free(proxy->credentials);
    ledger_free(proxy->ledger);
    hosts_clear(&proxy->hosts);
    resolver_free(proxy->resolver);
    tls_free(proxy->tls);
    wipe(proxy->upstream_login);
}

char *suggest_allow(const Proxy *proxy, const Target *target, const char *credential) {
    Address address;

    AUTO_FREE char *rule = !target->path || strlen(target->path) < 400 ? rule_suggest(target) : NULL;
    if (!rule)
        return NULL;
    if (credential)
        return xasprintf("Allow=%s to [Credential %s]", rule, credential);
    if (address_parse(target->host, &address) && address_is_private(&address) &&
        !prefix_list_contains(&proxy->policy->network.allow_private, &address))
        return xasprintf("Allow=%s and AllowPrivate=%s", rule, target->host);
    return xasprintf("Allow=%s", rule);
}

char *describe_denial(const Rule *rule) {
    return xasprintf("Deny=%s forbids it", rule->text);
}

const Rule *proxy_find_allow(const Proxy *proxy, const Target *target) {
    const Rule *const *rule = proxy->allow;

    while (*rule && !rule_matches(*rule, target))
        rule++;
    return *rule;
}

static bool refuse_connection(Proxy *proxy, const Target *target, const Rule *denial, const char *reason) {
    AUTO_FREE char *suggestion = denial || reason ? NULL : suggest_allow(proxy, target, NULL);
    AUTO_FREE char *why = denial ? describe_denial(denial) : xstrdup(reason ? reason : REASON_NO_RULE);

    ledger_add(proxy->ledger, &(Record){AUDIT_CONNECT_DENY, *target, .rule = denial, .reason = why,
                                        .suggestion = suggestion});
    return false;
}

bool proxy_route(Proxy *proxy, const Address *address, uint16_t port, Route *ret) {
    const NetworkPolicy *network = &proxy->policy->network;
    const Host *host = hosts_find_address(&proxy->hosts, address);
    AddressText literal = address_format(address);
    Target target = {.host = host ? host->name : literal.text, .port = port};
    const Rule *const *allow = proxy->allow;

    if (address->bytes[0] == 127) {
        const PortPair *pair = port_list_find(&network->host_ports, port);
        *ret = (Route){.scheme = SCHEME_TCP, .port = pair ? pair->host : 0};
        return pair || refuse_connection(proxy, &target, NULL, "that is the proxy's own port");
    }
    if (!host && prefix_contains(&proxy->hosts.range, address))
        return refuse_connection(proxy, &target, NULL, "no look-up gave that address");

    /* A policy gives each host and port one scheme. For a refusal, it is a guess. */
    while (*allow && !((*allow)->port == port && rule_matches_host(*allow, target.host)))
        allow++;
    target.scheme = *allow        ? (*allow)->scheme
                    : port == 443 ? SCHEME_HTTPS
                    : port == 80  ? SCHEME_HTTP
                                  : SCHEME_TCP;

    const Rule *denial = rule_list_match(&network->deny, &target);
    if (denial || !*allow)
        return refuse_connection(proxy, &target, denial, NULL);
    *ret = (Route){target.scheme, hosts_get(&proxy->hosts, target.host), port, *allow};
    return ret->host || refuse_connection(proxy, &target, NULL, REASON_NO_ADDRESS);
}

int proxy_charge(Proxy *proxy, uint64_t size) {
    if (proxy->upload_left == UNLIMITED)
        return 0;
    if (size > proxy->upload_left)
        return fail(EDQUOT, "it would take the run past UploadMax=%s",
                    format_size(proxy->policy->limits.upload_max).text);
    proxy->upload_left -= size;
    return 0;
}

Target route_target(const Route *route) {
    return (Target){route->scheme, route->host ? route->host->name : "localhost", route->port};
}

void route_refuse(Proxy *proxy, const Route *route, const char *address, const char *reason,
                  const char *suggestion) {
    AUTO_FREE char *copy = xstrdup(reason); /* it may be failure_message() */

    ledger_add(proxy->ledger, &(Record){AUDIT_CONNECT_DENY, route_target(route), address, .reason = copy,
                                        .suggestion = suggestion});
}

void route_opened(Proxy *proxy, const Route *route, const char *address) {
    bool tunnel = scheme_is_tunnel(route->scheme);

    ledger_add(proxy->ledger,
               &(Record){AUDIT_CONNECT, route_target(route), address, .rule = tunnel ? route->rule : NULL,
                         .state = "open", .urgent = true});
}

void route_closed(Proxy *proxy, const Route *route, const char *address, uint64_t sent, uint64_t received) {
    ledger_add(proxy->ledger, &(Record){AUDIT_CONNECT, route_target(route), address, .state = "closed",
                                        .has_bytes = true, .sent = sent, .received = received});
}
