#include "proxy/proxy.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "credentials/encoding.h"
#include "run/secret.h"

#define LOGIN_SIZE_MAX (4 * KIB)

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
    ceilings_clear(&proxy->ceilings);
    audit_queue_free(proxy->audit_queue);
    budgets_free(proxy->budgets);
    questions_deinit(&proxy->questions);
    host_table_clear(&proxy->hosts);
    resolver_free(proxy->resolver);
    records_clear(&proxy->records);
    tls_free(proxy->tls);
    wipe(proxy->upstream_login);
}

int proxy_read_login(const char *secret, char **ret) {
    AUTO_WIPE char *login = NULL;

    int r = secret_read(secret, &login);
    if (r < 0)
        return fail_context(r, "UpstreamProxySecret=");
    if (!strchr(login, ':') || strlen(login) > LOGIN_SIZE_MAX)
        return fail(EINVAL, "UpstreamProxySecret= must hold USER:PASSWORD, in at most 4K");
    *ret = base64_encode(login);
    return 0;
}

static bool refuse_connection(Proxy *proxy, const Target *target, const Rule *denial, const char *reason) {
    AUTO_FREE char *suggestion = denial || reason ? NULL : suggest_allow(proxy->policy, target, NULL);
    AUTO_FREE char *why = denial ? describe_denial(denial) : xstrdup(reason ? reason : REASON_NO_RULE);

    audit_queue_add(proxy->audit_queue, &(AuditRecord){AUDIT_CONNECT_DENY, *target, .rule = denial,
                                                       .reason = why, .suggestion = suggestion});
    return false;
}

bool proxy_asks_about(const Proxy *proxy, const char *host) {
    return policy_asks_about(proxy->policy, host);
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
        if (pair && !ceilings_allow_host_port(&proxy->ceilings, pair->host))
            return refuse_connection(proxy, &target, NULL, REASON_RELOADED);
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
    if (!ceilings_allow_server(&proxy->ceilings, &target))
        return refuse_connection(proxy, &target, NULL, REASON_RELOADED);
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

static bool ceilings_allow_route(const Proxy *proxy, const Route *route, const char *address) {
    Target target = route_target(route);
    Address parsed;

    if (!route->host)
        return route->inner_port || ceilings_allow_host_port(&proxy->ceilings, route->port);
    if (address && address_parse(address, &parsed) &&
        prefix_list_contains(&proxy->policy->network.allow_private, &parsed) &&
        !ceilings_allow_private(&proxy->ceilings, &parsed))
        return false;
    return ceilings_allow_server(&proxy->ceilings, &target);
}

char *describe_cut(const Rule *rule) {
    return rule ? describe_denial(rule) : xstrdup(REASON_RELOADED);
}

bool route_is_denied_by(const Proxy *proxy, const Route *route, const char *address, const Rule *rule) {
    Target target = route_target(route);

    if (!rule)
        return !ceilings_allow_route(proxy, route, address);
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
    AUTO_FREE char *reason = describe_cut(rule);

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
