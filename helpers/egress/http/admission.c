/* A request goes through these steps in order, and any of them can refuse it:
 *
 *   decide  The rules judge it. If they, a signature or a question need its body, that is gathered, and the
 *           request is decided again.
 *   hold    Under Ask=, it waits for a person's answer.
 *   charge  UploadMax= and its budgets are charged. So a request that is refused or rejected costs no budget.
 *   inject  Its tokens go in. Until here it is as the agent sent it, so no rule or approver sees one.
 *   send    A server is found for it.
 *
 * A request that needs no body, no answer and no supervisor passes them all in one call. */

#include <sys/param.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "credentials/decision.h"
#include "credentials/form-keys.h"
#include "http/transaction.h"
#include "message/message.h"

static void refuse_credentials(Transaction *transaction, int error) {
    transaction_refuse(transaction, error == -EBUSY ? error : -EACCES);
}

static int check_credentials(Transaction *transaction) {
    Admission *admission = &transaction->admission;

    return credentials_check(transaction->proxy->credentials, &admission->placeholders, &transaction->request,
                             admission->content.body);
}

static char *join_query_names(const Content *content) {
    CLEANUP(strv_clear) Strv names = {0};

    content_query_names(content, &names);
    return strv_join(&names, " ");
}

/* Each of the `n_fields` gets an equal share of the entry, so that none can push another out. */
static void record_field(Buffer *lines, Content *content, const FieldName *field, size_t n_fields) {
    const size_t overhead = strlen(field->text) + 2, end = lines->size + RECORDED_SIZE_MAX / n_fields;
    CLEANUP(strv_clear) Strv values = {0};
    size_t count = 0;

    /* This fails only for a request that is refused. */
    int r = content_values(content, field, &values);
    for (; count < values.count && count + 1 < RECORDED_MAX / n_fields; count++) {
        AUTO_FREE char *escaped = text_escape(values.items[count]);

        if (lines->size + strlen(escaped) + 2 * overhead > end)
            break;
        buffer_append_text(lines, field->text, "=", escaped, "\n", NULL);
    }
    if (r == CONTENT_UNREAD || count < values.count)
        buffer_append_text(lines, field->text, "?\n", NULL);
}

static char *record_values(Content *content, const FieldNameList *fields) {
    CLEANUP(buffer_clear) Buffer lines = {0};

    for (size_t i = 0; i < fields->count; i++)
        record_field(&lines, content, &fields->items[i], fields->count);
    return lines.size > 0 ? xstrndup((const char *)lines.data, lines.size) : NULL;
}

void admission_describe(Transaction *transaction) {
    const FieldNameList *record = &transaction->proxy->policy->network.record;
    Admission *admission = &transaction->admission;
    Content *content = transaction->target.content;

    if (!content || admission->described)
        return;
    admission->described = true;
    if (content->query)
        admission->query_names = join_query_names(content);
    if (record->count > 0)
        admission->recorded = record_values(content, record);
}

static void inject_and_send(Transaction *transaction) {
    Admission *admission = &transaction->admission;
    Proxy *proxy = transaction->proxy;
    Head *request = &transaction->request;
    const Content *content = &admission->content;

    admission_describe(transaction);
    admission->stage = STAGE_OVER;
    transaction->target.content = NULL;
    if (admission->continued)
        head_remove(request, "Expect");
    reading_start(transaction);
    /* Both may have moved the fields. */
    if ((admission->continued || transaction->reading.active) &&
        credentials_inspect(proxy->credentials, &transaction->target, request, &admission->placeholders) <
            0) {
        transaction_refuse(transaction, -EACCES);
        return;
    }

    if (admission->certified) {
        credentials_include(proxy->credentials, &admission->placeholders, admission->certified);
        transaction->certificate = credentials_certificate(proxy->credentials, admission->certified);
    }
    transaction->filter = credentials_inject(proxy->credentials, &admission->placeholders, request,
                                             (const uint8_t *)content->body, content->size);
    if (content->body) {
        request->length = content->size;
        buffer_move(&transaction->up.data, &admission->body);
    }
    proxy->dispatch(transaction);
}

static void on_charged(Transaction *transaction) {
    const Debit *debit = &transaction->admission.debit;

    if (debit->error)
        transaction_refuse(transaction, fail(debit->error, "%s", debit->reason));
    else
        inject_and_send(transaction);
}

static int add_charge(Transaction *transaction, size_t index, Verdict verdict) {
    const Budget *budget = &transaction->proxy->policy->budgets.items[index];
    Admission *admission = &transaction->admission;
    Decimal amount = 0;

    if (transaction->request.upgrade)
        return fail(EACCES, "budget '%s' cannot count what passes in a WebSocket", budget->name);
    if (budget->sum.text && content_sum(&admission->content, &budget->sum, &amount) < 0)
        return fail_context(-EACCES, "budget '%s'", budget->name);
    if (verdict == VERDICT_ASK && budget->has_sum_max && amount > budget->sum_max)
        return fail(EACCES, "it is more than all of budget '%s' (SumMax=%s), so no approval could help",
                    budget->name, decimal_format(budget->sum_max).text);
    charge_add(&admission->debit.charge, index, amount);
    return 0;
}

/* What it will cost. This is known before anyone is asked. */
static int price(Transaction *transaction, Verdict verdict) {
    const BudgetList *budgets = &transaction->proxy->policy->budgets;
    int r = 0;

    for (size_t i = 0; r >= 0 && i < budgets->count; i++)
        if (budget_matches(&budgets->items[i], &transaction->target))
            r = add_charge(transaction, i, verdict);
    return r;
}

static int charge_upload(Transaction *transaction) {
    Proxy *proxy = transaction->proxy;
    uint64_t length = transaction->request.length, left = proxy->upload_left;

    if (left == UNLIMITED)
        return 0;

    /* A body that is known not to fit is refused before any of it leaves. */
    uint64_t now = head_size(&transaction->request) + transaction->admission.body.size;
    uint64_t later = length == LENGTH_UNKNOWN ? 0 : length - transaction->upload_size;
    return proxy_charge(proxy, later > left - MIN(left, now) ? UNLIMITED : now);
}

static void charge(Transaction *transaction) {
    Admission *admission = &transaction->admission;

    if (charge_upload(transaction) < 0) {
        transaction_refuse(transaction, -EDQUOT);
        return;
    }
    admission->stage = STAGE_CHARGING;
    admission->debit.task = &admission->task;
    if (admission->debit.charge.count > 0)
        budgets_charge(transaction->proxy->budgets, &admission->debit);
    if (!admission->debit.waiting)
        on_charged(transaction);
}

static void stop_holding(Transaction *transaction, bool used) {
    Admission *admission = &transaction->admission;

    timer_cancel(&admission->timer);
    if (admission->inquiry)
        questions_leave(&transaction->proxy->questions, TAKE(admission->inquiry), used);
}

static void on_answered(Transaction *transaction) {
    const Inquiry *inquiry = transaction->admission.inquiry;

    if (inquiry->answer == ANSWER_REJECTED) {
        inquiry_fail_rejected(inquiry);
        stop_holding(transaction, true);
        transaction_refuse(transaction, -EACCES);
        return;
    }

    /* If a token has expired meanwhile, the approval is left for the next try. */
    int r = check_credentials(transaction);
    stop_holding(transaction, r >= 0);
    if (r < 0)
        refuse_credentials(transaction, r);
    else
        charge(transaction);
}

static void on_unanswered(Transaction *transaction) {
    inquiry_fail_unanswered(transaction->admission.inquiry,
                            network_ask_timeout(&transaction->proxy->policy->network));
    transaction_refuse(transaction, -EACCES);
}

static void on_wake(Task *task) {
    Transaction *transaction = CONTAINER(task, Transaction, admission.task);
    const Admission *admission = &transaction->admission;

    if (admission->stage == STAGE_CHARGING && !admission->debit.waiting)
        on_charged(transaction);
    else if (admission->stage == STAGE_HELD && admission->inquiry->answer)
        on_answered(transaction);
    else if (admission->stage == STAGE_HELD && loop_now() >= admission->deadline)
        on_unanswered(transaction);
}

static void hold(Transaction *transaction) {
    Admission *admission = &transaction->admission;
    Proxy *proxy = transaction->proxy;
    AUTO_FREE char *rule =
        admission->rule ? xasprintf("Ask=%s", admission->rule->text) : xstrdup("AskUnlisted=yes");
    const Asking asking = {&transaction->target, &transaction->request, &admission->body, rule,
                           admission->mcp};
    uint64_t timeout = network_ask_timeout(&proxy->policy->network);

    int r = questions_ask(&proxy->questions, &asking, &admission->task, &admission->inquiry);
    if (r < 0) {
        transaction_refuse(transaction, r);
        return;
    }
    admission->stage = STAGE_HELD;
    admission->question = xstrdup(admission->inquiry->question.id);
    admission->deadline = loop_now() + MIN(timeout, UNLIMITED - loop_now());
    if (timeout != UNLIMITED)
        timer_set(&admission->timer, admission->deadline, &admission->task);
    if (admission->inquiry->answer)
        on_answered(transaction);
    if (r == 0)
        return;

    admission_describe(transaction);
    AuditRecord record = transaction_record(transaction, AUDIT_ASK);
    record.urgent = true;
    audit_queue_add(proxy->audit_queue, &record);
}

static int fail_too_large(size_t limit) {
    if (limit == CREDENTIAL_BODY_MAX)
        return fail(EACCES, REASON_UNSIGNED, format_size(limit).text);
    if (limit == QUESTION_BODY_MAX)
        return fail(EMSGSIZE, "it needs approval, and a body over %s cannot be shown for that",
                    format_size(limit).text);
    return fail(EMSGSIZE, "the policy reads its body, which may then have at most %s",
                format_size(limit).text);
}

/* Returns true if the body is there and within `limit`. Otherwise it is being gathered, or is refused. */
static bool need_body(Transaction *transaction, size_t limit) {
    Admission *admission = &transaction->admission;
    const Head *request = &transaction->request;
    uint64_t known = request->length == LENGTH_UNKNOWN ? admission->body.size : request->length;

    if (!request->has_body)
        return true;
    if (known > limit) {
        transaction_refuse(transaction, fail_too_large(limit));
        return false;
    }
    if (admission->content.body)
        return true;

    admission->stage = STAGE_GATHERING;
    admission->body_max = limit;
    if (head_get(request, "Expect")) {
        admission->continued = true;
        transaction_reply(transaction,
                          &(Head){.status = 100, .reason = "Continue", .length = LENGTH_UNKNOWN});
    }
    return false;
}

/* Returns whether the request may go on. */
static bool apply_rules(Transaction *transaction, Verdict *ret) {
    Admission *admission = &transaction->admission;
    const Policy *policy = transaction->proxy->policy;
    CLEANUP(decision_clear)
    Decision decision = request_decide(policy, &transaction->target, admission->placeholders.credentials,
                                       admission->placeholders.count);

    bool may_be_mcp = admission->content.body || content_is_mcp_session(&admission->content);
    if (may_be_mcp && request_is_mcp(policy, &transaction->target) &&
        content_mcp(&admission->content, &admission->mcp) < 0)
        admission->mcp = NULL;
    if (decision.lacks_rule && !decision.credential &&
        proxy_asks_about(transaction->proxy, transaction->target.host))
        decision.verdict = VERDICT_ASK;
    ceilings_decide(&transaction->proxy->ceilings, &transaction->target, admission->placeholders.credentials,
                    admission->placeholders.count, &decision);
    admission->rule = decision.rule;
    admission->certified = decision.certified;
    *ret = decision.verdict;
    if (decision.verdict != VERDICT_DENY)
        return true;
    if (decision.credential)
        admission->placeholders.name = decision.credential->name;
    /* On 426, clients turn to HTTP at once. On 403 they try again. */
    transaction_deny(transaction, decision.wants_plain_http ? 426 : 403, decision.reason,
                     decision.suggestion);
    return false;
}

/* Under the run's first policy, or under a reloaded one. */
static bool holds(const Transaction *transaction, bool (*test)(const Policy *, const Target *)) {
    const Proxy *proxy = transaction->proxy;

    return test(proxy->policy, &transaction->target) ||
           ceilings_any(&proxy->ceilings, test, &transaction->target);
}

static void start_watching(Transaction *transaction) {
    Admission *admission = &transaction->admission;
    MethodScan scan;

    if (admission->content.body || !method_scan_start(&scan, &admission->content) ||
        !holds(transaction, request_body_is_searched))
        return;
    admission->scan = must(malloc(sizeof(scan)));
    *admission->scan = scan;
}

int admission_watch(Transaction *transaction, const Buffer *data) {
    Admission *admission = &transaction->admission;
    Target *target = &transaction->target;

    if (!admission->scan)
        return 0;
    AUTO_FREE char *method = target->override ? xstrdup(target->override) : NULL;
    if (method_scan_feed(admission->scan, (const char *)data->data, data->size, &method) < 0)
        return -EACCES;
    if (!method || target->override)
        return 0;
    string_replace(&admission->content.override, TAKE(method));
    target->override = admission->content.override;
    if (ceilings_check_late_override(&transaction->proxy->ceilings, target,
                                     admission->placeholders.credentials, admission->placeholders.count) < 0)
        return -EACCES;
    return request_check_late_override(transaction->proxy->policy, target, admission->rule,
                                       admission->placeholders.credentials, admission->placeholders.count,
                                       admission->certified);
}

/* Whether what is still to come of the body could name a method unseen. */
static bool may_yet_override(const Transaction *transaction) {
    const Admission *admission = &transaction->admission;
    const Head *request = &transaction->request;
    const Content head = {request->method, NULL, request->fields, request->n_fields,
                          .has_body = request->has_body};

    return !transaction->up.end && admission->stage != STAGE_GATHERING && !admission->scan &&
           streq(head.method, "POST") &&
           (content_may_be_form(&head) || method_scan_start(&(MethodScan){0}, &head));
}

static bool is_over_ceiling(const Transaction *transaction) {
    const Admission *admission = &transaction->admission;
    const Placeholders *carried = &admission->placeholders;
    const Proxy *proxy = transaction->proxy;

    /* One that is being gathered is decided again. */
    if (admission->stage == STAGE_GATHERING ||
        !ceilings_have_narrowed(&proxy->ceilings, proxy->policy, &transaction->target))
        return false;
    /* Its certificate is not among those until it is sent. */
    if (admission->certified &&
        !ceilings_still_allow(&proxy->ceilings, &transaction->target, &admission->certified, 1,
                              admission->rule, admission->question))
        return true;
    return !ceilings_still_allow(&proxy->ceilings, &transaction->target, carried->credentials, carried->count,
                                 admission->rule, admission->question);
}

/* Once a request is sent its content is gone, so every condition may hold. */
bool admission_is_revoked_by(const Transaction *transaction, const Rule *rule) {
    Target target = transaction->target;

    if (!rule)
        return is_over_ceiling(transaction);
    /* It is decided again when its body is there. */
    if (transaction->admission.stage == STAGE_GATHERING && rule->conditions.count > 0)
        return false;
    if (rule_matches(rule, &target))
        return true;
    /* A WebSocket can carry what a POST would. */
    if (transaction->request.upgrade)
        target.override = "POST";
    else if (rule->methods.count > 0 && may_yet_override(transaction))
        target.override = rule->methods.items[0];
    return rule_matches(rule, &target);
}

static void decide(Transaction *transaction) {
    Verdict verdict;

    transaction->admission.stage = STAGE_DECIDING;
    if (transaction->request.has_body && holds(transaction, request_needs_body) &&
        !need_body(transaction, CONTENT_SIZE_MAX))
        return;
    if (!apply_rules(transaction, &verdict))
        return;
    if (verdict == VERDICT_ASK && !need_body(transaction, QUESTION_BODY_MAX))
        return;

    int r = check_credentials(transaction);
    if (r == -ENODATA && !need_body(transaction, CREDENTIAL_BODY_MAX))
        return;
    if (r >= 0)
        r = price(transaction, verdict);
    if (r < 0)
        refuse_credentials(transaction, r);
    else if (verdict == VERDICT_ASK)
        hold(transaction);
    else {
        start_watching(transaction);
        charge(transaction);
    }
}

/* A denial is the better reason, since no other key would help. */
static void refuse_key(Transaction *transaction) {
    AUTO_FREE char *reason = xstrdup(failure_message());
    const Rule *denial = rule_list_match(&transaction->proxy->policy->network.deny, &transaction->target);

    if (denial && denial->conditions.count == 0) {
        transaction->admission.rule = denial;
        string_replace(&reason, describe_denial(denial));
    }
    transaction_deny(transaction, 403, reason, NULL);
}

void admission_start(Transaction *transaction) {
    Admission *admission = &transaction->admission;
    Credentials *credentials = transaction->proxy->credentials;
    Head *request = &transaction->request;

    admission->task.run = on_wake;
    admission->content = (Content){
        .method = request->method,
        .query = request->query,
        .headers = request->fields,
        .n_headers = request->n_fields,
        .is_upgrade = request->upgrade,
        .has_body = request->has_body,
        .placeholders = credentials_placeholders(credentials),
    };
    transaction->target.content = &admission->content;
    if (credentials_inspect(credentials, &transaction->target, request, &admission->placeholders) < 0)
        refuse_key(transaction);
    else
        decide(transaction);
}

void admission_gather(Transaction *transaction, Buffer *data) {
    Admission *admission = &transaction->admission;
    Proxy *proxy = transaction->proxy;
    uint64_t length = transaction->request.length;

    if (admission->body.size + data->size > admission->body_max) {
        transaction_refuse(transaction, fail_too_large(admission->body_max));
        return;
    }
    if (proxy->gathered + data->size > GATHERED_MAX) {
        transaction_refuse(transaction, fail(EBUSY, "more than %s of bodies wait to be judged or sent",
                                             format_size(GATHERED_MAX).text));
        return;
    }
    proxy->gathered += data->size;
    admission->reserved += data->size;
    /* So that it is never copied. Pages cost nothing until they are filled. */
    if (!admission->body.memory && length != LENGTH_UNKNOWN && length > data->size)
        buffer_reserve(&admission->body, length);
    buffer_move(&admission->body, data);
}

void admission_gathered(Transaction *transaction) {
    Admission *admission = &transaction->admission;

    admission->content.body = admission->body.size > 0 ? (const char *)admission->body.data : "";
    admission->content.size = admission->body.size;
    decide(transaction);
}

static bool reads_header(const RuleList *list, const Target *target) {
    for (size_t i = 0; i < list->count; i++) {
        const Rule *rule = &list->items[i];

        if (rule->conditions.count > 0 && rule_matches_host(rule, target->host))
            return true;
    }
    return false;
}

static bool has_conditions(const Policy *ceiling, const Target *target) {
    for (size_t i = 0; i < ceiling->credentials.count; i++)
        if (reads_header(&ceiling->credentials.items[i].allow, target))
            return true;
    return reads_header(&ceiling->network.allow, target);
}

bool admission_reads_head(const Transaction *transaction) {
    const Policy *policy = transaction->proxy->policy;
    const Admission *admission = &transaction->admission;
    const Target *target = &transaction->target;

    for (size_t i = 0; i < policy->budgets.count; i++)
        if (reads_header(&policy->budgets.items[i].match, target))
            return true;
    return admission->body_max > 0 || (admission->rule && admission->rule->conditions.count > 0) ||
           reads_header(&policy->network.deny, target) || reads_header(&policy->network.ask, target) ||
           ceilings_any(&transaction->proxy->ceilings, has_conditions, target);
}

void admission_answered(Transaction *transaction) {
    if (transaction->up.data.size > 0)
        return;
    transaction->proxy->gathered -= transaction->admission.reserved;
    transaction->admission.reserved = 0;
}

void admission_stop(Transaction *transaction) {
    Admission *admission = &transaction->admission;

    admission->stage = STAGE_OVER;
    transaction->target.content = NULL;
    stop_holding(transaction, false);
    budgets_forget(transaction->proxy->budgets, &admission->debit);
    task_cancel(&admission->task);
    buffer_clear(&admission->body);
    transaction->proxy->gathered -= admission->reserved;
    admission->reserved = 0;
}

void admission_clear(Transaction *transaction) {
    Admission *admission = &transaction->admission;

    admission_stop(transaction);
    content_clear(&admission->content);
    charge_clear(&admission->debit.charge);
    free(admission->scan);
    free(admission->query_names);
    free(admission->recorded);
    free(admission->question);
}
