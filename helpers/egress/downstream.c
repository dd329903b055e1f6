#include "downstream.h"

#include <sys/param.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "dns/stub.h"
#include "http/session.h"
#include "io/stream.h"
#include "tls/failure.h"

typedef struct Downstream {
    Stream stream;
    Proxy *proxy;
    Route route;
    Session *session;
    LIST_ENTRY(Downstream) link;
} Downstream;

static Session *choose_session(Downstream *downstream) {
    Transport *transport = &downstream->stream.transport;
    size_t size = MIN(transport->in.size, strlen(HTTP2_PREFACE));
    bool http2;

    if (downstream->stream.tls)
        http2 = tls_chose_http2(downstream->stream.tls);
    else {
        http2 = size == 0 || memcmp(transport->in.data, HTTP2_PREFACE, size) == 0;
        if (http2 && size < strlen(HTTP2_PREFACE))
            return NULL;
    }
    return (http2 ? h2_agent_new : h1_agent_new)(downstream->proxy, &downstream->route, transport);
}

static Need step(Stream *stream) {
    Downstream *downstream = (Downstream *)stream;

    if (!downstream->route.host)
        return stream->transport.output_failed ? NEED_CLOSING
                                               : stub_step(downstream->proxy, &stream->transport);
    if (stream->handshaking && stream->transport.input_end &&
        tls_fail_agent_handshake(stream->tls, stream->tls_error) < 0)
        route_refuse(downstream->proxy, &downstream->route, NULL, failure_message(), NULL);
    if (!stream->handshaking && !downstream->session)
        downstream->session = choose_session(downstream);
    if (downstream->session)
        return downstream->session->type->step(downstream->session);
    if (stream->transport.input_end)
        stream->transport.output_end = END_CLEAN;
    return stream->transport.input_end ? NEED_CLOSING : NEED_INPUT;
}

static void finish(Stream *stream) {
    Downstream *downstream = (Downstream *)stream;

    if (downstream->session)
        downstream->session->type->free(downstream->session);
    stream_close(stream, stream->end_sent);
    LIST_REMOVE(downstream, link);
    downstream->proxy->n_connections--;
    free(downstream);
}

void downstream_start(Proxy *proxy, const Route *route, int fd) {
    static const StreamOwner owner = {step, finish};
    Downstream *downstream = xcalloc(1, sizeof(*downstream));
    SSL *tls = NULL;

    stream_init(&downstream->stream, &owner);
    downstream->proxy = proxy;
    downstream->route = route ? *route : (Route){0};
    LIST_INSERT_HEAD(&proxy->downstreams, downstream, link);
    proxy->n_connections++;

    int r = route && route->scheme == SCHEME_HTTPS ? tls_for_agent(proxy->tls, route->host->name, &tls) : 0;
    if (r < 0)
        closep(&fd);
    if (r < 0 || stream_start(&downstream->stream, fd, tls) < 0) {
        route_refuse(proxy, &downstream->route, NULL, failure_message(), NULL);
        finish(&downstream->stream);
    }
}

void downstreams_wake_dns(const Proxy *proxy) {
    Downstream *downstream;

    LIST_FOREACH(downstream, &proxy->downstreams, link)
    if (!downstream->route.host)
        task_wake(&downstream->stream.transport.task);
}

bool downstreams_are_draining(const Proxy *proxy) {
    const Downstream *downstream;

    LIST_FOREACH(downstream, &proxy->downstreams, link)
    if (downstream->stream.source.hung_up && !downstream->stream.source.failed &&
        !downstream->stream.transport.input_end)
        return true;
    return false;
}

void downstreams_close(Proxy *proxy) {
    for (Downstream *downstream = LIST_FIRST(&proxy->downstreams), *next; downstream; downstream = next) {
        next = LIST_NEXT(downstream, link);
        finish(&downstream->stream);
    }
}
