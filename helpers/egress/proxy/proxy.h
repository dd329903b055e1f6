#pragma once

/* The state that all of a run's connections share, and the decisions on a connection as a whole. */

#include "io/transport.h"
#include "names/host-table.h"
#include "names/records.h"
#include "policy/ruling.h"
#include "proxy/audit-queue.h"
#include "proxy/budgets.h"
#include "proxy/ceilings.h"
#include "proxy/notices.h"
#include "proxy/questions.h"
#include "swap/credentials.h"
#include "tls/tls.h"

#define REASON_NO_ADDRESS "the run has used up its made-up addresses (AddressRange=, and at most 65536)"

typedef struct Transaction Transaction;

/* Finds a server for a transaction that has none. */
typedef void (*Dispatch)(Transaction *transaction);

/* Where a connection leads, and how it is treated. */
typedef struct Route {
    Scheme scheme;
    HostEntry *host; /* NULL: the host's loopback, for HostPort= and Publish= */
    uint16_t port;
    const Rule *rule;
    /* Only for Publish=, where `port` is the host's. */
    uint16_t inner_port;
    Formatted peer; /* the number of the user who connected */
} Route;

typedef struct Proxy {
    const Policy *policy;
    Ceilings ceilings;
    Credentials *credentials;
    AuditQueue *audit_queue;
    Notices notices;
    Budgets *budgets;
    Questions questions;
    HostTable hosts;
    Resolver *resolver;
    Records records;
    Tls *tls;
    char *upstream_login; /* Base64, or NULL */
    Dispatch dispatch;

    uint64_t upload_left;
    size_t n_connections, n_transactions, n_upstreams;
    size_t window_growth, gathered;
    LIST_HEAD(, Downstream) downstreams;
    LIST_HEAD(, Transaction) transactions;
    LIST_HEAD(, Tunnel) tunnels;
    TAILQ_HEAD(UpstreamList, Upstream) upstreams;
    struct Databases *databases; /* NULL until the first connection to one */
} Proxy;

/* Takes `queue` and `tls`. */
void proxy_init(Proxy *proxy, const Policy *policy, AuditQueue *queue, Tls *tls, Dispatch dispatch);
/* After all connections are gone. */
void proxy_deinit(Proxy *proxy);

/* The login to the company proxy, in Base64. */
int proxy_read_login(const char *secret, char **ret);

/* Whether AskUnlisted= covers the host. */
bool proxy_asks_about(const Proxy *proxy, const char *host);

/* Judges a connection by the address that the agent dialled. A refusal is audited. */
bool proxy_route(Proxy *proxy, const Address *address, uint16_t port, Route *ret);

/* Whether the run may have one more connection. A refusal is audited. */
bool proxy_has_room(Proxy *proxy, const Route *route);

/* Takes bytes that are about to leave out of UploadMax=. Fails, and takes none, if they do not fit. */
int proxy_charge(Proxy *proxy, uint64_t size);

Target route_target(const Route *route);
/* Whether a denial covers all of a connection, by its name or its address, which may be NULL. Wherever
 * transfers are cut, a NULL rule stands for a new ceiling. */
bool route_is_denied_by(const Proxy *proxy, const Route *route, const char *address, const Rule *rule);

char *describe_cut(const Rule *rule);

/* Audits the refusal of a connection. `address` and `suggestion` may be NULL. */
void route_refuse(Proxy *proxy, const Route *route, const char *address, const char *reason,
                  const char *suggestion);
void route_cut(Proxy *proxy, const Route *route, const char *address, const Rule *rule);
void route_opened(Proxy *proxy, const Route *route, const char *address);
void route_closed(Proxy *proxy, const Route *route, const char *address, uint64_t sent, uint64_t received);
