/* A tunnel first checks the ClientHello's server name, for tls://, and dials the server. Its opening is
 * audited before any byte passes. Then each direction is spliced through a pipe, and what the run sends is
 * charged to UploadMax=. A half-close is passed on as one, and an error as a reset. */

#include "tunnel.h"

#include <fcntl.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "dial/dial.h"
#include "io/tcp.h"
#include "tls/hello.h"

/* Large pipes save system calls, but the kernel gives a user only 64 MiB of pipes. */
#define LARGE_PIPE_SIZE MIB
#define LARGE_PIPES_MAX 16
#define ROUNDS_PER_TURN 4

typedef struct Pipe {
    int ends[2];
    bool large;
    SLIST_ENTRY(Pipe) link;
} Pipe;

/* One direction. It holds a pipe only while bytes wait in it. */
typedef struct Lane {
    IoSource *from, *to;
    Pipe *pipe;
    size_t waiting;
    uint64_t total;
    End end;
    bool done;
} Lane;

typedef struct Tunnel {
    Task task;
    Proxy *proxy;
    Route route;
    IoSource agent, server; /* with Publish=, `server` is the client on the host, and `agent` is dialled */
    Buffer hello;
    Dial *dial;
    char *address;
    Lane up, down;
    bool cut;
    LIST_ENTRY(Tunnel) link;
} Tunnel;

static SLIST_HEAD(, Pipe) spare_pipes;
static size_t n_large_pipes;

static Pipe *pipe_take(void) {
    Pipe *pipe = SLIST_FIRST(&spare_pipes);

    if (pipe) {
        SLIST_REMOVE_HEAD(&spare_pipes, link);
        return pipe;
    }
    pipe = xcalloc(1, sizeof(*pipe));
    if (pipe2(pipe->ends, O_NONBLOCK | O_CLOEXEC) < 0) {
        free(pipe);
        return NULL;
    }
    pipe->large = n_large_pipes < LARGE_PIPES_MAX && fcntl(pipe->ends[0], F_SETPIPE_SZ, LARGE_PIPE_SIZE) >= 0;
    n_large_pipes += pipe->large;
    return pipe;
}

static void lane_drop_pipe(Lane *lane) {
    Pipe *pipe = TAKE(lane->pipe);

    if (pipe && pipe->large && lane->waiting == 0)
        SLIST_INSERT_HEAD(&spare_pipes, pipe, link);
    else if (pipe) {
        n_large_pipes -= pipe->large;
        close(pipe->ends[0]);
        close(pipe->ends[1]);
        free(pipe);
    }
    lane->waiting = 0;
}

static void lane_close(Lane *lane) {
    if (lane->done && lane->end == END_CLEAN)
        tcp_allow_clean_close(lane->to->fd);
    io_source_close(lane->to);
    lane_drop_pipe(lane);
}

static void tunnel_free(Tunnel *tunnel) {
    /* Its name has been looked up by now, and below a wildcard that is the agent's to choose. */
    if (tunnel->dial)
        route_refuse(tunnel->proxy, &tunnel->route, NULL, "it was closed before it was connected", NULL);
    if (tunnel->address)
        route_closed(tunnel->proxy, &tunnel->route, tunnel->address, tunnel->up.total, tunnel->down.total);
    lane_close(&tunnel->up);
    lane_close(&tunnel->down);
    buffer_clear(&tunnel->hello);
    dial_free(tunnel->dial);
    task_cancel(&tunnel->task);
    LIST_REMOVE(tunnel, link);
    tunnel->proxy->n_connections--;
    free(tunnel->address);
    free(tunnel);
}

static int refuse(Tunnel *tunnel, int error) {
    const Dial *dial = tunnel->dial;

    route_refuse(tunnel->proxy, &tunnel->route, dial ? dial_address(dial) : tunnel->address,
                 failure_message(), dial && error == -EACCES ? dial_suggestion(dial) : NULL);
    dial_free(TAKE(tunnel->dial));
    return error;
}

static int lane_fill(Tunnel *tunnel, Lane *lane) {
    bool charged = lane == &tunnel->up;
    /* Reading one byte past the budget shows whether the agent has more to send. */
    size_t size = charged ? MIN(LARGE_PIPE_SIZE, MAX(tunnel->proxy->upload_left, 1)) : LARGE_PIPE_SIZE;

    if (!lane->pipe && !(lane->pipe = pipe_take()))
        return refuse(tunnel, fail(errno, "cannot make a pipe: %m"));
    ssize_t n = splice(lane->from->fd, NULL, lane->pipe->ends[1], NULL, size, SPLICE_F_NONBLOCK);
    if (n < 0 && errno == EAGAIN)
        lane->from->readable = false;
    else if (n <= 0)
        lane->end = n == 0 && !lane->from->failed ? END_CLEAN : END_BROKEN;
    else
        lane->waiting = (size_t)n;

    int r = charged ? proxy_charge(tunnel->proxy, lane->waiting) : 0;
    return r < 0 ? refuse(tunnel, r) : 0;
}

static void lane_drain(Lane *lane) {
    ssize_t n = splice(lane->pipe->ends[0], NULL, lane->to->fd, NULL, lane->waiting, SPLICE_F_NONBLOCK);

    if (n >= 0) {
        lane->waiting -= (size_t)n;
        lane->total += (size_t)n;
    } else if (errno == EAGAIN)
        lane->to->writable = false;
    else
        lane->to->failed = true;
}

static int lane_pump(Tunnel *tunnel, Lane *lane) {
    for (unsigned round = 0; !lane->to->failed; round++) {
        bool can_fill = lane->waiting == 0 && lane->from->readable && !lane->end;

        if (!can_fill && !(lane->waiting > 0 && lane->to->writable))
            break;
        if (round == ROUNDS_PER_TURN) {
            task_yield(&tunnel->task);
            break;
        }
        if (can_fill && lane_fill(tunnel, lane) < 0)
            return -ECANCELED;
        if (lane->waiting > 0 && lane->to->writable)
            lane_drain(lane);
    }

    if (lane->waiting == 0)
        lane_drop_pipe(lane);
    if (lane->end && lane->waiting == 0 && !lane->done) {
        lane->done = true;
        if (lane->end == END_CLEAN)
            shutdown(lane->to->fd, SHUT_WR);
    }
    return 0;
}

/* What a side sent before it broke is passed on first: it is often the reason. */
static bool lane_is_cut(const Lane *lane) {
    return lane->done && (lane->end == END_BROKEN || lane->from->failed);
}

static int relay(Tunnel *tunnel) {
    Buffer *hello = &tunnel->hello;

    if (hello->size > 0) {
        ssize_t n = send(tunnel->server.fd, hello->data, hello->size, MSG_NOSIGNAL);
        if (n < 0)
            return errno == EAGAIN ? 0 : -errno;
        tunnel->up.total += (size_t)n;
        buffer_consume(hello, (size_t)n);
        if (hello->size > 0)
            return 0;
    }

    if (lane_pump(tunnel, &tunnel->up) < 0 || lane_pump(tunnel, &tunnel->down) < 0)
        return -ECANCELED;
    if ((tunnel->up.done && tunnel->down.done) || lane_is_cut(&tunnel->up) || lane_is_cut(&tunnel->down) ||
        (tunnel->agent.failed && tunnel->server.failed))
        return -ESHUTDOWN;
    return 0;
}

/* Returns 1 once the agent has named the right server. */
static int check_hello(Tunnel *tunnel) {
    const char *host = tunnel->route.host->name;
    char name[256];
    int r;

    while ((r = hello_parse(tunnel->hello.data, tunnel->hello.size, name)) == 0) {
        size_t room = HELLO_SIZE_MAX - tunnel->hello.size;
        ssize_t n = recv(tunnel->agent.fd, buffer_reserve(&tunnel->hello, room), room, 0);
        bool later = n < 0 && errno == EAGAIN;

        buffer_commit(&tunnel->hello, n > 0 ? (size_t)n : 0);
        if (n <= 0)
            return later ? 0 : -ESHUTDOWN;
    }
    if (r > 0 && !*name && !address_parse(host, &(Address){0}))
        r = fail(EACCES, "its TLS hello names no server; only tcp:// allows that");
    else if (r > 0 && *name && !streq(name, host))
        r = fail(EACCES, "its TLS hello names another server, %s", name);
    return r < 0 ? refuse(tunnel, r) : 1;
}

static int open_other_side(Tunnel *tunnel) {
    const Route *route = &tunnel->route;
    IoSource *dialled = route->inner_port ? &tunnel->agent : &tunnel->server;
    int r;

    if (tunnel->agent.failed || tunnel->server.failed)
        return -ESHUTDOWN;
    if (!tunnel->dial) {
        if (route->scheme == SCHEME_TLS && (r = check_hello(tunnel)) <= 0)
            return r;
        /* Below a wildcard, the name itself is the agent's to choose. */
        if ((r = proxy_charge(tunnel->proxy, tunnel->hello.size + strlen(route_target(route).host))) < 0)
            return refuse(tunnel, r);
        tunnel->dial = dial_new(tunnel->proxy, route, &tunnel->task);
    }

    r = dial_step(tunnel->dial);
    if (r == -EINPROGRESS)
        return 0;
    if (r < 0 || (r = io_source_start(dialled, r, &tunnel->task)) < 0)
        return refuse(tunnel, r);
    tunnel->address = xstrdup(dial_address(tunnel->dial));
    dial_free(TAKE(tunnel->dial));
    route_opened(tunnel->proxy, route, tunnel->address);
    /* The barrier before the next turn puts it in the journal. */
    task_yield(&tunnel->task);
    return 0;
}

static void on_wake(Task *task) {
    Tunnel *tunnel = CONTAINER(task, Tunnel, task);

    if (tunnel->cut || (tunnel->address ? relay(tunnel) : open_other_side(tunnel)) < 0)
        tunnel_free(tunnel);
}

static Tunnel *tunnel_new(Proxy *proxy, const Route *route) {
    Tunnel *tunnel = xcalloc(1, sizeof(*tunnel));

    *tunnel = (Tunnel){
        .task.run = on_wake,
        .proxy = proxy,
        .route = *route,
        .up = {&tunnel->agent, &tunnel->server},
        .down = {&tunnel->server, &tunnel->agent},
    };
    LIST_INSERT_HEAD(&proxy->tunnels, tunnel, link);
    proxy->n_connections++;
    task_wake(&tunnel->task);
    return tunnel;
}

static void watch_accepted(Tunnel *tunnel, IoSource *source, int fd) {
    if (io_source_start(source, fd, &tunnel->task) < 0) {
        refuse(tunnel, -EIO);
        tunnel_free(tunnel);
    }
}

void tunnel_start(Proxy *proxy, const Route *route, int fd) {
    Tunnel *tunnel = tunnel_new(proxy, route);

    watch_accepted(tunnel, &tunnel->agent, fd);
}

void tunnel_start_published(Proxy *proxy, const Route *route, int outer_fd,
                            const int inner_fds[N_LOOPBACKS]) {
    Tunnel *tunnel = tunnel_new(proxy, route);

    tunnel->dial = dial_new_inward(proxy, route, inner_fds, &tunnel->task);
    watch_accepted(tunnel, &tunnel->server, outer_fd);
}

bool tunnels_are_draining(const Proxy *proxy) {
    const Tunnel *tunnel;

    LIST_FOREACH(tunnel, &proxy->tunnels, link)
    if (tunnel->agent.hung_up && !tunnel->agent.failed && !tunnel->up.done)
        return true;
    return false;
}

static bool is_cut_by(const Proxy *proxy, const Tunnel *tunnel, const Rule *rule) {
    Target server = route_target(&tunnel->route);

    return route_is_denied_by(proxy, &tunnel->route, tunnel->address, rule) ||
           (!rule && tunnel->route.host &&
            ceilings_have_taken_login(&proxy->ceilings, proxy->policy, &server));
}

size_t tunnels_cut(Proxy *proxy, const Rule *rule) {
    Tunnel *tunnel;
    size_t count = 0;

    LIST_FOREACH(tunnel, &proxy->tunnels, link)
    if (!tunnel->cut && is_cut_by(proxy, tunnel, rule)) {
        route_cut(proxy, &tunnel->route, tunnel->address, rule);
        tunnel->cut = true;
        tunnel->up.done = tunnel->down.done = false;
        task_wake(&tunnel->task);
        count++;
    }
    return count;
}

void tunnels_close(Proxy *proxy) {
    for (Tunnel *tunnel = LIST_FIRST(&proxy->tunnels), *next; tunnel; tunnel = next) {
        next = LIST_NEXT(tunnel, link);
        tunnel_free(tunnel);
    }
}
