#include "run/ending.h"

#include <sys/wait.h>

#include "base/fail.h"
#include "base/quantity.h"
#include "base/text.h"
#include "run/live.h"
#include "run/record.h"
#include "run/scratch.h"

static uint64_t known(uint64_t count) {
    return count == NUMBER_UNKNOWN ? 0 : count;
}

/* Without init's report, the command was killed along with it. */
static int signal_of(const Ending *ending) {
    if (!ending->exited)
        return SIGKILL;
    return WIFSIGNALED(ending->wait_status) ? WTERMSIG(ending->wait_status) : 0;
}

/* As a shell would give it. */
static unsigned status_of(const Ending *ending) {
    int signal = signal_of(ending);
    return (unsigned)(signal ? EXIT_SIGNAL(signal) : WEXITSTATUS(ending->wait_status));
}

static void judge_not_started(const Ending *ending, Run *run) {
    const Outcome *decided = &ending->decided;

    if (ending->helper_failure && (!decided->reason || ending->decided_on_symptom))
        outcome_set(&run->outcome, CAUSE_NOT_STARTED, EXIT_UNITBOX, "%s", ending->helper_failure);
    else if (decided->reason)
        outcome_set(&run->outcome, CAUSE_NOT_STARTED, decided->status, "%s", decided->reason);
    else
        outcome_set(&run->outcome, CAUSE_NOT_STARTED, EXIT_UNITBOX,
                    "systemd could not set it up; see journalctl -u unitbox-run-%s", run->name);
}

/* A stop is no success, even if the command answers it by exiting with 0. */
static void judge_decided(const Ending *ending, Run *run) {
    const Outcome *decided = &ending->decided;
    bool asked = decided->cause == CAUSE_STOPPED || decided->cause == CAUSE_CALLER_GONE;
    unsigned status = asked && status_of(ending) != 0 ? status_of(ending) : decided->status;

    outcome_set(&run->outcome, decided->cause, status, "%s", decided->reason);
}

static void judge_own_end(const Ending *ending, Run *run) {
    int signal = signal_of(ending);
    unsigned status = status_of(ending);

    if (signal == SIGKILL && known(run->usage.oom_kills) > 0)
        outcome_set(&run->outcome, CAUSE_OUT_OF_MEMORY, status, "it ran out of memory (MemoryMax=%s)",
                    format_size(ending->memory_max).text);
    else if (!ending->exited)
        outcome_set(&run->outcome, CAUSE_SIGNAL, status,
                    "its init was killed or kept stopped, and the command was killed with it");
    else if (signal)
        outcome_set(&run->outcome, CAUSE_SIGNAL, status, "the command was killed by signal %d (%s)", signal,
                    strsignal(signal));
    else
        outcome_set(&run->outcome, CAUSE_EXITED, status, "the command exited");
}

static void note_limits(const Ending *ending, Run *run) {
    uint64_t kills = known(run->usage.oom_kills);

    if (kills > 0 && run->outcome.cause != CAUSE_OUT_OF_MEMORY)
        run_add_note(run, "%s of its processes ran out of memory and %s killed (MemoryMax=%s)",
                     format_number(kills).text, kills == 1 ? "was" : "were",
                     format_size(ending->memory_max).text);
    if (known(run->usage.tasks_refused) > 0)
        run_add_note(run, "it was refused a new process or thread (TasksMax=%s)",
                     format_number(ending->tasks_max).text);
}

void ending_judge(const Ending *ending, Run *run) {
    if (!ending->supervised)
        outcome_set(
            &run->outcome, CAUSE_LOST, EXIT_UNITBOX,
            "it ended without a report: its supervisor was killed or could not start, or the host went "
            "down; see journalctl -u unitbox-supervisor-%s",
            run->name);
    else if (!ending->started)
        judge_not_started(ending, run);
    else if (ending->helper_failure)
        outcome_set(&run->outcome, CAUSE_HELPER_FAILED, EXIT_UNITBOX, "%s", ending->helper_failure);
    else if (ending->decided.cause != CAUSE_NONE)
        judge_decided(ending, run);
    else
        judge_own_end(ending, run);
    note_limits(ending, run);
}

static const char *number_field(uint64_t number, Formatted *buffer) {
    *buffer = format_number(number);
    return number == NUMBER_UNKNOWN ? NULL : buffer->text;
}

static int audit_exit(const Run *run, Audit *audit) {
    const Outcome *outcome = &run->outcome;
    bool lost_a_process = known(run->usage.oom_kills) > 0 && outcome->cause != CAUSE_OUT_OF_MEMORY;
    Formatted status = format_number(outcome->status), memory, cpu, kills;

    return audit_emit(audit, AUDIT_EXIT,
                      AUDIT_FIELDS({"STATUS", status.text}, {"CAUSE", cause_name(outcome->cause)},
                                   {"RESULT", run_has_succeeded(run) ? "succeeded" : "failed"},
                                   {"MEMORY_PEAK", number_field(run->usage.memory_peak, &memory)},
                                   {"CPU_USEC", number_field(run->usage.cpu_usec, &cpu)},
                                   {"OOM_KILLS", number_field(run->usage.oom_kills, &kills)}),
                      "Run %s ended with status %s: %s%s", run->name, status.text, outcome->reason,
                      lost_a_process ? "; a process in it ran out of memory" : "");
}

int ending_record(Run *run, Audit *audit) {
    run->ended = now_usec(CLOCK_REALTIME);
    run->paused = false;
    if (run->outcome.cause == CAUSE_LOST && run->workspace && scratch_exists(run->invocation))
        run_add_note(run, "what it had changed is kept: unitbox diff %s, then apply or discard", run->name);
    if (audit_exit(run, audit) < 0)
        run_add_note(run, "the audit has no exit entry: %s", failure_message());

    if (record_write(run) >= 0) {
        live_remove(run->invocation);
        return 0;
    }

    /* The disk is full, but /run is not on it. The next reader moves the record from there. */
    run_add_note(run, "its record could not be stored yet: %s", failure_message());
    return live_leave_record(run);
}

AuditSubject run_audit_subject(const Run *run) {
    return (AuditSubject){run->name, run->invocation, run->policy, run->tenant, run->parameters};
}

int run_open_audit(const Run *run, const char *source, Audit **ret) {
    const AuditSubject subject = run_audit_subject(run);
    return audit_new(&subject, source, ret);
}

int run_audit_access(Audit *audit, uid_t caller, const char *action, const char *detail) {
    Formatted by = format_number(caller);

    return audit_emit(audit, AUDIT_ACCESS,
                      AUDIT_FIELDS({"ACTION", action}, {"CALLER", by.text}, {"DETAIL", detail}),
                      "User %s: %s%s%s", by.text, action, detail ? " " : "", detail ?: "");
}
