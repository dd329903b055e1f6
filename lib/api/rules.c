/* Allow, Deny and Reload. */

#include "api/methods.h"
#include "audit/audit.h"
#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "ipc/messages.h"
#include "launch/access.h"
#include "reload/reload.h"
#include "rules/secret-mark.h"
#include "run/ending.h"
#include "run/live.h"
#include "run/proxy.h"

#define RULE_SIZE_MAX (2 * KIB)

/* By the policy as the run got it, whatever its file says by now. */
static int check_operator(const Caller *caller, const Run *run, const char *credential, const char *rule) {
    CLEANUP(policy_freep) Policy *policy = NULL;

    int r = live_read_policy(run->invocation, &policy);
    if (r < 0)
        return r;
    return access_check_operator(caller, policy, credential, rule);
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
    int r = proxy_propose_rule(fd, &proposal);
    if (r < 0)
        return r;
    r = run_open_audit(run, "operator", &audit);
    if (r < 0)
        return r;

    /* The entry holds the caller's own words, not the proxy's. */
    r = announce(call, audit, key, rule, false);
    if (r < 0)
        return r;
    r = proxy_confirm(fd, &applied);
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
    if (call->caller->uid != 0 && (r = check_operator(call->caller, run, credential, rule)) < 0)
        return r;
    return change(call, run, key);
}

int method_allow(MethodCall *call) {
    return add_rule(call, "Allow");
}

int method_deny(MethodCall *call) {
    return add_rule(call, "Deny");
}

static json_t *show_lines(const Strv *lines) {
    json_t *array = must(json_array());

    STRV_FOREACH (line, lines)
        json_array_append_new(array, json_text(line));
    return array;
}

/* It needs no operator, since it brings the run only what its caller would get with a new one. */
int method_reload(MethodCall *call) {
    CLEANUP(reload_report_clear) ReloadReport report = {0};
    CLEANUP(run_freep) Run *run = NULL;

    int r = method_find_run(call, &run);
    if (r < 0)
        return r;
    if (run_has_ended(run))
        return fail(ESRCH, "run %s has ended", run->name);
    r = reload_run(run, call->caller->uid, &report);
    if (r < 0)
        return r;
    return method_reply(call,
                        json_pack("{so, so, so, sI}", "applied", show_lines(&report.applied), "unapplied",
                                  show_lines(&report.unapplied), "failures", show_lines(&report.failures),
                                  "cut", (json_int_t)report.n_cut),
                        NULL);
}
