#include "agent.h"

#include <openssl/err.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "dns/stub.h"
#include "http/session.h"
#include "io/stream.h"

typedef struct Agent {
    Stream stream;
    Proxy *proxy;
    Route route;
    Session *session;
    LIST_ENTRY(Agent) link;
} Agent;

static void explain_handshake(Agent *agent) {
    const Stream *stream = &agent->stream;
    const char *name = tls_wrong_name(stream->tls), *reason = ERR_reason_error_string(stream->tls_error);

    if (name)
        fail(EACCES, "its TLS hello names another server, %s", name);
    else if (ERR_GET_REASON(stream->tls_error) >= SSL_AD_REASON_OFFSET &&
             ERR_GET_LIB(stream->tls_error) == ERR_LIB_SSL)
        fail(EACCES,
             "the program does not trust the run's CA (%s); point it at $SSL_CERT_FILE, or use a tls:// rule",
             reason);
    else if (stream->tls_error)
        fail(EACCES, "the program's TLS handshake failed (%s)", reason ? reason : "no reason given");
    else
        return;
    route_refuse(agent->proxy, &agent->route, NULL, failure_message(), NULL);
}

static Session *choose_session(Agent *agent) {
    Wire *wire = &agent->stream.wire;
    size_t size = MIN(wire->in.size, strlen(HTTP2_PREFACE));
    bool http2;

    if (agent->stream.tls)
        http2 = tls_chose_http2(agent->stream.tls);
    else {
        http2 = size == 0 || memcmp(wire->in.data, HTTP2_PREFACE, size) == 0;
        if (http2 && size < strlen(HTTP2_PREFACE))
            return NULL;
    }
    return (http2 ? h2_agent_new : h1_agent_new)(agent->proxy, &agent->route, wire);
}

static Need step(Stream *stream) {
    Agent *agent = (Agent *)stream;

    if (!agent->route.host)
        return stream->wire.output_failed ? NEED_CLOSING : stub_step(agent->proxy, &stream->wire);
    if (stream->handshaking && stream->wire.input_end)
        explain_handshake(agent);
    if (!stream->handshaking && !agent->session)
        agent->session = choose_session(agent);
    if (agent->session)
        return agent->session->type->step(agent->session);
    if (stream->wire.input_end)
        stream->wire.output_end = END_CLEAN;
    return stream->wire.input_end ? NEED_CLOSING : NEED_INPUT;
}

static void finish(Stream *stream) {
    Agent *agent = (Agent *)stream;

    if (agent->session)
        agent->session->type->free(agent->session);
    stream_close(stream, stream->end_sent);
    LIST_REMOVE(agent, link);
    agent->proxy->n_connections--;
    free(agent);
}

void agent_start(Proxy *proxy, const Route *route, int fd) {
    static const StreamOwner owner = {step, finish};
    Agent *agent = xcalloc(1, sizeof(*agent));
    SSL *tls = NULL;

    stream_init(&agent->stream, &owner);
    agent->proxy = proxy;
    agent->route = route ? *route : (Route){0};
    LIST_INSERT_HEAD(&proxy->agents, agent, link);
    proxy->n_connections++;

    int r = route && route->scheme == SCHEME_HTTPS ? tls_for_agent(proxy->tls, route->host->name, &tls) : 0;
    if (r < 0)
        closep(&fd);
    if (r < 0 || stream_start(&agent->stream, fd, tls) < 0) {
        route_refuse(proxy, &agent->route, NULL, failure_message(), NULL);
        finish(&agent->stream);
    }
}

bool agents_have_parting_words(const Proxy *proxy) {
    const Agent *agent;

    LIST_FOREACH(agent, &proxy->agents, link)
    if (agent->stream.watch.hung_up && !agent->stream.watch.failed && !agent->stream.wire.input_end)
        return true;
    return false;
}

void agents_close(Proxy *proxy) {
    for (Agent *agent = LIST_FIRST(&proxy->agents), *next; agent; agent = next) {
        next = LIST_NEXT(agent, link);
        finish(&agent->stream);
    }
}
