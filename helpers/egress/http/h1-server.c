/* HTTP/1.1 with a server: one exchange at a time, and another only after a flawless one. */

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "http/h1.h"
#include "http/session.h"

typedef struct H1Server {
    Session session;
    H1Reader reader;
    Exchange *exchange;
    Framing framing;
    bool head_written, request_done, heard, upgraded;
    bool used;    /* an earlier exchange succeeded, so the server may have closed for idleness */
    bool closing; /* no request follows this one */
} H1Server;

static void write_head(H1Server *server) {
    Exchange *exchange = server->exchange;
    Head *request = &exchange->request;
    const char *method = request->method;
    bool takes_body = streq(method, "POST") || streq(method, "PUT") || streq(method, "PATCH");

    if (exchange->from_http2 && takes_body && !request->has_body)
        request->length = 0;
    server->framing =
        request->has_body && request->length == LENGTH_UNKNOWN ? FRAMING_CHUNKED : FRAMING_PLAIN;
    /* A server that expects no body may take it for the next request. */
    server->closing = request->has_body && !takes_body;
    exchange_sending(exchange);
    h1_write_head(&server->session.wire->out, request, server->framing, server->closing ? "close" : NULL);
    h1_expect_reply(&server->reader, method);
    server->head_written = true;
}

static void write_request(H1Server *server) {
    Exchange *exchange = server->exchange;
    Wire *wire = server->session.wire;
    Flow *flow = &exchange->up;

    if (!server->head_written)
        write_head(server);
    if (!server->request_done && !wire_is_full(wire)) {
        exchange_taking(exchange, flow->data.size, false);
        h1_write_body(&wire->out, &flow->data, server->framing);
        if (flow->end)
            h1_write_end(&wire->out, &flow->trailers, server->framing);
        server->request_done = flow->end;
    }
    /* It is for the server to say whether that means "finished" or "gone". */
    if (server->request_done && (exchange->agent_ended || server->upgraded)) {
        wire->output_end = END_CLEAN;
        server->closing = true;
    }
}

static int read_heads(H1Server *server) {
    Exchange *exchange = server->exchange;

    while (!exchange->reply.status && !exchange_is_cancelled(exchange)) {
        CLEANUP(head_clear) Head head = HEAD_EMPTY;

        int r = h1_read_head(&server->reader, &server->session.wire->in, &head);
        if (r <= 0)
            return r;
        exchange->until_close = server->reader.until_close;
        server->upgraded = head.status == 101;
        if (head.status < 200 && !server->upgraded)
            h1_expect_reply(&server->reader, exchange->request.method);
        else
            server->closing |= !server->reader.keep_alive || server->upgraded;
        exchange_reply(exchange, &head);
    }
    return 1;
}

static int read_reply(H1Server *server) {
    Exchange *exchange = server->exchange;
    Wire *wire = server->session.wire;
    Flow *flow = &exchange->fetched;

    server->heard |= wire->in.size > 0;
    int r = read_heads(server);
    if (r < 0)
        return fail_context(r, "the server's reply is not passed on");
    if (r > 0 && (flow->end || exchange_is_cancelled(exchange) || flow->data.size >= QUEUE_FULL))
        return 0;

    if (r > 0 && (wire->in.size > 0 || wire->input_end)) {
        task_wake(exchange->agent);
        if (server->upgraded)
            buffer_move(&flow->data, &wire->in);
        else if ((r = h1_read_body(&server->reader, &wire->in, &flow->data, &flow->trailers)) < 0)
            return r;
        else if (r > 0)
            flow->end = END_CLEAN;
        if (server->upgraded || server->reader.until_close)
            flow->end = wire->input_end;
    }
    return !flow->end && wire->input_end ? fail(EPIPE, "the server closed the connection without a reply")
                                         : 0;
}

static bool is_finished(const H1Server *server) {
    const Exchange *exchange = server->exchange;
    const Wire *wire = server->session.wire;

    if (exchange->fetched.end == END_BROKEN || (exchange->fetched.end && wire->output_failed))
        return true;
    if (server->upgraded)
        return exchange->fetched.end && server->request_done && wire_is_drained(wire);
    /* A server that accepts a request early may still want all of it. */
    return exchange->fetched.end &&
           (server->request_done || exchange->reply.status >= 300 || wire->input_end);
}

static Need step(Session *session) {
    H1Server *server = (H1Server *)session;
    Exchange *exchange = server->exchange;
    Wire *wire = session->wire;

    /* Whatever a server says unasked would be taken for the next reply. */
    if (!server->head_written && (wire->in.size > 0 || wire->input_end || wire->output_failed))
        return NEED_CLOSING;
    if (!exchange)
        return server->closing ? wire_is_drained(wire) ? NEED_CLOSING : NEED_WAKING : NEED_INPUT;

    if (!exchange_is_cancelled(exchange))
        write_request(server);
    if (!exchange_is_cancelled(exchange) && read_reply(server) < 0) {
        if (server->heard || !server->used)
            exchange_leave_server(TAKE(server->exchange), failure_message());
        return NEED_CLOSING;
    }
    if (exchange_is_cancelled(exchange)) {
        wire->output_end = END_BROKEN;
        return NEED_CLOSING;
    }
    /* The answer to an upgrade decides whether the request has ended. */
    if (exchange->request.upgrade)
        write_request(server);
    if (!is_finished(server))
        return exchange->fetched.end || exchange->fetched.data.size >= QUEUE_FULL ? NEED_WAKING : NEED_INPUT;

    /* A server that refuses a request may not have read its body, and would take that for the next request.
     */
    server->closing |= !server->request_done || wire->in.size > 0 || wire->input_end ||
                       (exchange->request.has_body && exchange->reply.status >= 300);
    exchange_leave_server(TAKE(server->exchange), NULL);
    server->used = true;
    server->head_written = server->heard = false;
    if (!server->closing)
        return NEED_INPUT;
    if (!server->request_done)
        return NEED_CLOSING;
    wire->output_end = END_CLEAN;
    return wire_is_drained(wire) ? NEED_CLOSING : NEED_WAKING;
}

static bool has_room(const Session *session) {
    const H1Server *server = (const H1Server *)session;
    return !server->exchange && !server->closing && wire_is_drained(session->wire);
}

static bool is_idle(const Session *session) {
    return !((const H1Server *)session)->exchange;
}

static void take(Session *session, Exchange *exchange) {
    H1Server *server = (H1Server *)session;

    server->exchange = exchange;
    server->request_done = false;
}

static void release(Session *session) {
    static const char reason[] = "the server closed the connection without a reply";
    H1Server *server = (H1Server *)session;

    if (server->exchange && server->used && !server->heard)
        exchange_retry(server->exchange, !server->head_written, reason);
    else if (server->exchange)
        exchange_leave_server(server->exchange, reason);
    free(server);
}

Session *h1_server_new(Proxy *proxy, const Route *route, Wire *wire) {
    static const SessionType type = {step, release, has_room, is_idle, take};
    H1Server *server = xcalloc(1, sizeof(*server));

    server->session = (Session){&type, wire, proxy, *route};
    return &server->session;
}
