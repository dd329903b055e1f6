/* Why the run ended. systemd's own verdict will not do: to it, death by SIGTERM is a success, and so is a
 * stop that the command answers by exiting with 0. */

#include <signal.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "finish.h"
#include "run/cgroup.h"
#include "run/manager.h"
#include "run/outcome.h"
#include "run/record.h"

typedef struct Ending {
    int status; /* as a shell would give it; -1 if the main process never ran */
    int signal;
    bool stopped;        /* the unit began to stop while the command was alive */
    uint64_t active_for; /* until then */
} Ending;

static int signal_by_name(const char *name) {
    for (int number = 1; number < SIGRTMIN; number++)
        if (sigabbrev_np(number) && streq(sigabbrev_np(number), name))
            return number;
    if (text_after(name, "RTMIN+"))
        return SIGRTMIN + (int)strtol(text_after(name, "RTMIN+"), NULL, 10);
    return streq(name, "IO") ? SIGIO : (int)strtol(name, NULL, 10);
}

static Ending read_exit(void) {
    const char *code = getenv("EXIT_CODE"), *status = getenv("EXIT_STATUS");

    if (!code || !status)
        return (Ending){.status = -1};
    if (streq(code, "exited"))
        return (Ending){.status = (int)strtol(status, NULL, 10)};
    return (Ending){.status = EXIT_SIGNAL(signal_by_name(status)), .signal = signal_by_name(status)};
}

static int read_stop(Manager *manager, const char *run, Ending *ending) {
    AUTO_FREE char *unit = plan_unit_name("run", run, "service");
    uint64_t left_active, exited, entered_active;

    int r = manager_get_number(manager, unit, "Unit", "ActiveExitTimestampMonotonic", &left_active);
    if (r < 0 || left_active == 0 ||
        (r = manager_get_number(manager, unit, "Service", "ExecMainExitTimestampMonotonic", &exited)) < 0)
        return r;
    ending->stopped = left_active < exited;
    if (ending->stopped && (r = manager_get_number(manager, unit, "Unit", "ActiveEnterTimestampMonotonic",
                                                   &entered_active)) >= 0)
        ending->active_for = left_active - entered_active;
    return r;
}

/* A helper that systemd could not even start has made no report, but its end stops the run. */
static char *find_failed_helper(Manager *manager, const char *run) {
    for (const HelperKind *kind = helper_kinds; kind->name; kind++) {
        AUTO_FREE char *unit = plan_unit_name(kind->name, run, "service"), *result = NULL;

        /* "signal" may be no more than the stop reaching a helper that had only just begun. */
        if (manager_get_string(manager, unit, "Service", "Result", &result) >= 0 &&
            !streq(result, "success") && !streq(result, "signal"))
            return xasprintf("its %s failed; see journalctl -u %s", kind->title, unit);
    }
    return NULL;
}

static void set_own_end(json_t *record, const Limits *limits, const Ending *ending) {
    if (ending->signal == SIGKILL && json_get_number(record, "oom_kills") > 0)
        outcome_set(record, CAUSE_OUT_OF_MEMORY, ending->status, "it ran out of memory (MemoryMax=%s)",
                    format_size(limits->memory_max).text);
    else if (ending->signal)
        outcome_set(record, CAUSE_SIGNAL, ending->status, "the command was killed by signal %d (%s)",
                    ending->signal, strsignal(ending->signal));
    else
        outcome_set(record, CAUSE_EXITED, ending->status, "the command exited");
}

/* The overlay stage or the monitor ended the run, and said why. */
static void take_word(json_t *record, const json_t *word, const Ending *ending) {
    static const char *const members[] = {"status", "cause", "reason", "succeeded"};

    for (size_t i = 0; i < ELEMENTS(members); i++)
        json_object_set(record, members[i], json_object_get(word, members[i]));
    if ((outcome_is(record, CAUSE_STOPPED) || outcome_is(record, CAUSE_CALLER_GONE)) && ending->status > 0)
        json_put_number(record, "status", (uint64_t)ending->status);
}

static void set_not_started(json_t *record, const json_t *word, const Ending *ending,
                            const char *helper_failure) {
    const char *reason = json_get_string(word, "reason");

    if (reason && !json_get_boolean(word, "main_gone"))
        take_word(record, word, ending);
    else if (helper_failure)
        outcome_set(record, CAUSE_NOT_STARTED, EXIT_UNITBOX, "%s", helper_failure);
    else if (reason && ending->signal)
        outcome_set(record, CAUSE_NOT_STARTED, ending->status, "it was stopped while it was being set up");
    else
        outcome_set(record, CAUSE_NOT_STARTED, EXIT_UNITBOX,
                    "systemd could not set it up; see journalctl -u unitbox-run-%s",
                    json_get_string(record, "run"));
}

static void set_outcome(Stage *stage, const json_t *word, const char *reported_failure) {
    const char *run = json_get_string(stage->record, "run"), *result = getenv("SERVICE_RESULT");
    const Limits *limits = &stage->policy->limits;
    bool started = json_get_boolean(word, "started") && !outcome_is(word, CAUSE_NOT_STARTED);
    json_t *record = stage->record;
    Ending ending = read_exit();
    AUTO_MANAGER manager = {0};

    if (read_stop(&manager, run, &ending) < 0) {
        outcome_set(record, CAUSE_LOST, EXIT_UNITBOX, "%s", failure_message());
        return;
    }

    AUTO_FREE char *found =
        !reported_failure && (ending.stopped || !started) ? find_failed_helper(&manager, run) : NULL;
    const char *helper_failure = reported_failure ? reported_failure : found;

    if (!started)
        set_not_started(record, word, &ending, helper_failure);
    else if (helper_failure)
        outcome_set(record, CAUSE_HELPER_FAILED, EXIT_UNITBOX, "%s", helper_failure);
    else if (json_get_string(word, "cause"))
        take_word(record, word, &ending);
    else if (result && streq(result, "timeout") && ending.active_for + 1 >= limits->runtime_max_usec)
        outcome_set(record, CAUSE_TIME_LIMIT, EXIT_TIME_LIMIT, "it reached its time limit (RuntimeMaxSec=%s)",
                    format_duration(limits->runtime_max_usec).text);
    else if (ending.stopped)
        outcome_set(record, CAUSE_STOPPED, ending.status > 0 ? ending.status : EXIT_SIGNAL(SIGTERM),
                    "it was stopped");
    else if (ending.status < 0 || (ending.status == 0 && (!result || !streq(result, "success"))))
        outcome_set(record, CAUSE_HELPER_FAILED, EXIT_UNITBOX,
                    "one of its stages failed; see journalctl -u unitbox-run-%s", run);
    else
        set_own_end(record, limits, &ending);
}

void cause_decide(Stage *stage, const Shelf *shelf, const char *helper_failure) {
    const Limits *limits = &stage->policy->limits;
    json_t *record = stage->record;
    AUTO_FREE char *cgroup = NULL;

    if (cgroup_of("/proc/self", &cgroup) >= 0) {
        cgroup_read_usage(cgroup, false, record);
        /* The agent is dead, and its limit must not cost it its changes while they are being sealed. */
        AUTO_FREE char *limit = xasprintf(CGROUP_ROOT "%s/memory.max", cgroup);
        if (limits->memory_max != UNLIMITED)
            file_write(AT_FDCWD, limit, 0, "max", strlen("max"));
    }
    set_outcome(stage, shelf->notes, helper_failure);

    uint64_t kills = json_get_number(record, "oom_kills");
    if (kills > 0 && !outcome_is(record, CAUSE_OUT_OF_MEMORY))
        record_add_note(record, "%s of its processes ran out of memory and %s killed (MemoryMax=%s)",
                        format_number(kills).text, kills == 1 ? "was" : "were",
                        format_size(limits->memory_max).text);
    if (json_get_number(record, "tasks_refused") > 0)
        record_add_note(record, "it was refused a new process or thread (TasksMax=%s)",
                        format_number(limits->tasks_max).text);
}
