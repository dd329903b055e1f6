/* An upstream is one connection to a server. A transaction goes to an upstream of its host and port that has
 * room, or else waits at one that is being dialled. Idle upstreams are closed after IDLE_TIMEOUT, or earlier
 * if the pool is full. */

/* A server is offered no more than the agent chose, so that it behaves as it would without the proxy. Only if
 * it refuses HTTP/1.1 outright is a request of that version carried over HTTP/2. */

#include "http/upstream.h"

#include <openssl/err.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "dial/dial.h"
#include "http/session.h"
#include "io/stream.h"
#include "tls/failure.h"

typedef struct Upstream {
    Stream stream;
    Proxy *proxy;
    Route route;
    const ClientCertificate *certificate;
    bool wants_http2, speaks_http2, http2_only;
    Dial *dial;
    char *address;
    Transaction **waiting; /* until there is a session */
    size_t n_waiting;
    Session *session;
    uint64_t last_used;
    bool evicted;
    char *cut_reason;
    Timer timer;
    TAILQ_ENTRY(Upstream) link; /* those with room tend towards the front */
} Upstream;

static void dial(Transaction *transaction, bool wants_http2);

static void move_to_front(Upstream *upstream, bool front) {
    TAILQ_REMOVE(&upstream->proxy->upstreams, upstream, link);
    if (front)
        TAILQ_INSERT_HEAD(&upstream->proxy->upstreams, upstream, link);
    else
        TAILQ_INSERT_TAIL(&upstream->proxy->upstreams, upstream, link);
}

static void assign(Upstream *upstream, Transaction *transaction) {
    Session *session = upstream->session;

    transaction->server = &upstream->stream.transport.task;
    task_wake(transaction->server);
    upstream->last_used = loop_now();
    if (!session) {
        *ARRAY_APPEND(upstream->waiting, upstream->n_waiting) = transaction;
        return;
    }
    session->type->take(session, transaction);
    if (!session->type->has_room(session))
        move_to_front(upstream, false);
}

static Need fail_waiting(Upstream *upstream, int error) {
    const char *suggestion = error == -EACCES && upstream->dial ? dial_suggestion(upstream->dial) : NULL;
    AUTO_FREE char *reason = xstrdup(failure_message());

    for (size_t i = 0; i < upstream->n_waiting; i++) {
        transaction_fail(upstream->waiting[i], error == -EACCES ? 403 : 502, reason, suggestion);
        transaction_leave_server(upstream->waiting[i], reason);
    }
    upstream->n_waiting = 0;
    return NEED_CLOSING;
}

static Need fail_handshake(Upstream *upstream) {
    const Stream *stream = &upstream->stream;

    if (ERR_GET_REASON(stream->tls_error) == SSL_R_TLSV1_ALERT_NO_APPLICATION_PROTOCOL &&
        !upstream->wants_http2 && !upstream->waiting[0]->request.upgrade) {
        upstream->n_waiting = 0;
        dial(upstream->waiting[0], true);
        return NEED_CLOSING;
    }
    return fail_waiting(upstream, tls_fail_handshake(stream->tls, stream->tls_error));
}

static int connect_stream(Upstream *upstream) {
    const Route *route = &upstream->route;
    SSL *tls = NULL;

    AUTO_CLOSE int fd = dial_step(upstream->dial);
    if (fd < 0)
        return fd;
    if (route->scheme == SCHEME_HTTPS &&
        tls_for_server(upstream->proxy->tls, route->host->name,
                       upstream->wants_http2 ? OFFER_BOTH : OFFER_HTTP1, &tls) < 0)
        return -EIO;
    if (upstream->certificate && tls_present(tls, upstream->certificate) < 0) {
        SSL_free(tls);
        return -EIO;
    }

    upstream->address = xstrdup(dial_address(upstream->dial));
    upstream->last_used = loop_now();
    dial_free(TAKE(upstream->dial));
    route_opened(upstream->proxy, route, upstream->address);
    timer_set(&upstream->timer, loop_now() + DIAL_TIMEOUT, &upstream->stream.transport.task);
    return stream_start(&upstream->stream, take_fd(&fd), tls);
}

static void start_session(Upstream *upstream) {
    Stream *stream = &upstream->stream;
    AUTO_FREE Transaction **waiting = TAKE(upstream->waiting);
    size_t count = upstream->n_waiting;

    upstream->n_waiting = 0;
    upstream->speaks_http2 = stream->tls ? tls_chose_http2(stream->tls) : upstream->wants_http2;
    if (upstream->wants_http2)
        upstream->route.host->lacks_http2 = !upstream->speaks_http2;
    upstream->session = (upstream->speaks_http2 ? h2_server_new : h1_server_new)(
        upstream->proxy, &upstream->route, &stream->transport);
    for (size_t i = 0; i < count; i++)
        if (upstream->session->type->has_room(upstream->session))
            assign(upstream, waiting[i]);
        else
            upstream_dispatch(waiting[i]);
}

static Need open_connection(Upstream *upstream) {
    Stream *stream = &upstream->stream;
    size_t kept = 0;

    for (size_t i = 0; i < upstream->n_waiting; i++)
        if (transaction_is_cancelled(upstream->waiting[i]))
            transaction_leave_server(upstream->waiting[i], NULL);
        else
            upstream->waiting[kept++] = upstream->waiting[i];
    if ((upstream->n_waiting = kept) == 0)
        return NEED_CLOSING;

    int r = upstream->dial ? connect_stream(upstream) : 0;
    if (r < 0)
        return r == -EINPROGRESS ? NEED_WAKING : fail_waiting(upstream, r);
    if (stream->handshaking && stream->transport.input_end)
        return fail_handshake(upstream);
    if (stream->handshaking && !upstream->timer.task)
        return fail_waiting(upstream, fail(ETIMEDOUT, "the server did not finish its TLS handshake in %s",
                                           format_duration(DIAL_TIMEOUT).text));
    if (!stream->handshaking)
        start_session(upstream);
    return NEED_WAKING;
}

static Need cut(Upstream *upstream) {
    upstream->stream.transport.output_failed = true;
    upstream->stream.transport.output_end = END_BROKEN;
    return fail_waiting(upstream, fail(EACCES, "%s", upstream->cut_reason));
}

/* In TLS 1.3 a server judges the client's certificate after the handshake, when requests are under way. */
static void explain_refusal(Upstream *upstream) {
    AUTO_FREE char *reason = tls_explain_refusal(upstream->stream.tls_error, upstream->certificate);
    Transaction *transaction;

    LIST_FOREACH(transaction, &upstream->proxy->transactions, link)
    if (reason && transaction->server == &upstream->stream.transport.task && !transaction->reply.status)
        transaction_fail(transaction, 502, reason, NULL);
}

static Need step(Stream *stream) {
    Upstream *upstream = (Upstream *)stream;

    if (upstream->cut_reason)
        return cut(upstream);
    if (stream->tls_error)
        explain_refusal(upstream);

    Need need = upstream->session ? NEED_INPUT : open_connection(upstream);
    Session *session = upstream->session;

    if (!session)
        return need;
    if (!session->type->is_idle(session))
        upstream->last_used = loop_now();
    else if (upstream->evicted || loop_now() >= upstream->last_used + IDLE_TIMEOUT) {
        stream->transport.output_end = END_CLEAN;
        return NEED_CLOSING;
    }
    if (!upstream->timer.task)
        timer_set(&upstream->timer, upstream->last_used + IDLE_TIMEOUT, &stream->transport.task);

    need = session->type->step(session);
    if (need != NEED_CLOSING && session->type->has_room(session))
        move_to_front(upstream, true);
    return need;
}

static void finish(Stream *stream) {
    Upstream *upstream = (Upstream *)stream;

    TAILQ_REMOVE(&upstream->proxy->upstreams, upstream, link);
    upstream->proxy->n_upstreams -= !upstream->evicted;
    for (size_t i = 0; i < upstream->n_waiting; i++)
        transaction_leave_server(upstream->waiting[i], "the run has ended");
    if (upstream->session)
        upstream->session->type->free(upstream->session);
    if (upstream->address)
        route_closed(upstream->proxy, &upstream->route, upstream->address, stream->sent, stream->received);

    dial_free(upstream->dial);
    timer_cancel(&upstream->timer);
    stream_close(stream, stream->transport.output_end != END_BROKEN);
    free(upstream->waiting);
    free(upstream->cut_reason);
    free(upstream->address);
    free(upstream);
}

/* There are fewer transactions than places in the pool, so some connection is idle. */
static void evict_one(Proxy *proxy) {
    Upstream *upstream, *oldest = NULL;

    TAILQ_FOREACH(upstream, &proxy->upstreams, link)
    if (upstream->session && !upstream->evicted && upstream->session->type->is_idle(upstream->session) &&
        (!oldest || upstream->last_used < oldest->last_used))
        oldest = upstream;
    if (oldest) {
        oldest->evicted = true;
        proxy->n_upstreams--;
        task_wake(&oldest->stream.transport.task);
    }
}

static void dial(Transaction *transaction, bool wants_http2) {
    static const StreamOwner owner = {step, finish};
    Upstream *upstream = xcalloc(1, sizeof(*upstream));
    Proxy *proxy = transaction->proxy;

    if (proxy->n_upstreams++ >= UPSTREAMS_MAX)
        evict_one(proxy);
    stream_init(&upstream->stream, &owner);
    upstream->proxy = proxy;
    upstream->route = transaction->route;
    upstream->certificate = transaction->certificate;
    upstream->wants_http2 = wants_http2;
    upstream->http2_only = wants_http2 && !transaction->from_http2;
    upstream->dial = dial_new(proxy, &upstream->route, &upstream->stream.transport.task);
    TAILQ_INSERT_TAIL(&proxy->upstreams, upstream, link);
    assign(upstream, transaction);
}

static bool suits(const Upstream *upstream, const Transaction *transaction) {
    const Session *session = upstream->session;

    if (upstream->route.host != transaction->route.host || upstream->route.port != transaction->route.port ||
        upstream->certificate != transaction->certificate || upstream->evicted || upstream->cut_reason ||
        upstream->stream.need == NEED_CLOSING)
        return false;
    /* A burst of requests shares one connection, unless the server is known to take one at a time. */
    if (!session)
        return transaction->from_http2 && upstream->wants_http2 && !upstream->route.host->lacks_http2 &&
               upstream->n_waiting < STREAMS_ASSUMED;
    if (!session->type->has_room(session))
        return false;
    if (upstream->speaks_http2)
        return transaction->from_http2 || (upstream->http2_only && !transaction->request.upgrade);
    return !transaction->from_http2 || upstream->wants_http2;
}

void upstream_dispatch(Transaction *transaction) {
    Upstream *upstream;

    TAILQ_FOREACH(upstream, &transaction->proxy->upstreams, link)
    if (suits(upstream, transaction)) {
        assign(upstream, transaction);
        return;
    }
    dial(transaction, transaction->from_http2);
}

size_t upstreams_cut(Proxy *proxy, const Rule *rule) {
    Upstream *upstream;
    size_t count = 0;

    TAILQ_FOREACH(upstream, &proxy->upstreams, link)
    if (!upstream->cut_reason && route_is_denied_by(proxy, &upstream->route, upstream->address, rule)) {
        const Session *session = upstream->session;

        if (!route_is_denied_by(proxy, &upstream->route, NULL, rule) &&
            !(session && session->type->is_idle(session))) {
            route_cut(proxy, &upstream->route, upstream->address, rule);
            count++;
        }
        upstream->cut_reason = describe_cut(rule);
        task_wake(&upstream->stream.transport.task);
    }
    return count;
}

bool upstreams_are_sending(const Proxy *proxy) {
    const Upstream *upstream;

    TAILQ_FOREACH(upstream, &proxy->upstreams, link)
    if (upstream->n_waiting > 0 || !transport_is_drained(&upstream->stream.transport))
        return true;
    return false;
}

void upstreams_close(Proxy *proxy) {
    for (Upstream *upstream = TAILQ_FIRST(&proxy->upstreams), *next; upstream; upstream = next) {
        next = TAILQ_NEXT(upstream, link);
        finish(&upstream->stream);
    }
}
