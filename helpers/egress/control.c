/* Adding a rule takes two steps, so that the change is in the journal before it has any effect:
 *
 *   1. The client sends a RuleProposal. The proxy checks it, and sends a RuleAnswer that is empty or has a
 * reason.
 *   2. The client writes the audit entry and sends an empty message. The proxy applies the rule, and sends a
 * RuleAnswer with the number of transfers that it cut.
 *
 * Answering a question takes the same two: a QuestionQuery fetches it, and a QuestionAnswer follows the
 * entry.
 *
 * One client is served at a time, so neither the policy nor a question's answer can change between the steps.
 */

#include "control.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "ipc/messages.h"
#include "protocols.h"

#define CLIENT_TIMEOUT (40 * USEC_PER_SEC) /* it may wait 30 s for the journal */

static void reserve(RuleList *list) {
    list->items = must(reallocarray(list->items, POLICY_RULES_MAX, sizeof(Rule)));
}

void control_prepare(Control *control, Policy *policy) {
    control->policy = policy;
    reserve(&policy->network.allow);
    reserve(&policy->network.deny);
    for (size_t i = 0; i < policy->credentials.count; i++)
        reserve(&policy->credentials.items[i].allow);
}

static const json_t *last_setting(const Policy *policy) {
    return json_array_get(policy->settings, json_array_size(policy->settings) - 1);
}

static RuleList *list_for(Policy *policy, const json_t *setting) {
    const char *name = json_get_string(setting, "name");

    if (name)
        return &policy->credentials.items[policy_find_credential(policy, name) - policy->credentials.items]
                    .allow;
    return streq(json_get_string(setting, "key"), "Deny") ? &policy->network.deny : &policy->network.allow;
}

static Rule *proposed_rule(Policy *trial) {
    RuleList *list = list_for(trial, last_setting(trial));
    return &list->items[list->count - 1];
}

/* Else an operator could have a token sent to a server of its own. */
static int check_destination(const Credential *credential, const Rule *rule) {
    for (const Rule *old = credential->allow.items; old < credential->allow.items + credential->allow.count;
         old++)
        if (old->port == rule->port && (rule->wildcard ? old->wildcard && streq(old->host, rule->host)
                                                       : rule_matches_host(old, rule->host)))
            return 0;
    return fail(EPERM, "credential '%s' has no rule for that host and port, and a live change adds none",
                credential->name);
}

static int check_effect(const Policy *policy, const Rule *rule) {
    const char *method = rule->methods.count == 1 ? rule->methods.items[0] : "ANY";
    Target target = {rule->scheme, rule->host, rule->port, scheme_is_tunnel(rule->scheme) ? NULL : method,
                     .path = rule->path ?: "/"};
    const Rule *denial =
        rule->deny || rule->wildcard ? NULL : rule_list_match(&policy->network.deny, &target);

    if (!denial || denial->conditions.count > 0)
        return 0;
    return fail(EPERM, "Deny=%s (%s) would still win", denial->text, denial->origin);
}

/* The whole policy is read again with the new line, so a change meets every check that a file does. */
static int propose(Control *control, const RuleProposal *proposal) {
    const char *name = proposal->credential;
    const Credential *credential = name ? policy_find_credential(control->policy, name) : NULL;
    AUTO_JSON json_t *exported = policy_export(control->policy, NULL);
    CLEANUP(policy_freep) Policy *trial = NULL;

    if (!streq(proposal->key, "Allow") && !streq(proposal->key, "Deny"))
        return fail(EINVAL, "only Allow= and Deny= can be added to a live run");
    if (name && !credential)
        return fail(ENOENT, "the run has no [Credential %s]", name);
    json_array_append_new(
        json_object_get(exported, "settings"),
        must(json_pack("{ss, ss*, ss, ss, ss}", "section", name ? "Credential" : "Network", "name", name,
                       "key", proposal->key, "value", proposal->value, "origin", proposal->origin)));
    int r = policy_import(exported, &trial);
    if (r < 0)
        return r;
    if (trial->tenant_needed_by)
        return fail(EINVAL, "the run has no tenant for ${TENANT}");

    const Rule *rule = proposed_rule(trial);
    if ((credential && (r = check_destination(credential, rule)) < 0) || (r = check_effect(trial, rule)) < 0)
        return r;
    control->trial = TAKE(trial);
    return 0;
}

/* Returns how many transfers it cut. */
static size_t apply(Control *control) {
    CLEANUP(policy_freep) Policy *trial = TAKE(control->trial);
    Policy *policy = control->policy;
    Proxy *proxy = control->proxy;
    RuleList *list = list_for(policy, last_setting(trial));
    Rule *rule = &list->items[list->count++], *proposed = proposed_rule(trial);

    *rule = *proposed;
    *proposed = (Rule){0};
    rule_list_index(list);
    path_secrets_add(&policy->network.secrets, rule); /* the trial has shown that it fits */
    policy->n_rules++;
    policy->n_conditions += rule->conditions.count;
    json_array_append_new(policy->settings, json_deep_copy(last_setting(trial)));
    return rule->deny ? protocols_cut(proxy, rule) : 0;
}

static void drop_client(Control *control) {
    io_source_close(&control->client);
    timer_cancel(&control->timer);
    policy_free(TAKE(control->trial));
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
    if (control->trial) {
        control->n_cut = apply(control);
        control->applied = true;
        /* What was cut closes in this turn. */
        timer_set(&control->timer, loop_now() + 1, &control->task);
        return true;
    }
    r = rule_proposal_decode(&message, &proposal);
    if (r >= 0)
        r = propose(control, &proposal);

    AUTO_FREE char *reason = r < 0 ? xstrdup(failure_message()) : NULL;
    return answer(control, &(RuleAnswer){reason, NUMBER_UNKNOWN}) >= 0 && control->trial;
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

int control_start(Control *control, Proxy *proxy, int fd) {
    control->task.run = on_wake;
    control->proxy = proxy;
    return io_source_start(&control->listener, fd, &control->task);
}

void control_stop(Control *control) {
    drop_client(control);
    io_source_close(&control->listener);
    task_cancel(&control->task);
}
