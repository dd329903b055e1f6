#include "listener.h"

#include <fcntl.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "dns/stub.h"
#include "downstream.h"
#include "io/tcp.h"
#include "plan/plan.h"
#include "protocols.h"

#define SHARE 64     /* queries or connections in one turn */
#define HELD_MAX 256 /* more are dropped, and their clients ask again */
#define SHORTAGE_DELAY (100 * USEC_PER_MSEC)

/* Setting up TLS takes milliseconds, and the program that has just got its answer is busy doing the same. */
static void anticipate_tls(Proxy *proxy) {
    if (proxy->hosts.count == 1 &&
        policy_find_server(proxy->policy, SCHEME_HTTPS, proxy->hosts.items[0]->name, 0))
        tls_prepare(proxy->tls);
}

static void serve_query(Listener *listener, const SocketAddress *peer, socklen_t peer_size,
                        const uint8_t *query, size_t size) {
    CLEANUP(buffer_clear) Buffer reply = {0};

    if (!stub_answer(listener->proxy, query, size, NS_PACKETSZ, &reply) && listener->n_held < HELD_MAX) {
        HeldQuery *held = ARRAY_APPEND(listener->held, listener->n_held);

        *held = (HeldQuery){*peer, peer_size};
        buffer_append(&held->query, query, size);
    }
    if (reply.size > 0)
        sendto(listener->source.fd, reply.data, reply.size, 0, &peer->any, peer_size);
}

static void on_records(Task *task) {
    Listener *listener = CONTAINER(task, Listener, on_records);
    AUTO_FREE HeldQuery *held = TAKE(listener->held);
    size_t count = listener->n_held;

    listener->n_held = 0;
    for (size_t i = 0; i < count; i++) {
        serve_query(listener, &held[i].peer, held[i].peer_size, held[i].query.data, held[i].query.size);
        buffer_clear(&held[i].query);
    }
    downstreams_wake_dns(listener->proxy);
}

static void on_queries(Task *task) {
    Listener *listener = CONTAINER(task, Listener, task);
    uint8_t query[4096];

    for (unsigned i = 0; i < SHARE; i++) {
        SocketAddress peer;
        socklen_t length = sizeof(peer);

        ssize_t n = recvfrom(listener->source.fd, query, sizeof(query), 0, &peer.any, &length);
        if (n < 0 && errno == EAGAIN) {
            anticipate_tls(listener->proxy);
            return;
        }
        if (n > 0)
            serve_query(listener, &peer, length, query, (size_t)n);
    }
    task_yield(task);
}

/* Whether it took `fd`. */
static bool admit(Proxy *proxy, int fd) {
    SocketAddress dialled = {0};
    Address address;
    Route route = {0};

    if (getsockname(fd, &dialled.any, &(socklen_t){sizeof(dialled)}) < 0 ||
        !address_from_socket(&dialled.any, &address))
        return false;

    uint16_t port = ntohs(dialled.in.sin_port);
    bool dns = port == EGRESS_DNS_PORT && streq(address_format(&address).text, EGRESS_ADDRESS);
    if (!dns && !proxy_route(proxy, &address, port, &route))
        return false;
    if (!proxy_has_room(proxy, &route))
        return false;

    if (dns)
        downstream_start(proxy, NULL, fd);
    else
        protocols_start(proxy, &route, fd);
    return true;
}

static void on_connections(Task *task) {
    Listener *listener = CONTAINER(task, Listener, task);

    for (unsigned i = 0; i < SHARE; i++) {
        int fd = accept4(listener->source.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0) {
            if (errno != EAGAIN)
                timer_set(&listener->timer, loop_now() + SHORTAGE_DELAY, task);
            return;
        }
        tcp_prepare(fd);
        if (!admit(listener->proxy, fd))
            close(fd);
    }
    task_yield(task);
}

int listener_start(Listener *listener, Proxy *proxy, int fd) {
    int type;

    if (getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof(type)}) < 0 ||
        fcntl(fd, F_SETFL, O_NONBLOCK) < 0)
        return fail(errno, "descriptor %d is no listener: %m", fd);
    *listener = (Listener){.task.run = type == SOCK_DGRAM ? on_queries : on_connections, .proxy = proxy};
    listener->on_records.run = on_records;
    if (type == SOCK_DGRAM)
        proxy->records.task = &listener->on_records;
    return io_source_start(&listener->source, fd, &listener->task);
}

void listener_stop(Listener *listener) {
    io_source_close(&listener->source);
    timer_cancel(&listener->timer);
    task_cancel(&listener->task);
    task_cancel(&listener->on_records);
    if (listener->proxy && listener->proxy->records.task == &listener->on_records)
        listener->proxy->records.task = NULL;
    for (size_t i = 0; i < listener->n_held; i++)
        buffer_clear(&listener->held[i].query);
    free(listener->held);
}
