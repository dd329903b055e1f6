#include "proxy/questions.h"

#include <ctype.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "ipc/messages.h"
#include "proxy/hiding.h"

#define SALT_DIGITS 32

/* Clients change these from one try to the next, and they do not change what a request does. */
#define PASSING_HEADERS                                                                                      \
    "date, idempotency-key, x-request-id, traceparent, tracestate, sentry-trace, x-amzn-trace-id, "          \
    "x-amz-date, "                                                                                           \
    "amz-sdk-invocation-id, amz-sdk-request, x-stainless-retry-count, x-stripe-client-telemetry"

void questions_init(Questions *questions, const Policy *policy) {
    *questions = (Questions){"000000000000", -1, policy};
    TAILQ_INIT(&questions->inquiries);
}

static void forget(Questions *questions, Inquiry *inquiry) {
    TAILQ_REMOVE(&questions->inquiries, inquiry, link);
    question_clear(&inquiry->question);
    free(inquiry->reason);
    free(inquiry);
}

void questions_deinit(Questions *questions) {
    for (Inquiry *inquiry = TAILQ_FIRST(&questions->inquiries), *next; inquiry; inquiry = next) {
        next = TAILQ_NEXT(inquiry, link);
        forget(questions, inquiry);
    }
}

static char *format_url(const Asking *asking) {
    const Target *target = asking->target;
    const char *query = asking->head->query;
    bool usual = target->port == scheme_port(target->scheme);

    return xasprintf("%s://%s%s%s%s%s%s", scheme_name(target->scheme), target->host, usual ? "" : ":",
                     usual ? "" : format_number(target->port).text, asking->head->path, query ? "?" : "",
                     query ?: "");
}

static void append_field(Buffer *text, const Field *field) {
    /* The proxy replaces an AWS signature, which covers the time. */
    bool is_signed = field_is(field, "Authorization") && text_after(field->value, "AWS4-");

    for (const char *c = field->name; *c; c++)
        buffer_append(text, &(char){(char)tolower((unsigned char)*c)}, 1);
    buffer_append_text(text, ":", NULL);
    buffer_append(text, field->value, strcspn(field->value, is_signed ? "," : ""));
    buffer_append_text(text, "\n", NULL);
}

/* Without what only ties a reply to its request. NULL if jansson cannot read it. */
static char *without_call_id(const Buffer *body) {
    AUTO_JSON json_t *call = json_loadb((const char *)body->data, body->size, JSON_REJECT_DUPLICATES, NULL);

    if (!json_is_object(call))
        return NULL;
    json_object_del(call, "id");
    json_object_del(json_object_get(json_object_get(call, "params"), "_meta"), "progressToken");
    return json_format(call);
}

static void take_digest(const Asking *asking, const char *url, uint8_t digest[SHA256_SIZE]) {
    AUTO_FREE char *call = asking->is_json_rpc ? without_call_id(asking->body) : NULL;
    CLEANUP(buffer_clear) Buffer text = {0};
    const Head *head = asking->head;

    buffer_append_text(&text, head->method, " ", url, " ", head->upgrade ?: "", "\n", NULL);
    for (const Field *field = head->fields; field != head_end(head); field++)
        if (!list_has_word(PASSING_HEADERS, field->name))
            append_field(&text, field);
    buffer_append_text(&text, "\n", call, NULL);
    if (!call)
        buffer_append(&text, asking->body->data, asking->body->size);
    sha256(text.data, text.size, digest);
}

static char *random_digits(size_t count) {
    uint8_t random[SALT_DIGITS / 2];

    arc4random_buf(random, sizeof(random));
    return hex_encode(random, count / 2);
}

static void describe_body(const Buffer *body, Question *question) {
    const char *bytes = body->size > 0 ? (const char *)body->data : "";
    AUTO_JSON json_t *text = memchr(bytes, 0, body->size) ? NULL : json_stringn(bytes, body->size);

    question->binary = !text;
    question->body = text ? xstrndup(bytes, body->size) : text_escape_bytes(bytes, body->size);
    question->salt = random_digits(SALT_DIGITS);

    CLEANUP(buffer_clear) Buffer salted = {0};
    buffer_append_text(&salted, question->salt, NULL);
    buffer_append(&salted, bytes, body->size);
    question->sha256 = sha256_hex(salted.data, salted.size);
}

static Question describe(const Questions *questions, const Asking *asking) {
    const Head *head = asking->head;
    AUTO_FREE char *digits = random_digits(QUESTION_OWN_DIGITS);
    Question question = {
        .id = xasprintf("%.*s-%s", QUESTION_RUN_DIGITS, questions->invocation, digits),
        .asked = now_usec(CLOCK_REALTIME),
        .held = true,
        .rule = xstrdup(asking->rule),
        .method = xstrdup(head->method),
        .url = format_url(asking),
    };

    if (head->upgrade)
        strv_take(&question.headers, xasprintf("Upgrade: %s", head->upgrade));
    for (const Field *field = head->fields; field != head_end(head); field++)
        strv_take(&question.headers, xasprintf("%s: %s", field->name, field->value));
    describe_body(asking->body, &question);
    question_hide_secrets(questions->policy, asking->target, &question);
    return question;
}

static int tell_supervisor(const Questions *questions, const Question *question) {
    if (questions->supervisor_fd < 0)
        return 0;

    AUTO_CLOSE int fd = question_to_memfd(question);
    if (fd < 0 ||
        codec_send(questions->supervisor_fd, &question_asked_schema, &(QuestionAsked){fd}, MSG_DONTWAIT) < 0)
        return fail(EBUSY, "it needs approval, and the approvers cannot be told");
    return 0;
}

static void forget_expired(Questions *questions) {
    for (Inquiry *inquiry = TAILQ_FIRST(&questions->inquiries), *next; inquiry; inquiry = next) {
        next = TAILQ_NEXT(inquiry, link);
        if (inquiry->answer && !inquiry->holder && now_usec(CLOCK_BOOTTIME) > inquiry->expires)
            forget(questions, inquiry);
    }
}

int questions_ask(Questions *questions, const Asking *asking, Task *holder, Inquiry **ret) {
    AUTO_FREE char *url = format_url(asking);
    uint8_t digest[SHA256_SIZE];
    Inquiry *inquiry, *found = NULL;
    size_t n_open = 0;

    forget_expired(questions);
    take_digest(asking, url, digest);
    TAILQ_FOREACH(inquiry, &questions->inquiries, link) {
        n_open += !inquiry->answer;
        if (!inquiry->holder && memcmp(inquiry->digest, digest, SHA256_SIZE) == 0 &&
            (!found || !found->answer))
            found = inquiry;
    }
    if (found) {
        found->holder = holder;
        found->question.held = true;
        *ret = found;
        return 0;
    }
    if (n_open >= QUESTIONS_MAX)
        return fail(EACCES, "it needs approval, and %d other requests wait for that already", QUESTIONS_MAX);

    inquiry = xcalloc(1, sizeof(*inquiry));
    inquiry->question = describe(questions, asking);
    inquiry->holder = holder;
    memcpy(inquiry->digest, digest, SHA256_SIZE);
    TAILQ_INSERT_TAIL(&questions->inquiries, inquiry, link);
    int r = tell_supervisor(questions, &inquiry->question);
    if (r < 0) {
        forget(questions, inquiry);
        return r;
    }
    *ret = inquiry;
    return 1;
}

void questions_leave(Questions *questions, Inquiry *inquiry, bool used) {
    inquiry->holder = NULL;
    inquiry->question.held = false;
    if (used)
        forget(questions, inquiry);
}

void questions_list(const Questions *questions, Strv *ret_ids) {
    const Inquiry *inquiry;

    TAILQ_FOREACH(inquiry, &questions->inquiries, link)
    if (!inquiry->answer)
        strv_add(ret_ids, inquiry->question.id);
}

Inquiry *questions_find(const Questions *questions, const char *id) {
    Inquiry *inquiry;

    TAILQ_FOREACH(inquiry, &questions->inquiries, link)
    if (!inquiry->answer && streq(inquiry->question.id, id))
        break;
    return inquiry;
}

int inquiry_fail_rejected(const Inquiry *inquiry) {
    return fail(EACCES, "an approver rejected it%s%s", inquiry->reason ? ": " : "", inquiry->reason ?: "");
}

int inquiry_fail_unanswered(const Inquiry *inquiry, uint64_t timeout) {
    return fail(EACCES,
                "it needs approval, and none came within %s; once question %s is approved, the identical "
                "request goes through",
                format_duration(timeout).text, inquiry->question.id);
}

void inquiry_answer(Inquiry *inquiry, Answer answer, const char *reason) {
    inquiry->answer = answer;
    inquiry->reason = reason ? xstrdup(reason) : NULL;
    inquiry->expires = now_usec(CLOCK_BOOTTIME) + ANSWER_KEPT_USEC;
    free(TAKE(inquiry->question.body));
    /* In the next turn, so that a hang-up which came with the answer is seen first. */
    if (inquiry->holder)
        task_yield(inquiry->holder);
}
