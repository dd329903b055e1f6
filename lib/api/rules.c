/* Allow and Deny. helpers/egress/control.c describes the two steps of a change. */

#include <fcntl.h>
#include <sys/socket.h>

#include "api/methods.h"
#include "audit/audit.h"
#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "ipc/messages.h"
#include "launch/access.h"
#include "rules/secret-mark.h"
#include "run/ending.h"
#include "run/live.h"

#define RULE_SIZE_MAX (2 * KIB)

/* By the policy as the run got it, whatever its file says by now. */
static int check_operator(const Caller *caller, const Run *run, const char *credential) {
    CLEANUP(policy_freep) Policy *policy = NULL;

    int r = live_read_policy(run->invocation, &policy);
    if (r < 0)
        return r;
    return access_check_operator(caller, policy, credential);
}

int proxy_connect(const Run *run, time_t patience_sec) {
    struct timeval patience = {.tv_sec = patience_sec};
    struct sockaddr_un address = live_control_address(run->invocation);

    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) < 0 ||
        connect(fd, &address, sizeof(address)) < 0)
        return fail(errno, "cannot reach the run's proxy, so it is still starting or has just ended: %m");
    return take_fd(&fd);
}

static int fail_unanswered(void) {
    return fail(EPIPE, "the run's proxy did not answer; if the run is still alive, try again or stop it");
}

static int receive_answer(int fd, RuleAnswer *ret) {
    CLEANUP(message_clear) Message message = {0};

    if (channel_receive(fd, &message, 0) <= 0)
        return fail_unanswered();
    int r = rule_answer_decode(&message, ret);
    if (r < 0)
        return r;
    if (ret->reason)
        return fail(EINVAL, "%s", ret->reason);
    return 0;
}

static int propose(int fd, const RuleProposal *proposal) {
    CLEANUP(rule_answer_clear) RuleAnswer answer = {0};

    if (message_send_untyped(fd, &rule_proposal_schema, proposal, 0) < 0)
        return fail_unanswered();
    return receive_answer(fd, &answer);
}

static int confirm(int fd, RuleAnswer *ret) {
    if (channel_send(fd, NULL, NULL, 0) < 0)
        return fail_unanswered();
    return receive_answer(fd, ret);
}

static int announce(const MethodCall *call, Audit *audit, const char *key, const char *given, bool failed) {
    AUTO_FREE char *rule = secret_marks_hide(given);
    const char *credential = json_get_string(call->parameters, "credential");
    Formatted by = format_number(call->caller->uid);

    return audit_emit(audit, AUDIT_POLICY_CHANGE,
                      AUDIT_FIELDS({"KEY", key}, {"RULE", rule}, {"CREDENTIAL", credential},
                                   {"CALLER", by.text}, {"RESULT", failed ? "failed" : "added"}),
                      "User %s adds %s=%s%s%s%s", by.text, key, rule, credential ? " to credential " : "",
                      credential ?: "", failed ? ", but the proxy did not confirm it" : "");
}

static int change(MethodCall *call, const Run *run, const char *key) {
    const char *rule = json_get_string(call->parameters, "rule");
    const char *credential = json_get_string(call->parameters, "credential");
    CLEANUP(rule_answer_clear) RuleAnswer applied = {0};
    CLEANUP(audit_freep) Audit *audit = NULL;
    CLEANUP(rule_proposal_clear)
    RuleProposal proposal = {
        .key = xstrdup(key),
        .value = xstrdup(rule),
        .credential = credential ? xstrdup(credential) : NULL,
        .origin = xasprintf("live change by user %u", call->caller->uid),
    };

    AUTO_CLOSE int fd = proxy_connect(run, 60);
    if (fd < 0)
        return fd;
    int r = propose(fd, &proposal);
    if (r < 0)
        return r;
    r = run_open_audit(run, "operator", &audit);
    if (r < 0)
        return r;

    /* The entry holds the caller's own words, not the proxy's. */
    r = announce(call, audit, key, rule, false);
    if (r < 0)
        return r;
    r = confirm(fd, &applied);
    if (r < 0) {
        announce(call, audit, key, rule, true);
        return r;
    }
    AUTO_FREE char *shown = secret_marks_hide(rule);
    return method_reply(call, json_pack("{ss, sI}", "rule", shown, "cut", (json_int_t)applied.cut), NULL);
}

static int add_rule(MethodCall *call, const char *key) {
    const char *rule = json_get_string(call->parameters, "rule");
    const char *credential = json_get_string(call->parameters, "credential");
    CLEANUP(run_freep) Run *run = NULL;

    if (!*rule || strlen(rule) > RULE_SIZE_MAX || !text_is_printable(rule))
        return fail(EINVAL, "a rule is one line of text, of up to %s", format_size(RULE_SIZE_MAX).text);
    if (credential && !name_is_valid(credential))
        return fail(EINVAL, "a credential's name has " NAME_RULE);

    int r = method_find_run(call, &run);
    if (r < 0)
        return r;
    if (run_has_ended(run))
        return fail(ESRCH, "run %s has ended", run->name);
    if (call->caller->uid != 0 && (r = check_operator(call->caller, run, credential)) < 0)
        return r;
    return change(call, run, key);
}

int method_allow(MethodCall *call) {
    return add_rule(call, "Allow");
}

int method_deny(MethodCall *call) {
    return add_rule(call, "Deny");
}
