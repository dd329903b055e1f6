#include "proxy/proxy.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "credentials/encoding.h"

void proxy_init(Proxy *proxy, const Policy *policy, AuditQueue *queue, Tls *tls, Dispatch dispatch) {
    *proxy = (Proxy){
        .policy = policy,
        .credentials = credentials_new(policy),
        .audit_queue = queue,
        .budgets = budgets_new(policy),
        .hosts.range = network_range(&policy->network),
        .resolver = resolver_new(),
        .tls = tls,
        .dispatch = dispatch,
        .upload_left = policy->limits.upload_max,
    };
    audit_queue_start(queue, policy, &proxy->notices);
    questions_init(&proxy->questions, policy);
    TAILQ_INIT(&proxy->upstreams);
}

void proxy_deinit(Proxy *proxy) {
    credentials_free(proxy->credentials);
    audit_queue_free(proxy->audit_queue);
    budgets_free(proxy->budgets);
    questions_deinit(&proxy->questions);
    host_table_clear(&proxy->hosts);
    resolver_free(proxy->resolver);
    records_clear(&proxy->records);
    tls_free(proxy->tls);
    wipe(proxy->upstream_login);
}

static bool refuse_connection(Proxy *proxy, const Target *target, const Rule *denial, const char *reason) {
    AUTO_FREE char *suggestion = denial || reason ? NULL : suggest_allow(proxy->policy, target, NULL);
    AUTO_FREE char *why = denial ? describe_denial(denial) : xstrdup(reason ? reason : REASON_NO_RULE);

    audit_queue_add(proxy->audit_queue, &(AuditRecord){AUDIT_CONNECT_DENY, *target, .rule = denial,
                                                       .reason = why, .suggestion = suggestion});
    return false;
}

bool proxy_asks_about(const Proxy *proxy, const char *host) {
    return proxy->policy->network.ask_unlisted && !policy_find_server(proxy->policy, SCHEME_ANY, host, 0);
}

bool proxy_route(Proxy *proxy, const Address *address, uint16_t port, Route *ret) {
    const NetworkPolicy *network = &proxy->policy->network;
    const HostEntry *host = host_table_find_address(&proxy->hosts, address);
    AddressText literal = address_format(address);
    Target target = {.host = host ? host->name : literal.text, .port = port};
    const Rule *rule;

    /* Only HostPort= listens on IPv6. */
    if (address->family == AF_INET6 || address->bytes[0] == 127) {
        const PortPair *pair = port_list_find(&network->host_ports, port);
        *ret = (Route){.scheme = SCHEME_TCP, .port = pair ? pair->host : 0};
        return pair || refuse_connection(proxy, &target, NULL, "that is the proxy's own port");
    }
    if (!host && prefix_contains(&proxy->hosts.range, address))
        return refuse_connection(proxy, &target, NULL, "no look-up gave that address");

    Ruling ruling = ruling_on_connection(proxy->policy, &target, &rule);
    /* A tunnel has no request that a person could be shown. */
    bool asks =
        ruling == RULING_NO_RULE && !scheme_is_tunnel(target.scheme) && proxy_asks_about(proxy, target.host);
    if (ruling != RULING_ALLOWED && !asks)
        return refuse_connection(proxy, &target, rule, NULL);
    *ret = (Route){target.scheme, host_table_get(&proxy->hosts, target.host), port, rule};
    return ret->host || refuse_connection(proxy, &target, NULL, REASON_NO_ADDRESS);
}

bool proxy_has_room(Proxy *proxy, const Route *route) {
    if (proxy->n_connections < CONNECTIONS_MAX)
        return true;
    fail(EBUSY, "the run has %d connections open already", CONNECTIONS_MAX);
    route_refuse(proxy, route, NULL, failure_message(), NULL);
    return false;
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

bool route_is_denied_by(const Route *route, const char *address, const Rule *rule) {
    Target target = route_target(route);

    return route->host && (rule_matches(rule, &target) ||
                           (address && rule_matches(rule, &(Target){route->scheme, address, route->port})));
}

void route_refuse(Proxy *proxy, const Route *route, const char *address, const char *reason,
                  const char *suggestion) {
    AUTO_FREE char *copy = xstrdup(reason); /* it may be failure_message() */

    audit_queue_add(proxy->audit_queue,
                    &(AuditRecord){AUDIT_CONNECT_DENY, route_target(route), address, .peer = route->peer.text,
                                   .reason = copy, .suggestion = suggestion});
}

void route_cut(Proxy *proxy, const Route *route, const char *address, const Rule *rule) {
    AUTO_FREE char *reason = describe_denial(rule);

    audit_queue_add(proxy->audit_queue, &(AuditRecord){AUDIT_CONNECT_DENY, route_target(route), address,
                                                       .rule = rule, .reason = reason});
}

void route_opened(Proxy *proxy, const Route *route, const char *address) {
    bool tunnel = scheme_is_tunnel(route->scheme);

    audit_queue_add(proxy->audit_queue,
                    &(AuditRecord){AUDIT_CONNECT, route_target(route), address,
                                   .rule = tunnel ? route->rule : NULL, .peer = route->peer.text,
                                   .state = "open", .urgent = true});
}

void route_closed(Proxy *proxy, const Route *route, const char *address, uint64_t sent, uint64_t received) {
    audit_queue_add(proxy->audit_queue,
                    &(AuditRecord){AUDIT_CONNECT, route_target(route), address, .peer = route->peer.text,
                                   .state = "closed", .has_bytes = true, .sent = sent, .received = received});
}
