/* A dial is a state machine that dial_step() advances. It resolves the name, checks each address against the
 * policy, and connects to those that pass, starting a further attempt whenever one fails or stays silent.
 * With UpstreamProxy= it connects to that proxy instead, sends CONNECT and reads the answer. */

#include "dial/dial.h"

#include <sys/param.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "io/tcp.h"
#include "message/h1.h"
#include "names/resolver.h"

/* After this long without an answer, the next address is tried in parallel (RFC 8305). */
#define ATTEMPT_DELAY (250 * USEC_PER_MSEC)
/* Behind a company proxy the host may have no use of DNS, and no answer ever comes. */
#define SCREENING_TIMEOUT (2 * USEC_PER_SEC)

typedef enum DialState {
    DIAL_SCREENING, /* resolving the host, though UpstreamProxy= will do so again */
    DIAL_RESOLVING,
    DIAL_CONNECTING,
    DIAL_ASKING, /* waiting for the answer to CONNECT */
} DialState;

struct Dial {
    Proxy *proxy;
    Route route;
    Task *task;
    Timer timer;
    DialState state;
    bool proxied;
    uint16_t port;
    uint64_t started, next_attempt;

    Lookup *lookup;
    Address addresses[ADDRESSES_MAX];
    IoSource attempts[ADDRESSES_MAX], *connected;
    int inner_sockets[N_LOOPBACKS];
    size_t count, tried;
    int error;
    Buffer answer;

    AddressText address;
    char *suggestion;
};

static void resolve(Dial *dial, DialState state, const char *name) {
    lookup_free(dial->lookup);
    dial->lookup = lookup_start(dial->proxy->resolver, name, dial->task);
    dial->state = state;
}

Dial *dial_new(Proxy *proxy, const Route *route, Task *task) {
    const NetworkPolicy *network = &proxy->policy->network;
    Dial *dial = xcalloc(1, sizeof(*dial));

    dial->proxy = proxy;
    dial->route = *route;
    dial->task = task;
    dial->started = loop_now();
    dial->proxied = route->host && network_uses_proxy(network, route->host->name);
    dial->port = dial->proxied ? network->proxy.port : route->port;
    task_wake(task);

    if (!route->host) {
        memcpy(dial->addresses, loopback_addresses, sizeof(loopback_addresses));
        dial->count = N_LOOPBACKS;
        dial->state = DIAL_CONNECTING;
    } else if (dial->proxied && dial->started < route->host->unresolvable_until)
        resolve(dial, DIAL_RESOLVING, network->proxy.host);
    else
        resolve(dial, dial->proxied ? DIAL_SCREENING : DIAL_RESOLVING, route->host->name);
    return dial;
}

Dial *dial_new_inward(Proxy *proxy, const Route *route, const int sockets[N_LOOPBACKS], Task *task) {
    Dial *dial = dial_new(proxy, route, task);

    dial->port = route->inner_port;
    memcpy(dial->inner_sockets, sockets, sizeof(dial->inner_sockets));
    return dial;
}

void dial_free(Dial *dial) {
    if (!dial)
        return;
    for (size_t i = 0; dial->route.inner_port && i < N_LOOPBACKS; i++)
        closep(&dial->inner_sockets[i]);
    for (size_t i = 0; i < dial->tried; i++)
        io_source_close(&dial->attempts[i]);
    timer_cancel(&dial->timer);
    lookup_free(dial->lookup);
    buffer_clear(&dial->answer);
    free(dial->suggestion);
    free(dial);
}

static int wait_until(Dial *dial, uint64_t due) {
    if (loop_now() >= dial->started + DIAL_TIMEOUT)
        return fail(ETIMEDOUT, "no connection within %s", format_duration(DIAL_TIMEOUT).text);
    timer_set(&dial->timer, MIN(due, dial->started + DIAL_TIMEOUT), dial->task);
    return -EINPROGRESS;
}

static int refuse_address(Dial *dial, const Address *address, const char *why, bool suggest) {
    dial->address = address_format(address);
    string_replace(&dial->suggestion, suggest ? xasprintf("AllowPrivate=%s", dial->address.text) : NULL);
    return fail(EACCES, "its address is %s, and %s", dial->address.text, why);
}

/* A request is judged by its name, so a denial of some requests to an address closes all of it to other
 * names. */
static const Rule *find_denial(const Dial *dial, const Target *target) {
    const RuleList *denials = &dial->proxy->policy->network.deny;

    if (dial->route.host && streq(dial->route.host->name, target->host))
        return rule_list_match(denials, target);
    return rule_list_find_server(denials, target->scheme, target->host, target->port);
}

static int check_denial(Dial *dial, const Address *address) {
    AddressText text = address_format(address);
    Target target = {.scheme = dial->route.scheme, .host = text.text, .port = dial->route.port};
    const Rule *denial = find_denial(dial, &target);
    AUTO_FREE char *why = denial ? describe_denial(denial) : NULL;

    return denial ? refuse_address(dial, address, why, false) : 0;
}

static int check_address(Dial *dial, const Address *address) {
    int r = check_denial(dial, address);

    if (r < 0 || (prefix_list_contains(&dial->proxy->policy->network.allow_private, address) &&
                  ceilings_allow_private(&dial->proxy->ceilings, address)))
        return r;
    if (address_equal(address, &loopback_addresses[0]) || address_equal(address, &loopback_addresses[1]))
        return refuse_address(
            dial, address, "that is private: the host's loopback, of which HostPort= opens one port", true);
    if (address_is_private(address))
        return refuse_address(dial, address, "that is private", true);
    return address_is_own(address) ? refuse_address(dial, address, "that is this host's own", true) : 0;
}

/* The policy names it, but the unit's address filter could be opened only for what the policy spells out. */
static int check_proxy_address(Dial *dial, const Address *address) {
    const NetworkPolicy *network = &dial->proxy->policy->network;
    AddressText text = address_format(address);

    if (streq(text.text, network->proxy.host) || !address_is_private(address) ||
        prefix_list_contains(&network->allow_private, address))
        return 0;
    string_replace(&dial->suggestion, xasprintf("AllowPrivate=%s", text.text));
    return fail(EACCES, "its address is %s, and that is private", text.text);
}

static int screen(Dial *dial) {
    const Lookup *lookup = dial->lookup;

    if (!lookup->done && loop_now() < dial->started + SCREENING_TIMEOUT)
        return wait_until(dial, dial->started + SCREENING_TIMEOUT);
    if (lookup->not_tried)
        return fail(EHOSTUNREACH, "cannot resolve the name: %s", lookup->error);
    if (!lookup->done)
        dial->route.host->unresolvable_until = loop_now() + 15 * SCREENING_TIMEOUT;

    /* The company proxy may connect to any of the addresses, so all must be allowed. */
    for (size_t i = 0; i < lookup->count; i++)
        if (check_address(dial, &lookup->addresses[i]) < 0)
            return -EACCES;
    resolve(dial, DIAL_RESOLVING, dial->proxy->policy->network.proxy.host);
    return 0;
}

static int choose_addresses(Dial *dial) {
    const Lookup *lookup = dial->lookup;

    if (!lookup->done)
        return wait_until(dial, UINT64_MAX);
    if (lookup->error)
        return fail(EHOSTUNREACH, "cannot resolve the name: %s", lookup->error);

    for (size_t i = 0; i < lookup->count; i++)
        if ((dial->proxied ? check_proxy_address : check_address)(dial, &lookup->addresses[i]) >= 0)
            dial->addresses[dial->count++] = lookup->addresses[i];
    if (dial->count == 0)
        return -EACCES;

    /* IPv4 and IPv6 alternate, in case one of them has a broken route. */
    for (Address *at = dial->addresses + 1, *end = dial->addresses + dial->count; at < end; at++)
        for (Address *other = at + 1; other < end && at->family == at[-1].family; other++) {
            Address moved = *other;
            if (moved.family == at->family)
                continue;
            *other = *at;
            *at = moved;
        }
    dial->state = DIAL_CONNECTING;
    return 0;
}

static int open_socket(Dial *dial, size_t index) {
    if (dial->route.inner_port)
        return dial->inner_sockets[index] < 0 ? -EAFNOSUPPORT : take_fd(&dial->inner_sockets[index]);

    int fd = socket(dial->addresses[index].family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    return fd < 0 ? -errno : fd;
}

static int start_attempt(Dial *dial, size_t index) {
    SocketAddress peer = address_to_socket(&dial->addresses[index], dial->port);

    AUTO_CLOSE int fd = open_socket(dial, index);
    if (fd < 0)
        return fd;
    tcp_prepare(fd);
    if (connect(fd, &peer.any, sizeof(peer)) < 0 && errno != EINPROGRESS)
        return -errno;
    return io_source_start(&dial->attempts[index], take_fd(&fd), dial->task);
}

static int connect_any(Dial *dial) {
    bool pending = false;

    for (size_t i = 0; i < dial->tried; i++) {
        IoSource *attempt = &dial->attempts[i];

        if (!attempt->writable) {
            pending |= attempt->task != NULL;
            continue;
        }
        dial->address = address_format(&dial->addresses[i]);
        getsockopt(attempt->fd, SOL_SOCKET, SO_ERROR, &dial->error, &(socklen_t){sizeof(int)});
        if (dial->error == 0) {
            dial->connected = attempt;
            return 0;
        }
        io_source_close(attempt);
    }

    for (; dial->tried < dial->count && (!pending || loop_now() >= dial->next_attempt); dial->tried++) {
        dial->address = address_format(&dial->addresses[dial->tried]);
        dial->error = -start_attempt(dial, dial->tried);
        if (dial->error == 0) {
            pending = true;
            dial->next_attempt = loop_now() + ATTEMPT_DELAY;
        }
    }
    if (pending)
        return wait_until(dial, dial->tried < dial->count ? dial->next_attempt : UINT64_MAX);
    if (dial->route.inner_port)
        return fail(ECONNREFUSED, "nothing in the run answers at port %u of its loopback", dial->port);
    return fail(ECONNREFUSED, "cannot connect to %s: %s", dial->address.text, strerror(dial->error));
}

static int ask_proxy(Dial *dial) {
    AUTO_FREE char *authority = xasprintf("%s:%u", dial->route.host->name, dial->route.port);
    CLEANUP(buffer_clear) Buffer request = {0};
    const char *login = dial->proxy->upstream_login;

    buffer_append_text(&request, "CONNECT ", authority, " HTTP/1.1\r\nHost: ", authority, "\r\n", NULL);
    if (login)
        buffer_append_text(&request, "Proxy-Authorization: Basic ", login, "\r\n", NULL);
    buffer_append_text(&request, "\r\n", NULL);

    /* A new socket has room for this much. */
    if (send(dial->connected->fd, request.data, request.size, MSG_NOSIGNAL) != (ssize_t)request.size)
        return fail(EPIPE, "it closed the connection");
    dial->state = DIAL_ASKING;
    return 0;
}

/* Byte by byte: what follows the answer is the server's, and must stay in the socket. */
static int read_answer(Dial *dial) {
    CLEANUP(head_clear) Head head = HEAD_EMPTY;
    Buffer *answer = &dial->answer;
    H1Reader reader;
    char byte;

    while (answer->size < 4 || memcmp(answer->data + answer->size - 4, "\r\n\r\n", 4) != 0) {
        ssize_t n = recv(dial->connected->fd, &byte, 1, 0);
        if (n < 0 && errno == EAGAIN)
            return wait_until(dial, UINT64_MAX);
        if (n <= 0 || answer->size == HEAD_SIZE_MAX)
            return fail(EPROTO, "it gave no answer to CONNECT");
        buffer_append(answer, &byte, 1);
    }

    h1_expect_reply(&reader, "CONNECT");
    if (h1_read_head(&reader, answer, &head) <= 0)
        return fail(EPROTO, "its answer to CONNECT is not HTTP");
    if (head.status / 100 != 2)
        return fail(ECONNREFUSED, "it answered CONNECT with %u%s", head.status,
                    head.status == 407 ? "; check UpstreamProxySecret=" : "");
    return 0;
}

int dial_step(Dial *dial) {
    int r = 0;

    if (dial->state == DIAL_SCREENING && (r = screen(dial)) < 0)
        return r;
    if (dial->state == DIAL_RESOLVING)
        r = choose_addresses(dial);
    if (r >= 0 && dial->state == DIAL_CONNECTING && (r = connect_any(dial)) >= 0 && dial->proxied)
        r = ask_proxy(dial);
    if (r >= 0 && dial->state == DIAL_ASKING)
        r = read_answer(dial);

    /* A denial may have come since the addresses were chosen. */
    if (r >= 0 && dial->route.host && !dial->proxied)
        r = check_denial(dial, &dial->addresses[dial->connected - dial->attempts]);
    if (r >= 0)
        return io_source_release(dial->connected);
    return r != -EINPROGRESS && dial->proxied ? fail_context(r, "UpstreamProxy=") : r;
}

const char *dial_address(const Dial *dial) {
    return dial->address.text;
}

const char *dial_suggestion(const Dial *dial) {
    return dial->suggestion;
}
