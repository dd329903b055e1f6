#include "api/methods.h"
#include "audit/reader.h"
#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "changes/kept.h"
#include "policy/load.h"
#include "reload/reload.h"
#include "run/live.h"
#include "run/record.h"
#include "run/units.h"

json_t *run_show(const Run *run) {
    json_t *shown = run_to_json(run);
    ChangesSummary summary;

    json_put_string(shown, "state", run_state(run));
    int sealed = run_has_ended(run) ? kept_peek(run, &summary) : -ENOENT;
    if (sealed >= 0) {
        json_t *changes = must(json_object());

        json_put_number(changes, "files", summary.added + summary.modified + summary.deleted);
        json_put_number(changes, "bytes", summary.bytes);
        if (!sealed)
            json_object_set_new(changes, "unsealed", json_true());
        if (!record_is_latest(run))
            json_object_set_new(changes, "superseded", json_true());
        json_object_set_new(shown, "changes", changes);
    }
    return shown;
}

/* With "policy_state", which takes loading the policy. That may be slow, so stopping runs does without. */
static json_t *show_fully(const Run *run) {
    const char *state = run_has_ended(run) ? NULL : reload_policy_state(run);
    json_t *shown = run_show(run);

    if (state)
        json_put_string(shown, "policy_state", state);
    return shown;
}

static bool is_selected(const MethodCall *call, const Run *run) {
    const char *policy = json_get_string(call->parameters, "policy"),
               *tenant = json_get_string(call->parameters, "tenant");

    return (call->caller->uid == 0 || run->caller.uid == call->caller->uid) &&
           (!policy || audit_policy_covers(policy, run->policy)) &&
           (!tenant || streq(tenant, run->tenant ?: ""));
}

/* A selection that can match no run is a mistake, such as a shell's variable that is not set. */
static int check_selection(const MethodCall *call) {
    const char *policy = json_get_string(call->parameters, "policy");

    if (policy && (!*policy || strchr(policy, '/') || text_ends_with(policy, ".policy")))
        return fail(EINVAL, "'%s' is not a policy's name, as `unitbox list` shows it", policy);
    return policy_check_tenant(json_get_string(call->parameters, "tenant"));
}

static int collect(const MethodCall *call, const char *folder, bool ended, json_t *runs) {
    CLEANUP(run_list_clear) RunList found = {0};

    int r = streq(folder, KEPT_DIR) ? record_list_kept(&found) : record_list(folder, &found);
    for (size_t i = 0; i < found.count; i++) {
        const Run *run = found.items[i];

        if (run_has_ended(run) == ended && is_selected(call, run))
            json_array_append_new(runs, json_get_boolean(call->parameters, "policyState") ? show_fully(run)
                                                                                          : run_show(run));
    }
    return r;
}

int method_list(MethodCall *call) {
    AUTO_JSON json_t *runs = must(json_array());

    int r = check_selection(call);
    if (r < 0)
        return r;
    r = collect(call, json_get_boolean(call->parameters, "all") ? RECORDS_DIR : KEPT_DIR, true, runs);
    if (r < 0 || (r = collect(call, LIVE_DIR, false, runs)) < 0)
        return r;
    return method_reply(call, json_pack("{sO}", "runs", runs), NULL);
}

int method_status(MethodCall *call) {
    CLEANUP(run_freep) Run *run = NULL;
    AUTO_FREE char *unit = NULL, *cgroup = NULL;
    AUTO_MANAGER manager = {0};

    int r = method_find_run(call, &run);
    if (r < 0)
        return r;

    /* The run may end at any moment, so a figure that cannot be had is left out. */
    if (!run_has_ended(run) && run_find_unit(&manager, run, &unit) > 0 &&
        manager_get_string(&manager, unit, "Service", "ControlGroup", &cgroup) >= 0 && *cgroup)
        run_read_usage(run, cgroup, true);
    return method_reply(call, json_pack("{so}", "run", show_fully(run)), NULL);
}

static int reply_when_gone(MethodCall *call, Run **run) {
    int r = record_wait(run);
    return r < 0 ? r : method_reply(call, json_pack("{so}", "run", run_show(*run)), NULL);
}

int method_wait(MethodCall *call) {
    CLEANUP(run_freep) Run *run = NULL;

    int r = method_find_run(call, &run);
    return r < 0 ? r : reply_when_gone(call, &run);
}

static int stop(const Run *run) {
    AUTO_FREE char *unit = NULL;
    AUTO_MANAGER manager = {0};

    int r = run_find_unit(&manager, run, &unit);
    if (r <= 0)
        return r;
    return manager_stop(&manager, unit);
}

int method_stop(MethodCall *call) {
    CLEANUP(run_freep) Run *run = NULL;

    int r = method_find_run(call, &run);
    if (r < 0)
        return r;
    /* systemd's signal would not reach a frozen init. If this fails, its SIGKILL will. */
    if (run->paused)
        run_set_paused(run, call->caller->uid, false);
    if (!run_has_ended(run) && (r = stop(run)) < 0)
        return r;
    /* Root must not take the stop of its own old run for that of the one that it sees running. */
    if (run_has_ended(run) && call->caller->uid == 0 &&
        (r = record_refuse_others_name(json_get_string(call->parameters, "run"), true)) < 0)
        return r;
    return reply_when_gone(call, &run);
}
