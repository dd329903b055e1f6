/* ares_process_fd() and ares_timeout() are all that Debian 12's c-ares has. */
#define CARES_NO_DEPRECATED

#include "names/resolver.h"

#include <ares.h>
#include <arpa/nameser.h>
#include <fcntl.h>
#include <string.h>

#include "base/alloc.h"
#include "io/bounds.h"

typedef struct Socket {
    IoSource source;
    int fd; /* c-ares's own; the source has a copy */
    LIST_ENTRY(Socket) link;
} Socket;

struct Resolver {
    ares_channel channel;
    int status; /* the error, if the channel could not be made */
    LIST_HEAD(, Socket) sockets;
    size_t n_lookups;
    Task task;
    Timer timer;
};

static void on_socket_state(void *userdata, ares_socket_t fd, int readable, int writable) {
    Resolver *resolver = userdata;
    Socket *socket;

    LIST_FOREACH(socket, &resolver->sockets, link)
    if (socket->fd == fd)
        break;

    if (socket && !readable && !writable) {
        LIST_REMOVE(socket, link);
        io_source_close(&socket->source);
        free(socket);
    } else if (socket && writable) {
        socket->source.writable = true;
        task_yield(&resolver->task);
    } else if (!socket && (readable || writable)) {
        socket = xcalloc(1, sizeof(*socket));
        socket->fd = fd;
        /* If this fails, the query times out. */
        io_source_start(&socket->source, fcntl(fd, F_DUPFD_CLOEXEC, 3), &resolver->task);
        LIST_INSERT_HEAD(&resolver->sockets, socket, link);
    }
}

/* One socket at a time, since c-ares may close any of them. */
static void on_wake(Task *task) {
    Resolver *resolver = CONTAINER(task, Resolver, task);
    ares_socket_t reading = ARES_SOCKET_BAD, writing = ARES_SOCKET_BAD;
    struct timeval left;
    Socket *socket;

    LIST_FOREACH(socket, &resolver->sockets, link)
    if (socket->source.readable || socket->source.writable) {
        reading = socket->source.readable ? socket->fd : reading;
        writing = socket->source.writable ? socket->fd : writing;
        /* Over TCP, c-ares reads only a part of what waits. */
        socket->source.readable = recv(socket->fd, &(char){0}, 1, MSG_PEEK | MSG_DONTWAIT) > 0;
        socket->source.writable = false;
        task_yield(task);
        break;
    }
    ares_process_fd(resolver->channel, reading, writing);

    if (ares_timeout(resolver->channel, NULL, &left))
        timer_set(&resolver->timer,
                  loop_now() + (uint64_t)left.tv_sec * USEC_PER_SEC + (uint64_t)left.tv_usec, task);
}

Resolver *resolver_new(void) {
    Resolver *resolver = xcalloc(1, sizeof(*resolver));
    struct ares_options options = {.sock_state_cb = on_socket_state, .sock_state_cb_data = resolver};

    resolver->task.run = on_wake;
    /* Now, since the folder that holds resolv.conf may be replaced, and the new one would be out of sight. */
    resolver->status = ares_init_options(&resolver->channel, &options, ARES_OPT_SOCK_STATE_CB);
    return resolver;
}

void resolver_free(Resolver *resolver) {
    if (!resolver)
        return;
    if (resolver->channel)
        ares_destroy(resolver->channel);
    timer_cancel(&resolver->timer);
    task_cancel(&resolver->task);
    free(resolver);
}

static void on_result(void *userdata, int status, int timeouts, struct ares_addrinfo *result) {
    Lookup *lookup = userdata;

    for (const struct ares_addrinfo_node *node = result ? result->nodes : NULL;
         node && lookup->count < ADDRESSES_MAX; node = node->ai_next)
        lookup->count += address_from_socket(node->ai_addr, &lookup->addresses[lookup->count]);
    if (result)
        ares_freeaddrinfo(result);
    if (lookup->count == 0)
        lookup->error = ares_strerror(status == ARES_SUCCESS ? ARES_ENODATA : status);

    lookup->resolver->n_lookups--;
    lookup->done = true;
    if (lookup->task)
        task_wake(lookup->task);
    else
        free(lookup);
}

Lookup *lookup_start(Resolver *resolver, const char *name, Task *task) {
    struct ares_addrinfo_hints hints = {.ai_flags = ARES_AI_NOSORT, .ai_socktype = SOCK_STREAM};
    Lookup *lookup = xcalloc(1, sizeof(*lookup));

    *lookup = (Lookup){.done = true, .resolver = resolver, .task = task};
    if (address_parse(name, &lookup->addresses[0]))
        lookup->count = 1;
    else if (resolver->n_lookups == LOOKUPS_MAX)
        lookup->error = "too many look-ups are under way";
    else if (resolver->status != ARES_SUCCESS)
        lookup->error = ares_strerror(resolver->status);
    else {
        lookup->done = false;
        resolver->n_lookups++;
        ares_getaddrinfo(resolver->channel, name, NULL, &hints, on_result, lookup);
        task_wake(&resolver->task);
        return lookup;
    }
    lookup->not_tried = lookup->error;
    return lookup;
}

void lookup_free(Lookup *lookup) {
    /* c-ares cannot cancel one query, so an unfinished one frees itself. */
    if (lookup && !lookup->done)
        lookup->task = NULL;
    else
        free(lookup);
}

typedef struct Query {
    QueryDone *done;
    void *userdata;
} Query;

static void on_reply(void *userdata, int status, int timeouts, unsigned char *reply, int size) {
    AUTO_FREE Query *query = userdata;
    bool answered = status == ARES_SUCCESS || status == ARES_ENODATA || status == ARES_ENOTFOUND;

    query->done(query->userdata, answered ? reply : NULL, (size_t)size);
}

void resolver_query(Resolver *resolver, const char *name, uint16_t type, QueryDone *done, void *userdata) {
    if (resolver->status != ARES_SUCCESS) {
        done(userdata, NULL, 0);
        return;
    }

    Query *query = xcalloc(1, sizeof(*query));
    *query = (Query){done, userdata};
    ares_query(resolver->channel, name, ns_c_in, type, on_reply, query);
    task_wake(&resolver->task);
}
