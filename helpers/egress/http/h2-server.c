/* HTTP/2 with a server. */

#include <sys/param.h>

#include "base/text.h"
#include "http/h2.h"

static void on_head(H2 *h2, H2Stream *stream, bool last) {
    Exchange *exchange = stream->exchange;
    Head *head = &stream->head;

    if (h2_head_is_too_large(stream))
        exchange_fail(exchange, 502, "the server's reply is not passed on: " REASON_HEAD_SIZE, NULL);
    else if (!exchange->reply.status) {
        head->has_body = !last && head->status >= 200 && head->status != 204 && head->status != 304 &&
                         !streq(exchange->request.method, "HEAD");
        /* With no length and no body, HTTP/1.1 would read on. */
        if (last && head->length == LENGTH_UNKNOWN && !exchange->from_http2 && head->status != 304 &&
            !streq(exchange->request.method, "HEAD"))
            head->length = 0;
        exchange_reply(exchange, head);
        h2->used = true;
    } else if (!exchange->fetched.end && !exchange_is_cancelled(exchange)) {
        exchange->fetched.trailers = *head;
        *head = HEAD_EMPTY;
    }
}

static void on_data(H2Stream *stream, const uint8_t *data, size_t size) {
    Exchange *exchange = stream->exchange;

    if (exchange->reply.status && !exchange->fetched.end && !exchange_is_cancelled(exchange)) {
        buffer_append(&exchange->fetched.data, data, size);
        task_wake(exchange->agent);
    }
}

static void on_end(H2Stream *stream) {
    Exchange *exchange = stream->exchange;

    if (exchange->reply.status && !exchange_is_cancelled(exchange))
        exchange->fetched.end = END_CLEAN;
    task_wake(exchange->agent);
}

static void on_close(H2 *h2, H2Stream *stream, uint32_t error) {
    Exchange *exchange = stream->exchange;

    if (!exchange->reply.status && error == NGHTTP2_REFUSED_STREAM && (h2->used || stream->head_sent))
        exchange_retry(exchange, true, "the server would not take it");
    else if (!exchange->reply.status && h2->closing && h2->used)
        exchange_retry(exchange, false, "the server closed the connection without a reply");
    else {
        if (!h2->closing && !exchange_is_cancelled(exchange))
            exchange->reset = error;
        exchange_leave_server(exchange, "the server broke off without a reply");
    }
}

static void tend(H2 *h2, H2Stream *stream) {
    Exchange *exchange = stream->exchange;

    if (exchange_is_cancelled(exchange)) {
        if (stream->head_sent)
            h2_reset(h2, stream, NGHTTP2_CANCEL);
        else
            h2_remove_stream(h2, stream, NGHTTP2_CANCEL);
    } else if (stream->head_sent) {
        h2_acknowledge(h2, stream, exchange->fetched.data.size);
        h2_resume(h2, stream);
    } else if (!h2->session.wire->input_end) {
        exchange_sending(exchange);
        if (h2_send_head(h2, stream, &exchange->request) < 0)
            h2_remove_stream(h2, stream, NGHTTP2_REFUSED_STREAM);
    }
}

static Flow *outgoing(Exchange *exchange) {
    return exchange_is_cancelled(exchange) ? NULL : &exchange->up;
}

/* A server that retires a connection refuses the requests that were already on their way. */
static void taking(Exchange *exchange, size_t size) {
    exchange_taking(exchange, size, true);
}

static bool has_room(const Session *session) {
    const H2 *h2 = (const H2 *)session;
    uint32_t allowed =
        nghttp2_session_get_remote_settings(h2->engine, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);

    return !h2->closing && h2->n_streams < (h2->greeted ? MIN(allowed, STREAMS_MAX) : STREAMS_ASSUMED) &&
           nghttp2_session_check_request_allowed(h2->engine);
}

static bool is_idle(const Session *session) {
    return ((const H2 *)session)->n_streams == 0;
}

static void take(Session *session, Exchange *exchange) {
    h2_add_stream((H2 *)session)->exchange = exchange;
}

Session *h2_server_new(Proxy *proxy, const Route *route, Wire *wire) {
    static const SessionType type = {h2_step, h2_free, has_room, is_idle, take};
    static const H2Role role = {false, on_head, on_data, on_end, on_close, tend, outgoing, taking};

    return h2_new(&(Session){&type, wire, proxy, *route}, &role);
}
