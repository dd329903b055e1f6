/* Further commands in a live run. Init spawns them as it did the run's own, and with the same variables.
 *
 * One is kept until it has ended and its caller has closed the control channel. Only then has the caller read
 * all that the command wrote, and init can take over the pipes from it. */

#include <poll.h>
#include <sys/wait.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "plan/plan.h"
#include "run/control.h"
#include "supervisor.h"

#define EXECS_MAX 1024

struct Exec {
    Supervisor *supervisor;
    unsigned id;
    ExecRequest request;
    Spawned spawned;
    bool told; /* the caller and the audit have its end */
    bool ended;
    Outcome decided;
    unsigned early_request; /* came before the command had a process */
    sd_event_source *control, *timer;
    bool wants_refusals;
    ToldRefusals told_refusals;
};

static void exec_free(Exec *exec) {
    Supervisor *supervisor = exec->supervisor;

    for (size_t i = 0; i < supervisor->n_execs; i++)
        if (supervisor->execs[i] == exec)
            supervisor->execs[i] = supervisor->execs[--supervisor->n_execs];
    sd_event_source_disable_unref(exec->control);
    sd_event_source_disable_unref(exec->timer);
    exec_request_clear(&exec->request);
    spawned_clear(&exec->spawned);
    free(exec->decided.reason);
    free(exec);
}

/* What the command has left running may still write. */
static void retire(Exec *exec) {
    const FdList *outputs = &exec->request.output_fds;

    for (size_t i = 0; i < outputs->count; i++) {
        struct pollfd output = {outputs->items[i]};
        if (output.fd >= 0 && poll(&output, 1, 0) == 0)
            sandbox_tell(exec->supervisor, &discard_schema, &(Discard){output.fd});
    }
    exec_free(exec);
}

static Exec *find(const Supervisor *supervisor, unsigned id) {
    for (size_t i = 0; i < supervisor->n_execs; i++)
        if (supervisor->execs[i]->id == id && !supervisor->execs[i]->ended)
            return supervisor->execs[i];
    return NULL;
}

static int audit_exec(const Exec *exec, const Outcome *outcome) {
    const ExecRequest *request = &exec->request;
    Formatted by = format_number(request->caller), id = format_number(exec->id);
    Formatted status = format_number(outcome ? outcome->status : 0);
    Audit *audit = exec->supervisor->audit;

    if (request->copy) {
        AUTO_FREE char *action = xasprintf("copy-%s", request->copy);
        return outcome ? 0 : run_audit_access(audit, request->caller, action, request->program);
    }
    if (!outcome)
        return audit_emit(audit, AUDIT_EXEC,
                          AUDIT_FIELDS({"STATE", "started"}, {"COMMAND_ID", id.text}, {"CALLER", by.text},
                                       {"PROGRAM", request->program}),
                          "User %s starts %s as command %s", by.text, request->program, id.text);
    return audit_emit(audit, AUDIT_EXEC,
                      AUDIT_FIELDS({"STATE", "ended"}, {"COMMAND_ID", id.text}, {"CALLER", by.text},
                                   {"PROGRAM", request->program}, {"STATUS", status.text},
                                   {"CAUSE", cause_name(outcome->cause)}),
                      "Command %s ended with status %s: %s", id.text, status.text, outcome->reason);
}

/* By the rules for a run's own command. */
static int tell_end(Exec *exec, const Ending *ending) {
    CLEANUP(run_freep) Run *judged = run_new();
    const Outcome *outcome = &judged->outcome;

    if (exec->told)
        return 0;
    if (exec->wants_refusals)
        refusals_catch_up(exec->supervisor);
    exec->told = true;
    ending_judge(ending, judged);
    int r = audit_exec(exec, outcome);
    caller_tell(exec->request.control_fd, json_pack("{si, ss, ss}", "status", (int)outcome->status, "cause",
                                                    cause_name(outcome->cause), "reason", outcome->reason));
    return r;
}

/* Init is frozen too, and kills the command only after `resume`. Its caller need not wait for that, since the
 * command will not run again. */
static int abandon_paused(Exec *exec) {
    caller_pass_signal(&exec->spawned, SIGSTOP | CONTROL_GROUP);
    return tell_end(exec, &(Ending){.supervised = true, .started = true, .decided = exec->decided});
}

static int on_overdue(sd_event_source *source, uint64_t now, void *userdata);

static int set_timer(Exec *exec, uint64_t usec) {
    exec->timer = sd_event_source_disable_unref(exec->timer);
    int r = sd_event_add_time(exec->supervisor->event, &exec->timer, CLOCK_MONOTONIC,
                              now_usec(CLOCK_MONOTONIC) + usec, USEC_PER_MSEC, on_overdue, exec);
    return r < 0 ? fail(r, "cannot set a timer: %m") : 0;
}

static int on_overdue(sd_event_source *source, uint64_t now, void *userdata) {
    Exec *exec = userdata;

    if (exec->decided.cause == CAUSE_NONE)
        outcome_set(&exec->decided, CAUSE_TIME_LIMIT, EXIT_TIME_LIMIT, "it reached its time-out of %s",
                    format_duration(exec->request.timeout_usec).text);
    /* The agent may have stopped init, so this is repeated until the end is reported. */
    if (!exec->told || !exec->supervisor->run->paused)
        sandbox_tell(exec->supervisor, &kill_tree_schema, &(KillTree){exec->spawned.pid});
    int r = exec->supervisor->run->paused && exec->spawned.pid != 0 ? abandon_paused(exec) : 0;
    if (r < 0)
        return r;
    return set_timer(exec, STOP_GRACE_USEC);
}

static int obey(Exec *exec, unsigned request) {
    unsigned signal = request & CONTROL_SIGNAL;

    if (exec->told)
        return 0;
    if (exec->spawned.pid == 0) {
        exec->early_request = exec->early_request & CONTROL_STOP ? exec->early_request : request;
        return 0;
    }
    caller_pass_signal(&exec->spawned, request);
    if (!(request & CONTROL_STOP) || exec->decided.cause != CAUSE_NONE)
        return 0;
    outcome_set(&exec->decided, CAUSE_STOPPED, EXIT_SIGNAL(signal), "it was stopped");
    return set_timer(exec, STOP_GRACE_USEC);
}

static int on_control(sd_event_source *source, int fd, uint32_t events, void *userdata) {
    Exec *exec = userdata;
    unsigned request = caller_read_request(fd);

    if (request == CONTROL_READER_LEFT) {
        for (size_t i = 0; i < exec->request.output_fds.count; i++)
            closep(&exec->request.output_fds.items[i]);
        return 0;
    }
    if (request != 0)
        return obey(exec, request);

    exec->control = sd_event_source_disable_unref(exec->control);
    if (!exec->ended)
        return obey(exec, SIGTERM | CONTROL_GROUP | CONTROL_STOP);
    retire(exec);
    return 0;
}

static int finish(Exec *exec, const Ending *ending) {
    exec->ended = true;
    exec->timer = sd_event_source_disable_unref(exec->timer);
    int r = tell_end(exec, ending);
    if (!exec->control)
        retire(exec);
    return r;
}

int exec_hear_exited(Supervisor *supervisor, const Exited *exited) {
    Exec *exec = find(supervisor, exited->id);

    if (!exec)
        return fail(EBADMSG, "init reported on a command that it was not given");
    return finish(exec, &(Ending){.supervised = true,
                                  .started = !exited->failure,
                                  .exited = true,
                                  .wait_status = (int)exited->wait_status,
                                  .decided = exited->failure ? (Outcome){0} : exec->decided,
                                  .helper_failure = exited->failure});
}

void execs_tell_refusal(const Supervisor *supervisor, const RefusalNotice *notice) {
    for (size_t i = 0; i < supervisor->n_execs; i++) {
        Exec *exec = supervisor->execs[i];

        if (exec->wants_refusals && !exec->told)
            refusal_tell(exec->request.control_fd, &exec->told_refusals, notice);
    }
}

void execs_finish(Supervisor *supervisor) {
    char reason[] = "the run ended";

    for (size_t i = supervisor->n_execs; i-- > 0;)
        if (!supervisor->execs[i]->ended)
            finish(supervisor->execs[i], &(Ending){.supervised = true,
                                                   .started = true,
                                                   .decided = {CAUSE_STOPPED, EXIT_SIGNAL(SIGKILL), reason}});
}

int exec_hear_spawned(Supervisor *supervisor, Message *message) {
    CLEANUP(spawned_clear) Spawned spawned = {0};

    int r = spawned_decode(message, &spawned);
    if (r < 0)
        return r;
    Exec *exec = find(supervisor, spawned.id);
    if (!exec || exec->spawned.pid != 0)
        return fail(EBADMSG, "init reported on a command that it was not given");

    exec->spawned = spawned;
    spawned = (Spawned){0};
    caller_tell_started(exec->request.control_fd, &exec->spawned);
    /* The time-out found nothing to kill. */
    if (exec->decided.cause == CAUSE_TIME_LIMIT)
        return set_timer(exec, 0);
    return exec->early_request ? obey(exec, exec->early_request) : 0;
}

static int send_command(Supervisor *supervisor, const Exec *exec) {
    const Command *own = &supervisor->claim.command, *given = &exec->request.command;
    AUTO_FREE char *folder =
        given->folder[0] == '/' ? xstrdup(given->folder) : xasprintf("%s/%s", own->folder, given->folder);
    Command command = *given;

    command.id = exec->id;
    command.folder = folder;
    command.extra_environment_fd = given->environment_fd;
    command.environment_fd = own->environment_fd;
    command.placeholders = own->placeholders;
    command.keeps_orphans = exec->request.timeout_usec != UNLIMITED;

    int r = sandbox_give_streams(supervisor, &command);
    if (r < 0)
        return r;
    return sandbox_tell(supervisor, &command_schema, &command);
}

static int watch(Exec *exec) {
    int r = sd_event_add_io(exec->supervisor->event, &exec->control, exec->request.control_fd, EPOLLIN,
                            on_control, exec);
    if (r < 0)
        return fail(r, "cannot add to the event loop: %m");
    return exec->request.timeout_usec == UNLIMITED ? 0 : set_timer(exec, exec->request.timeout_usec);
}

int exec_start(Supervisor *supervisor, ExecRequest *request) {
    if (supervisor->run->paused)
        return fail(EBUSY, "it is paused; `unitbox resume` lets it go on");
    if (supervisor->n_execs == EXECS_MAX)
        return fail(EBUSY, "it has %d commands under way", EXECS_MAX);

    Exec *exec = *ARRAY_APPEND(supervisor->execs, supervisor->n_execs) = xcalloc(1, sizeof(Exec));
    *exec = (Exec){supervisor, supervisor->last_id + 1, *request};
    exec->wants_refusals = request->command.wants_refusals;
    *request = (ExecRequest){0};

    int r = watch(exec);
    if (r >= 0)
        r = audit_exec(exec, NULL);
    if (r >= 0)
        r = send_command(supervisor, exec);
    if (r < 0) {
        exec_free(exec);
        return r;
    }
    command_clear(&exec->request.command);
    supervisor->last_id = exec->id;
    supervisor->idle = false;
    return 0;
}
