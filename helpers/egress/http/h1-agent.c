/* HTTP/1.1 with the agent. Requests are taken one at a time: the next is not read until this one is answered.
 */

#include "base/alloc.h"
#include "base/fail.h"
#include "http/h1.h"
#include "http/session.h"

typedef struct H1Agent {
    Session session;
    H1Reader reader;
    Exchange *exchange;
    Framing framing;
    bool request_done, head_written, reply_done, upgraded;
    bool closing; /* no request follows this one */
} H1Agent;

static void begin(H1Agent *agent) {
    Session *session = &agent->session;
    Head head = HEAD_EMPTY;

    int r = h1_read_head(&agent->reader, &session->wire->in, &head);
    if (r == 0)
        return;

    Exchange *exchange = agent->exchange =
        exchange_new(session->proxy, &session->route, &session->wire->task);
    exchange->request = head;
    agent->head_written = agent->reply_done = false;
    agent->request_done = r < 0 || !head.has_body;
    agent->closing = r < 0 || !agent->reader.keep_alive;
    if (r < 0)
        exchange_refuse(exchange, r);
    else
        exchange_start(exchange);
}

static void read_request(H1Agent *agent) {
    Exchange *exchange = agent->exchange;
    Wire *wire = agent->session.wire;
    Buffer body = {0};
    int r;

    if (exchange->up.data.size >= QUEUE_FULL)
        return;
    if (agent->upgraded) {
        buffer_move(&body, &wire->in);
        r = wire->input_end != END_NONE;
    } else
        r = h1_read_body(&agent->reader, &wire->in, &body, &exchange->up.trailers);

    AUTO_FREE char *error = r < 0 ? xstrdup(failure_message()) : NULL;
    exchange_upload(exchange, &body);
    if (r > 0)
        exchange_upload_end(exchange);
    else if (r < 0)
        exchange_refuse(exchange, fail(r, "%s", error));
    else if (wire->input_end && !agent->reply_done)
        exchange_refuse(exchange, fail(EBADMSG, "the agent ended it in the middle of its body"));
    agent->request_done = r != 0 || wire->input_end;
    agent->closing |= agent->request_done && r <= 0;
}

static void write_head(H1Agent *agent) {
    const Exchange *exchange = agent->exchange;
    const Head *reply = &exchange->reply;
    bool old = agent->reader.old_version;
    bool open_ended = reply->has_body && reply->length == LENGTH_UNKNOWN && !reply->upgrade;
    bool has_trailers = reply->has_body && !reply->upgrade && head_get(reply, "Trailer");

    /* An end that the server leaves open to doubt is passed on as such, for the agent to judge. */
    agent->framing =
        (open_ended || has_trailers) && !old && !exchange->until_close ? FRAMING_CHUNKED : FRAMING_PLAIN;
    agent->closing |= reply->upgrade || (open_ended && agent->framing == FRAMING_PLAIN);
    /* After a refusal, there is no telling whether the rest of the body will come. */
    agent->closing |= !agent->request_done && reply->status >= 300;

    h1_write_head(&agent->session.wire->out, reply, agent->framing,
                  agent->closing ? "close"
                  : old          ? "keep-alive"
                                 : NULL);
    agent->head_written = true;
    if (reply->upgrade) {
        agent->upgraded = true;
        agent->request_done = false;
    }
}

static void write_reply(H1Agent *agent) {
    Exchange *exchange = agent->exchange;
    Wire *wire = agent->session.wire;
    Flow *flow = &exchange->down;

    if (wire_is_full(wire))
        return;
    for (size_t i = 0; i < exchange->n_interim && !agent->reader.old_version; i++)
        h1_write_head(&wire->out, &exchange->interim[i], FRAMING_PLAIN, NULL);
    exchange_drop_interim(exchange);
    if (!exchange->reply.status)
        return;
    if (!agent->head_written)
        write_head(agent);

    for (exchange_pull(exchange); flow->data.size > 0; exchange_pull(exchange)) {
        if (wire_is_full(wire))
            return;
        h1_write_body(&wire->out, &flow->data, agent->framing);
    }
    if (!flow->end)
        return;
    if (flow->end == END_CLEAN)
        h1_write_end(&wire->out, &flow->trailers, agent->framing);
    agent->reply_done = true;
    if (agent->closing || flow->end != END_CLEAN)
        wire->output_end = flow->end;
}

/* Whether it finished an exchange. */
static bool advance(H1Agent *agent) {
    Wire *wire = agent->session.wire;

    if (!agent->exchange && !wire->output_end && !wire_is_full(wire))
        begin(agent);
    Exchange *exchange = agent->exchange;
    if (!exchange)
        return false;

    bool was_upgraded = agent->upgraded;
    if (!agent->request_done)
        read_request(agent);
    if (!agent->reply_done)
        write_reply(agent);
    if (agent->upgraded && !was_upgraded)
        read_request(agent);
    if (wire->input_end && wire->in.size == 0 && agent->request_done && !exchange->agent_ended) {
        exchange->agent_ended = true;
        task_wake(exchange->server);
    }
    if (!agent->reply_done || !(agent->request_done || (wire->output_end && !exchange->server)))
        return false;

    if (agent->closing && !wire->output_end)
        wire->output_end = END_CLEAN;
    exchange_leave_agent(TAKE(agent->exchange));
    h1_expect_request(&agent->reader);
    return true;
}

static Need step(Session *session) {
    H1Agent *agent = (H1Agent *)session;
    Wire *wire = session->wire;

    if (wire->output_failed || wire->input_end == END_BROKEN)
        return NEED_CLOSING;
    while (advance(agent))
        continue;

    if (!agent->exchange && wire->input_end && !wire->output_end && !wire_is_full(wire))
        wire->output_end = END_CLEAN;
    if (wire->output_end && wire_is_drained(wire) &&
        (wire->output_end == END_BROKEN || (!agent->exchange && wire->input_end)))
        return NEED_CLOSING;
    /* To close with unread input would reset the connection, and could cost the agent the reply. */
    if (wire->output_end && !agent->exchange)
        buffer_clear(&wire->in);

    if (agent->exchange && !agent->request_done)
        return agent->exchange->up.data.size < QUEUE_FULL ? NEED_INPUT : NEED_WAKING;
    return wire->in.size < HEAD_SIZE_MAX ? NEED_INPUT : NEED_WAKING;
}

static void release(Session *session) {
    H1Agent *agent = (H1Agent *)session;

    if (agent->exchange)
        exchange_leave_agent(agent->exchange);
    free(agent);
}

Session *h1_agent_new(Proxy *proxy, const Route *route, Wire *wire) {
    static const SessionType type = {.step = step, .free = release};
    H1Agent *agent = xcalloc(1, sizeof(*agent));

    agent->session = (Session){&type, wire, proxy, *route};
    h1_expect_request(&agent->reader);
    return &agent->session;
}
