/* The path of a request, in either version of HTTP:
 *
 *   1. transaction_start() normalises the head.
 *   2. admission.c decides on it, puts its tokens in, and has a server found.
 *   3. The request's body flows through `up`. The reply's arrives in `fetched`, is scrubbed into `down`, and
 *      passes reading.c there.
 *
 * A refusal at any step is audited and answered by the proxy, or breaks off a reply that has begun. A request
 * with a token or an approval is audited before it is sent. */

#include "http/transaction.h"

#include <sys/param.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "message/message.h"
#include "message/refusal.h"

#define RETRIES_MAX 3
#define REPLAY_SIZE_MAX (64 * KIB)
#define FILTER_STEP (16 * KIB)

static void flow_clear(Flow *flow) {
    buffer_clear(&flow->data);
    head_clear(&flow->trailers);
    flow->end = END_NONE;
}

Transaction *transaction_new(Proxy *proxy, const Route *route, Task *agent) {
    Transaction *transaction = must(malloc(sizeof(*transaction)));

    *transaction = (Transaction){
        .proxy = proxy,
        .route = *route,
        .agent = agent,
        .request = HEAD_EMPTY,
        .reply = HEAD_EMPTY,
        .target = route_target(route),
        .replayable = true,
    };
    proxy->n_transactions++;
    LIST_INSERT_HEAD(&proxy->transactions, transaction, link);
    return transaction;
}

void transaction_drop_interim(Transaction *transaction) {
    for (size_t i = 0; i < transaction->n_interim; i++)
        head_clear(&transaction->interim[i]);
    free(TAKE(transaction->interim));
    transaction->n_interim = 0;
}

AuditRecord transaction_record(const Transaction *transaction, AuditEvent event) {
    const Admission *admission = &transaction->admission;

    return (AuditRecord){
        event,
        transaction->target,
        .credential = admission->placeholders.name,
        .rule = admission->rule,
        .query = admission->query_names,
        .recorded = admission->recorded,
        .mcp_method = admission->mcp ? admission->mcp->method : NULL,
        .mcp_tool = admission->mcp ? admission->mcp->tool : NULL,
        .question = admission->question,
    };
}

static bool is_audited_first(const Transaction *transaction) {
    return transaction->admission.placeholders.count > 0 || transaction->admission.question;
}

/* The outcome of a request that was audited before it was sent is an entry of its own. */
static void audit_outcome(Transaction *transaction, unsigned status, const char *reason) {
    if (!transaction->sent || transaction->audited)
        return;
    AuditRecord record =
        transaction_record(transaction, is_audited_first(transaction) ? AUDIT_REPLY : AUDIT_REQUEST);
    record.status = status;
    record.reason = reason;
    audit_queue_add(transaction->proxy->audit_queue, &record);
    transaction->audited = true;
}

static void release(Transaction *transaction) {
    if (transaction->agent || transaction->server)
        return;

    audit_outcome(transaction, 0, "the agent did not wait for the reply");
    transaction->proxy->n_transactions--;
    LIST_REMOVE(transaction, link);
    reading_clear(transaction);
    admission_clear(transaction);
    transaction_drop_interim(transaction);
    head_clear(&transaction->request);
    head_clear(&transaction->reply);
    flow_clear(&transaction->up);
    flow_clear(&transaction->fetched);
    flow_clear(&transaction->down);
    buffer_clear(&transaction->replay);
    reply_filter_free(transaction->filter);
    free(transaction);
}

/* Cuts the server off, and tells the agent in place of the reply or by breaking it. */
static void cancel(Transaction *transaction, unsigned status, const char *reason, const char *suggestion) {
    const Admission *admission = &transaction->admission;
    const RefusalForm form = {
        .call_id = admission->mcp && admission->mcp->method ? admission->mcp->id : NULL,
        .may_be_json = admission->body_max > 0 || admission->question || admission->debit.charge.count > 0,
    };

    transaction->cancelled = true;
    admission_stop(transaction);
    buffer_clear(&transaction->up.data);
    flow_clear(&transaction->fetched);
    task_wake(transaction->agent);
    task_wake(transaction->server);

    if (transaction->down.end)
        return;
    if (transaction->reply.status)
        transaction->down.end = END_BROKEN;
    else {
        transaction->until_close = false;
        transaction->down.end = END_CLEAN;
        refusal_write(&transaction->request, &form, status, reason, suggestion, &transaction->reply,
                      &transaction->down.data);
    }
}

void transaction_deny(Transaction *transaction, unsigned status, const char *reason, const char *suggestion) {
    AUTO_FREE char *copy = xstrdup(reason); /* it may be failure_message() */

    if (transaction->cancelled)
        return;
    audit_outcome(transaction, 0, "the proxy cut it short");
    admission_describe(transaction);

    AuditRecord record = transaction_record(transaction, AUDIT_REQUEST_DENY);
    record.status = status;
    record.reason = copy;
    record.suggestion = suggestion;
    audit_queue_add(transaction->proxy->audit_queue, &record);
    cancel(transaction, status, copy, suggestion);
}

size_t transactions_cut(Proxy *proxy, const Rule *rule) {
    AUTO_FREE char *reason = describe_cut(rule);
    Transaction *transaction;
    size_t count = 0;

    /* One without a path has yet to be judged, or was refused. */
    LIST_FOREACH(transaction, &proxy->transactions, link)
    if (!transaction->cancelled && transaction->target.path && admission_is_revoked_by(transaction, rule)) {
        audit_outcome(transaction, 0, "the proxy cut it short");
        transaction->admission.rule = rule;
        transaction_deny(transaction, 403, reason, NULL);
        count++;
    }
    return count;
}

void transaction_refuse(Transaction *transaction, int error) {
    transaction_deny(transaction, refusal_status(error), failure_message(), NULL);
}

void transaction_fail(Transaction *transaction, unsigned status, const char *reason, const char *suggestion) {
    if (transaction_is_cancelled(transaction))
        return;
    if (!transaction->sent) {
        transaction_deny(transaction, status, reason, suggestion);
        return;
    }
    AUTO_FREE char *copy = xstrdup(reason);
    audit_outcome(transaction, 0, copy);
    cancel(transaction, status, copy, suggestion);
}

void transaction_start(Transaction *transaction) {
    Proxy *proxy = transaction->proxy;
    Head *request = &transaction->request;

    transaction->up.end = request->has_body ? END_NONE : END_CLEAN;
    int r = request_settle(request, &transaction->target);
    if (r >= 0 && proxy->n_transactions > TRANSACTIONS_MAX)
        r = fail(EBUSY, "more than %d requests are under way", TRANSACTIONS_MAX);
    if (r < 0) {
        transaction_refuse(transaction, r);
        return;
    }
    /* What follows a request for a WebSocket is its body, once the server has agreed. */
    if (request->upgrade)
        transaction->up.end = END_NONE;
    admission_start(transaction);
}

void transaction_upload(Transaction *transaction, Buffer *data) {
    if (data->size > 0 && !transaction->cancelled && !transaction->server_done) {
        transaction->upload_size += data->size;
        if (!transaction->request.upgrade && transaction->upload_size > transaction->request.length)
            transaction_refuse(transaction, fail(EBADMSG, "its body is longer than its Content-Length"));
        else if (transaction->admission.stage == STAGE_GATHERING)
            admission_gather(transaction, data);
        else if (admission_watch(transaction, data) < 0)
            transaction_refuse(transaction, -EACCES);
        else if (proxy_charge(transaction->proxy, data->size) < 0)
            transaction_refuse(transaction, -EDQUOT);
        else
            buffer_move(&transaction->up.data, data);
        task_wake(transaction->server);
    }
    buffer_clear(data);
}

static int check_upload_end(const Transaction *transaction) {
    const Head *trailers = &transaction->up.trailers;
    uint64_t length = transaction->request.length;

    if (length != LENGTH_UNKNOWN && transaction->upload_size < length)
        return fail(EBADMSG, "its body is shorter than its Content-Length");
    /* A server that merges them into the head might find a key there. */
    if (trailers->n_fields > 0 &&
        (transaction->admission.placeholders.count > 0 || transaction->admission.placeholders.host.count > 0))
        return fail(EACCES, "a request to a credential's host cannot have trailers");
    if (trailers->n_fields > 0 && admission_reads_head(transaction))
        return fail(EACCES, "a request that is judged by what it says cannot have trailers");

    int r = request_check_trailers(trailers);
    return r < 0 ? r : proxy_charge(transaction->proxy, head_size(trailers));
}

void transaction_upload_end(Transaction *transaction) {
    int r = transaction->cancelled || transaction->server_done ? 0 : check_upload_end(transaction);

    if (r < 0)
        transaction_refuse(transaction, r);
    transaction->up.end = END_CLEAN;
    task_wake(transaction->server);
    if (transaction->admission.stage == STAGE_GATHERING)
        admission_gathered(transaction);
}

void transaction_agent_shut(Transaction *transaction) {
    /* A client that gives up looks just like this. */
    if (transaction->admission.stage == STAGE_HELD)
        transaction_deny(transaction, 403, REASON_GAVE_UP, NULL);
}

/* What a filter has put out. While that is just the start of its input, it is only counted. */
typedef struct Filtered {
    Buffer *input, *output;
    size_t same;
} Filtered;

static void on_filtered(void *userdata, const uint8_t *data, size_t size) {
    Filtered *filtered = userdata;
    const Buffer *input = filtered->input;

    if (filtered->output->size == 0 && size > 0 && size <= input->size - filtered->same &&
        (data == input->data + filtered->same || memcmp(data, input->data + filtered->same, size) == 0)) {
        filtered->same += size;
        return;
    }
    buffer_append(filtered->output, input->data, filtered->same);
    buffer_append(filtered->output, data, size);
    filtered->same = 0;
}

/* The filter runs only as fast as the agent reads, since it may inflate. */
static int filter_body(Transaction *transaction, ReplyFilter *filter) {
    Flow *from = &transaction->fetched, *to = &transaction->down;
    Filtered filtered = {&from->data, &to->data};
    size_t done = 0;
    int r = 0;

    for (size_t size; r >= 0 && done < from->data.size && to->data.size < QUEUE_FULL; done += size) {
        size = MIN(from->data.size - done, FILTER_STEP);
        r = reply_filter_body(filter, from->data.data + done, size, on_filtered, &filtered);
    }
    if (filtered.same > 0 && done == from->data.size) {
        from->data.size = filtered.same;
        buffer_move(&to->data, &from->data);
    } else {
        buffer_append(&to->data, from->data.data, filtered.same);
        buffer_consume(&from->data, done);
    }
    filtered.same = 0;

    if (r < 0 || from->data.size > 0 || !from->end || from->end == END_BROKEN)
        return r;
    if (transaction->reply.has_body && (r = reply_filter_end(filter, on_filtered, &filtered)) < 0)
        return r;
    return from->trailers.n_fields > 0 ? reply_filter_head(filter, &from->trailers) : 0;
}

static void pull_once(Transaction *transaction) {
    Flow *from = &transaction->fetched, *to = &transaction->down;

    if (!from->end)
        task_wake(transaction->server);
    if (from->data.size == 0 || from->trailers.n_fields > 0)
        reply_settle(&from->trailers);

    if (!transaction->filter)
        buffer_move(&to->data, &from->data);
    else if (filter_body(transaction, transaction->filter) < 0) {
        transaction_deny(transaction, 502, failure_message(), NULL);
        return;
    }
    if (from->data.size == 0 && from->end) {
        /* Those of a reply that broke off have not been filtered. */
        if (from->end == END_BROKEN)
            head_clear(&from->trailers);
        to->end = from->end;
        to->trailers = from->trailers;
        from->trailers = HEAD_EMPTY;
    }
    reading_body(transaction);
}

void transaction_pull(Transaction *transaction) {
    const Flow *from = &transaction->fetched, *to = &transaction->down;

    while (!to->end && to->data.size == 0 && (from->data.size > 0 || from->end))
        pull_once(transaction);
}

void transaction_leave_agent(Transaction *transaction) {
    transaction_agent_shut(transaction);
    /* Its host may have been looked up already, and below a wildcard the name is the agent's to choose. */
    if (!transaction->sent)
        transaction_deny(transaction, 502, "the agent did not wait for a connection", NULL);
    transaction->agent = NULL;
    if (!transaction->up.end || !transaction->fetched.end)
        transaction->cancelled = true;
    if (transaction->cancelled)
        task_wake(transaction->server);
    release(transaction);
}

bool transaction_is_cancelled(const Transaction *transaction) {
    return transaction->cancelled;
}

void transaction_sending(Transaction *transaction) {
    if (!transaction->sent && is_audited_first(transaction)) {
        AuditRecord record = transaction_record(transaction, AUDIT_REQUEST);
        record.urgent = true;
        audit_queue_add(transaction->proxy->audit_queue, &record);
    }
    transaction->sent = true;
}

void transaction_taking(Transaction *transaction, size_t size, bool keep) {
    if (size == 0)
        return;
    transaction->replayable &= keep && transaction->replay.size + size <= REPLAY_SIZE_MAX;
    if (transaction->replayable)
        buffer_append(&transaction->replay, transaction->up.data.data, size);
    else
        buffer_clear(&transaction->replay);
    if (!transaction->up.end)
        task_wake(transaction->agent);
}

static int check_reply(Transaction *transaction, Head *reply) {
    reply_settle(reply);
    if (reply->status < 100 || reply->status > 999)
        return fail(EPROTO, "the server's reply has no valid status");
    if (reply->status == 101 && !(reply->upgrade && transaction->request.upgrade))
        return fail(EPROTO, "the server switched to a protocol that was not asked for");
    reply->has_body |= reply->status == 101;
    return transaction->filter ? reply_filter_head(transaction->filter, reply) : 0;
}

void transaction_reply(Transaction *transaction, Head *reply) {
    bool interim = reply->status < 200 && reply->status != 101;

    if (!transaction->cancelled && check_reply(transaction, reply) < 0)
        transaction_fail(transaction, 502, failure_message(), NULL);
    if (transaction->cancelled || (interim && transaction->n_interim == INTERIM_MAX)) {
        head_clear(reply);
        return;
    }

    if (interim)
        *ARRAY_APPEND(transaction->interim, transaction->n_interim) = *reply;
    else {
        transaction->reply = *reply;
        transaction->replayable = false;
        buffer_clear(&transaction->replay);
        audit_outcome(transaction, reply->status, NULL);
        admission_answered(transaction);
        reading_head(transaction);
        if (transaction->request.upgrade && !reply->upgrade)
            transaction->up.end = END_CLEAN;
        if (!reply->has_body)
            transaction->fetched.end = END_CLEAN;
    }
    *reply = HEAD_EMPTY;
    task_wake(transaction->agent);
}

void transaction_leave_server(Transaction *transaction, const char *reason) {
    if (!transaction->reply.status)
        transaction_fail(transaction, 502, reason, NULL);
    else if (!transaction->fetched.end)
        transaction->fetched.end = END_BROKEN;

    transaction->server = NULL;
    transaction->server_done = true;
    buffer_clear(&transaction->up.data);
    task_wake(transaction->agent);
    release(transaction);
}

void transaction_retry(Transaction *transaction, bool untouched, const char *reason) {
    const char *method = transaction->request.method;
    /* An approval or a charge is for one sending. */
    bool once = transaction->admission.question || transaction->admission.debit.charge.count > 0;
    bool harmless = !once && !transaction->target.override && !transaction->request.has_body &&
                    (streq(method, "GET") || streq(method, "HEAD") || streq(method, "OPTIONS"));

    if (transaction->cancelled || !transaction->replayable || !(untouched || harmless) ||
        (transaction->sent && transaction->retries++ == RETRIES_MAX)) {
        transaction_leave_server(transaction, reason);
        return;
    }
    buffer_move(&transaction->replay, &transaction->up.data);
    buffer_move(&transaction->up.data, &transaction->replay);
    transaction->server = NULL;
    transaction->proxy->dispatch(transaction);
}
