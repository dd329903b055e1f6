/* Adding a rule takes two steps, so that the change is in the journal before it has any effect:
 *
 *   1. The client sends a RuleProposal. The proxy checks it, and sends a RuleAnswer that is empty or has a
 * reason.
 *   2. The client writes the audit entry and sends an empty message. The proxy applies the rule, and sends a
 * RuleAnswer with the number of transfers that it cut.
 *
 * A reload takes the same two, with a PolicyProposal that is first answered by a RotationResult.
 *
 * So does answering a question: a QuestionQuery fetches it, and a QuestionAnswer follows the
 * entry.
 *
 * One client is served at a time, so neither the policy nor a question's answer can change between the steps.
 */

#include "control.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "ipc/messages.h"

#define CLIENT_TIMEOUT (40 * USEC_PER_SEC) /* it may wait 30 s for the journal */

void control_prepare(Control *control, Proxy *proxy, Policy *policy) {
    control->proxy = proxy;
    amendments_init(&control->amendments, proxy, policy);
}

static void drop_client(Control *control) {
    io_source_close(&control->client);
    timer_cancel(&control->timer);
    amendments_drop(&control->amendments);
    free(TAKE(control->question));
    control->applied = false;
}

static int answer(const Control *control, const RuleAnswer *value) {
    return message_send_untyped(control->client.fd, &rule_answer_schema, value, MSG_DONTWAIT);
}

static int send_reply(const Control *control, const QuestionReply *reply) {
    return codec_send(control->client.fd, &question_reply_schema, reply, MSG_DONTWAIT);
}

static int serve_query(Control *control, Message *message) {
    const Questions *questions = &control->proxy->questions;
    CLEANUP(question_query_clear) QuestionQuery query = {0};
    CLEANUP(question_reply_clear) QuestionReply reply = {0};

    int r = question_query_decode(message, &query);
    if (r < 0)
        return r;

    const Inquiry *inquiry = query.id ? questions_find(questions, query.id) : NULL;
    if (inquiry)
        reply.question_fd = question_to_memfd(&inquiry->question);
    if (!query.id)
        questions_list(questions, &reply.ids);
    string_replace(&control->question, TAKE(query.id));
    return send_reply(control, &reply);
}

static int serve_answer(const Control *control, Message *message) {
    CLEANUP(question_answer_clear) QuestionAnswer given = {0};

    int r = question_answer_decode(message, &given);
    if (r < 0)
        return r;
    Inquiry *inquiry = questions_find(&control->proxy->questions, control->question ?: "");
    if (!inquiry)
        return -ENOENT;
    inquiry_answer(inquiry, given.approved ? ANSWER_APPROVED : ANSWER_REJECTED, given.reason);
    return send_reply(control, &(QuestionReply){.held = inquiry->question.held});
}

static int serve_reload(Control *control, Message *message) {
    CLEANUP(policy_proposal_clear) PolicyProposal proposal = {0};

    int r = policy_proposal_decode(message, &proposal);
    if (r >= 0)
        r = amendments_propose_policy(&control->amendments, &proposal);
    AUTO_FREE char *failure = r < 0 ? xstrdup(failure_message()) : NULL;
    const RotationResult result = {r > 0, failure, json_array_size(control->amendments.live_allows) > 0};
    int sent = codec_send(control->client.fd, &rotation_result_schema, &result, MSG_DONTWAIT);
    return r < 0 ? r : sent;
}

/* Returns whether to keep the client. */
static bool serve_client(Control *control) {
    CLEANUP(message_clear) Message message = {0};
    CLEANUP(rule_proposal_clear) RuleProposal proposal = {0};

    if (control->applied) {
        answer(control, &(RuleAnswer){.cut = control->n_cut});
        return false;
    }
    int r = channel_receive(control->client.fd, &message, MSG_DONTWAIT);
    if (r <= 0)
        return r == -EAGAIN && control->timer.task;

    if (message_is(&message, &question_query_schema))
        return serve_query(control, &message) >= 0;
    if (message_is(&message, &question_answer_schema))
        return serve_answer(control, &message) >= 0;
    if (amendments_are_pending(&control->amendments)) {
        control->n_cut = amendments_apply(&control->amendments);
        control->applied = true;
        /* What was cut closes in this turn. */
        timer_set(&control->timer, loop_now() + 1, &control->task);
        return true;
    }
    if (message_is(&message, &policy_proposal_schema))
        return serve_reload(control, &message) >= 0;
    r = rule_proposal_decode(&message, &proposal);
    if (r >= 0)
        r = amendments_propose_rule(&control->amendments, &proposal);

    AUTO_FREE char *reason = r < 0 ? xstrdup(failure_message()) : NULL;
    return answer(control, &(RuleAnswer){reason, NUMBER_UNKNOWN}) >= 0 && r >= 0;
}

static void on_wake(Task *task) {
    Control *control = CONTAINER(task, Control, task);

    if (control->client.task && serve_client(control))
        return;
    drop_client(control);

    int fd = accept4(control->listener.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0 && io_source_start(&control->client, fd, task) >= 0)
        timer_set(&control->timer, loop_now() + CLIENT_TIMEOUT, task);
    else if (errno != EAGAIN)
        timer_set(&control->timer, loop_now() + 100 * USEC_PER_MSEC, task);
}

int control_start(Control *control, int fd) {
    control->task.run = on_wake;
    return io_source_start(&control->listener, fd, &control->task);
}

void control_stop(Control *control) {
    drop_client(control);
    amendments_deinit(&control->amendments);
    io_source_close(&control->listener);
    task_cancel(&control->task);
}
