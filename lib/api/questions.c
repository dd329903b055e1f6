/* Pending, Approve and Reject. A run's proxy keeps its questions, and helpers/egress/control.c describes the
 * exchange with it. To whoever may not answer a question, it does not exist. */

#include <glob.h>
#include <sys/inotify.h>
#include <sys/param.h>

#include "api/methods.h"
#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "ipc/messages.h"
#include "launch/access.h"
#include "launch/paths.h"
#include "run/ending.h"
#include "run/live.h"
#include "run/proxy.h"
#include "run/question.h"
#include "run/record.h"

#define REASON_SIZE_MAX 500
#define LIST_PATIENCE_SEC 5
#define ANSWER_PATIENCE_SEC 60

/* By the policy as the run got it, whatever its file says by now. */
static bool is_approver(const Caller *caller, const Run *run) {
    CLEANUP(policy_freep) Policy *policy = NULL;

    if (caller->uid == 0)
        return true;
    if (live_read_policy(run->invocation, &policy) < 0)
        return false;
    return access_names_caller(&policy->approver_users, &policy->approver_groups, caller);
}

/* The live runs that have asked anything, that `caller` answers for, and whose invocation starts so. */
static void find_runs(const Caller *caller, const char *prefix, RunList *ret) {
    AUTO_FREE char *pattern = xasprintf(LIVE_DIR "/%.*s*" LIVE_ASKS_SUFFIX, QUESTION_RUN_DIGITS, prefix);
    CLEANUP(globfree) glob_t found = {0};

    glob(pattern, 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *file = found.gl_pathv[i] + strlen(LIVE_DIR "/");
        AUTO_FREE char *invocation = xstrndup(file, strcspn(file, "."));
        CLEANUP(run_freep) Run *run = NULL;

        if (record_read(invocation, &run) >= 0 && !run_has_ended(run) && is_approver(caller, run))
            *ARRAY_APPEND(ret->items, ret->count) = TAKE(run);
    }
}

static int exchange(int fd, const Schema *schema, const void *value, QuestionReply *ret) {
    if (codec_send(fd, schema, value, 0) < 0 || question_reply_receive(fd, ret) < 0)
        return fail(EPIPE, "the run's proxy did not answer; if the run is still alive, try again");
    return 0;
}

static int fail_unknown(const char *id) {
    return fail(ENOENT, "no question %s waits for your answer; `unitbox pending` lists those that do", id);
}

static int fetch(int fd, const Run *run, const char *id, Question *ret) {
    CLEANUP(question_query_clear) QuestionQuery query = {xstrdup(id)};
    CLEANUP(question_reply_clear) QuestionReply reply = {0};

    int r = exchange(fd, &question_query_schema, &query, &reply);
    if (r < 0)
        return r;
    if (reply.question_fd < 0)
        return fail_unknown(id);
    return question_read_fd(reply.question_fd, run, ret);
}

/* Adds the run's questions that are not among `seen`, an object of IDs. */
static int collect(const Run *run, json_t *seen, json_t *questions) {
    CLEANUP(question_reply_clear) QuestionReply list = {0};

    AUTO_CLOSE int fd = proxy_connect(run, LIST_PATIENCE_SEC);
    if (fd < 0)
        return fd;
    int r = exchange(fd, &question_query_schema, &(QuestionQuery){0}, &list);
    if (r < 0)
        return r;

    for (size_t i = 0; i < list.ids.count && i < QUESTIONS_MAX; i++) {
        CLEANUP(question_clear) Question question = {0};

        if (json_object_get(seen, list.ids.items[i]))
            continue;
        r = fetch(fd, run, list.ids.items[i], &question);
        if (r < 0)
            return r;
        json_object_set_new(seen, question.id, json_true());
        json_array_append_new(questions, question_show(&question, run));
    }
    return 0;
}

static int report(MethodCall *call, const char *prefix, json_t *seen) {
    CLEANUP(run_list_clear) RunList runs = {0};

    find_runs(call->caller, prefix, &runs);
    for (size_t i = 0; i < runs.count; i++) {
        AUTO_JSON json_t *body = must(json_pack("{s[]}", "questions"));
        json_t *questions = json_object_get(body, "questions");

        /* One run that is ending, or stuck, must not hide the others' questions. */
        collect(runs.items[i], seen, questions);
        int r = json_array_size(questions) > 0 ? call->reply(call, body, NULL, true) : 0;
        if (r < 0)
            return r;
    }
    return 0;
}

static int report_news(MethodCall *call, int watch_fd, json_t *seen) {
    _Alignas(struct inotify_event) char events[4096];
    int r = 0;

    ssize_t size = TEMP_FAILURE_RETRY(read(watch_fd, events, sizeof(events)));
    if (size < 0)
        return fail(errno, "cannot watch " LIVE_DIR ": %m");
    for (size_t at = 0; r >= 0 && at < (size_t)size;) {
        const struct inotify_event *event = (const void *)(events + at);

        if (event->mask & IN_Q_OVERFLOW)
            r = report(call, "", seen);
        else if (event->len > 0 && text_ends_with(event->name, LIVE_ASKS_SUFFIX))
            r = report(call, event->name, seen);
        at += sizeof(*event) + event->len;
    }
    return r;
}

static int follow(MethodCall *call, json_t *seen) {
    int r = paths_prepare();
    if (r < 0)
        return r;

    AUTO_CLOSE int fd = inotify_init1(IN_CLOEXEC);
    if (fd < 0 || inotify_add_watch(fd, LIVE_DIR, IN_CLOSE_WRITE) < 0)
        return fail(errno, "cannot watch " LIVE_DIR ": %m");
    r = report(call, "", seen);
    while (r >= 0)
        r = report_news(call, fd, seen);
    return r;
}

int method_pending(MethodCall *call) {
    AUTO_JSON json_t *seen = must(json_object());

    int r = json_get_boolean(call->parameters, "follow") ? follow(call, seen) : report(call, "", seen);
    if (r < 0)
        return r;
    return method_reply(call, json_pack("{s[]}", "questions"), NULL);
}

/* The query is left out, as everywhere in the audit. */
static int announce(const MethodCall *call, Audit *audit, const Question *question, const char *result) {
    const char *reason = json_get_string(call->parameters, "reason");
    AUTO_FREE char *request =
        xasprintf("%.32s %.*s", question->method, (int)MIN(strcspn(question->url, "?"), 1000), question->url);
    AUTO_FREE char *digest = xstrndup(question->sha256, 64);
    Formatted by = format_number(call->caller->uid);

    return audit_emit(audit, AUDIT_ANSWER,
                      AUDIT_FIELDS({"QUESTION", json_get_string(call->parameters, "id")}, {"CALLER", by.text},
                                   {"RESULT", result}, {"REASON", reason}, {"REQUEST", request},
                                   {"SHA256", digest}),
                      "User %s %s %s%s%s", by.text,
                      streq(result, "failed") ? "got no confirmation for the answer to" : result, request,
                      reason ? ": " : "", reason ?: "");
}

static int deliver(MethodCall *call, const Run *run, const QuestionAnswer *answer) {
    const char *id = json_get_string(call->parameters, "id");
    CLEANUP(question_reply_clear) QuestionReply reply = {0};
    CLEANUP(question_clear) Question question = {0};
    CLEANUP(audit_freep) Audit *audit = NULL;

    AUTO_CLOSE int fd = proxy_connect(run, ANSWER_PATIENCE_SEC);
    if (fd < 0)
        return fd;
    int r = fetch(fd, run, id, &question);
    if (r < 0)
        return r;
    r = run_open_audit(run, "approver", &audit);
    if (r < 0)
        return r;
    r = announce(call, audit, &question, answer->approved ? "approved" : "rejected");
    if (r < 0)
        return r;
    r = exchange(fd, &question_answer_schema, answer, &reply);
    if (r < 0) {
        announce(call, audit, &question, "failed");
        return r;
    }
    return method_reply(call, json_pack("{ss, sb}", "id", id, "held", reply.held), NULL);
}

static int give_answer(MethodCall *call, bool approved) {
    const char *id = json_get_string(call->parameters, "id"),
               *reason = json_get_string(call->parameters, "reason");
    CLEANUP(question_answer_clear) QuestionAnswer answer = {approved, reason ? xstrdup(reason) : NULL};
    CLEANUP(run_list_clear) RunList runs = {0};

    if (reason && (strlen(reason) > REASON_SIZE_MAX || !text_is_printable(reason)))
        return fail(EINVAL, "a reason is one line of text, of up to %d bytes", REASON_SIZE_MAX);
    if (question_id_is_valid(id))
        find_runs(call->caller, id, &runs);
    if (runs.count != 1)
        return fail_unknown(id);
    return deliver(call, runs.items[0], &answer);
}

int method_approve(MethodCall *call) {
    return give_answer(call, true);
}

int method_reject(MethodCall *call) {
    return give_answer(call, false);
}
