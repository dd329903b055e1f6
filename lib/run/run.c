#include "run/run.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "systemd/cgroup.h"

#define TEXT_MAX 2048

static const char *const causes[] = {
    [CAUSE_NONE] = "none",
    [CAUSE_EXITED] = "exited",
    [CAUSE_SIGNAL] = "signal",
    [CAUSE_OUT_OF_MEMORY] = "out-of-memory",
    [CAUSE_TIME_LIMIT] = "time-limit",
    [CAUSE_STOPPED] = "stopped",
    [CAUSE_CALLER_GONE] = "caller-gone",
    [CAUSE_DISK_FULL] = "disk-full",
    [CAUSE_OUTPUT_LIMIT] = "output-limit",
    [CAUSE_NOT_STARTED] = "not-started",
    [CAUSE_HELPER_FAILED] = "helper-failed",
    [CAUSE_LOST] = "lost",
    [CAUSE_CLOSED] = "closed",
    [CAUSE_IDLE] = "idle",
};

#define USAGE_FIELD(member) NAMED_FIELD(#member, Run, usage.member, OPTIONAL)

static const Schema run_schema =
    SCHEMA(Run, NAMED_FIELD("run", Run, name, REQUIRED), FIELD(Run, invocation, REQUIRED),
           NAMED_FIELD("caller", Run, caller.uid, REQUIRED), FIELD(Run, policy, REQUIRED),
           FIELD(Run, policy_hash, REQUIRED), FIELD(Run, tenant, NULLABLE), FIELD(Run, program, REQUIRED),
           FIELD(Run, command, REQUIRED), FIELD(Run, workspace, NULLABLE), FIELD(Run, base, OPTIONAL),
           FIELD(Run, continues, OPTIONAL), FIELD(Run, read_only, OPTIONAL), FIELD(Run, shown, OPTIONAL),
           FIELD(Run, imported, OPTIONAL), FIELD(Run, caches, OPTIONAL), FIELD(Run, home, OPTIONAL),
           FIELD(Run, nested_sandbox, REQUIRED), FIELD(Run, detached, REQUIRED), FIELD(Run, warm, OPTIONAL),
           FIELD(Run, paused, OPTIONAL), FIELD(Run, has_output, OPTIONAL), FIELD(Run, started, REQUIRED),
           FIELD(Run, ended, OPTIONAL), USAGE_FIELD(memory), USAGE_FIELD(tasks), USAGE_FIELD(memory_peak),
           USAGE_FIELD(oom_kills), USAGE_FIELD(tasks_refused), USAGE_FIELD(cpu_usec),
           FIELD(Run, parameters, OPTIONAL), FIELD(Run, notes, OPTIONAL), FIELD(Run, pnpm_store, OPTIONAL));

/* These two are required where they apply: with a cause, and for a caller other than root. */
static const Schema outcome_schema =
    SCHEMA(Outcome, FIELD(Outcome, status, REQUIRED), FIELD(Outcome, reason, REQUIRED));
static const Schema group_schema = SCHEMA(Caller, NAMED_FIELD("caller_group", Caller, gid, REQUIRED));

Run *run_new(void) {
    Run *run = xcalloc(1, sizeof(*run));

    run->ended = NUMBER_UNKNOWN;
    run->usage = (CgroupUsage){NUMBER_UNKNOWN, NUMBER_UNKNOWN, NUMBER_UNKNOWN,
                               NUMBER_UNKNOWN, NUMBER_UNKNOWN, NUMBER_UNKNOWN};
    return run;
}

void run_free(Run *run) {
    if (!run)
        return;
    codec_clear(&run_schema, run);
    codec_clear(&outcome_schema, &run->outcome);
    caller_clear(&run->caller);
    json_decref(run->unknown);
    free(run);
}

static void encode(const Schema *schema, const void *value, Message *message) {
    /* Only a run that was never filled in can fail. */
    if (codec_encode(schema, value, message) < 0)
        abort();
}

json_t *run_to_json(const Run *run) {
    Message message = {must(json_pack("{si}", "version", RECORD_VERSION))};

    encode(&run_schema, run, &message);
    if (run->caller.uid != 0) {
        json_t *groups = must(json_array());

        for (size_t i = 0; i < run->caller.n_groups; i++)
            json_array_append_new(groups, json_integer(run->caller.groups[i]));
        encode(&group_schema, &run->caller, &message);
        json_object_set_new(message.body, "caller_groups", groups);
    }
    if (run->outcome.cause != CAUSE_NONE) {
        encode(&outcome_schema, &run->outcome, &message);
        json_put_string(message.body, "cause", cause_name(run->outcome.cause));
        json_object_set_new(message.body, "succeeded", json_boolean(run_has_succeeded(run)));
    }
    if (run->unknown)
        json_object_update_missing(message.body, run->unknown);
    return message.body;
}

static int decode_groups(Message *message, Caller *caller) {
    const json_t *groups = json_object_get(message->body, "caller_groups"), *group;
    size_t i;

    if (!json_is_array(groups))
        return fail(EBADMSG, "Run lacks 'caller_groups'");
    json_array_foreach (groups, i, group) {
        if (!json_is_integer(group) || (uint64_t)json_integer_value(group) > UINT32_MAX)
            return fail(EBADMSG, "Run: 'caller_groups' is of the wrong type");
        *ARRAY_APPEND(caller->groups, caller->n_groups) = (gid_t)json_integer_value(group);
    }
    return codec_decode(&group_schema, message, caller);
}

static int decode_outcome(Message *message, Outcome *outcome) {
    const char *cause = json_get_string(message->body, "cause");

    for (Cause known = CAUSE_EXITED; cause && known < ELEMENTS(causes); known++)
        if (streq(cause, causes[known]))
            outcome->cause = known;
    if (outcome->cause == CAUSE_NONE)
        return fail(EBADMSG, "Run lacks a known 'cause'");
    return codec_decode(&outcome_schema, message, outcome);
}

static json_t *find_unknown(json_t *record) {
    static const char *const others[] = {"version", "caller_group", "caller_groups", "status",
                                         "cause",   "reason",       "succeeded"};
    AUTO_JSON json_t *rest = must(json_copy(record));

    for (const SchemaField *field = run_schema.fields; field->name; field++)
        json_object_del(rest, field->name);
    for (size_t i = 0; i < ELEMENTS(others); i++)
        json_object_del(rest, others[i]);
    return json_object_size(rest) > 0 ? TAKE(rest) : NULL;
}

int run_from_json(json_t *record, Run **ret) {
    CLEANUP(run_freep) Run *run = run_new();
    Message message = {record};

    if (json_get_number(record, "version") > RECORD_VERSION)
        return fail(ENOTSUP, "it was written by a newer unitbox");

    int r = codec_decode(&run_schema, &message, run);
    if (r >= 0 && run->caller.uid != 0)
        r = decode_groups(&message, &run->caller);
    if (r >= 0 && (run_has_ended(run) || json_object_get(record, "cause")))
        r = decode_outcome(&message, &run->outcome);
    if (r < 0)
        return r;

    run->unknown = find_unknown(record);
    *ret = TAKE(run);
    return 0;
}

int run_to_memfd(const Run *run) {
    AUTO_JSON json_t *record = run_to_json(run);
    return json_to_memfd(record);
}

int run_read_fd(int fd, Run **ret) {
    AUTO_JSON json_t *record = NULL;

    int r = json_read_fd(fd, &record);
    if (r < 0)
        return r;
    return run_from_json(record, ret);
}

const char *run_state(const Run *run) {
    if (!run_has_ended(run))
        return run->paused ? "paused" : "running";
    return run_has_succeeded(run) ? "succeeded" : "failed";
}

PRINTF(1, 0) static char *format_line(const char *format, va_list arguments) {
    char text[TEXT_MAX];

    vsnprintf(text, sizeof(text), format, arguments);
    return text_escape(text);
}

void run_add_note(Run *run, const char *format, ...) {
    va_list arguments;

    va_start(arguments, format);
    strv_take(&run->notes, format_line(format, arguments));
    va_end(arguments);
}

void run_read_usage(Run *run, const char *cgroup, bool alive) {
    CgroupUsage *usage = &run->usage;

    /* Each leaves its figure unknown if it fails. */
    if (alive) {
        cgroup_read_number(cgroup, "memory.current", NULL, &usage->memory);
        cgroup_read_number(cgroup, "pids.current", NULL, &usage->tasks);
    }
    cgroup_read_number(cgroup, "memory.peak", NULL, &usage->memory_peak);
    cgroup_read_number(cgroup, "memory.events", "oom_kill", &usage->oom_kills);
    cgroup_read_number(cgroup, "pids.events", "max", &usage->tasks_refused);
    cgroup_read_number(cgroup, "cpu.stat", "usage_usec", &usage->cpu_usec);
}

const char *cause_name(Cause cause) {
    return causes[cause];
}

void outcome_set(Outcome *outcome, Cause cause, unsigned status, const char *format, ...) {
    va_list arguments;

    va_start(arguments, format);
    string_replace(&outcome->reason, format_line(format, arguments));
    va_end(arguments);
    outcome->cause = cause;
    outcome->status = status;
}

void run_list_clear(RunList *list) {
    for (size_t i = 0; i < list->count; i++)
        run_free(list->items[i]);
    free(list->items);
    *list = (RunList){0};
}
