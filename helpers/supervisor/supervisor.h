#pragma once

/* The supervisor owns one sandbox and, once that is claimed, its run. It lives in a unit of its own, outside
 * the agent's limits, and is the only process that hears from all the others: the launcher, the caller, the
 * overlay stage, init and the helpers.
 *
 *   POOLED    No caller yet. Every sandbox begins here; a cold one finds its claim waiting.
 *   STARTING  Claimed. The view is being finished, the tokens minted and the audit read back.
 *   RUNNING   The command has been spawned, if there is one. Further commands come and go. It can be paused.
 *   ENDING    The event loop has been left. end.c goes through the rest in order, and blocks where it must.
 *   ENDED     The record is written and the caller has it.
 *
 * A handler that returns an error ends the run with that message. */

#include <sys/stat.h>
#include <systemd/sd-event.h>

#include "audit/audit.h"
#include "budget/ledger.h"
#include "ipc/messages.h"
#include "policy/policy.h"
#include "run/ending.h"

/* The unit's standard input is the live file. Its standard output is the channel from the launcher. */
#define LAUNCHER_FD STDOUT_FILENO

typedef enum State {
    STATE_POOLED,
    STATE_STARTING,
    STATE_RUNNING,
    STATE_ENDING,
    STATE_ENDED,
} State;

typedef enum HelperRole {
    HELPER_PROXY,
    HELPER_TOKEN,
    HELPER_SSH,
    HELPER_CACHE,
    N_HELPERS,
} HelperRole;

typedef struct Supervisor Supervisor;

typedef struct HelperLink {
    Supervisor *supervisor;
    HelperRole role;
    int fd; /* -1 if the run has no such helper */
    bool launched, configured, ready, over;
    unsigned n_messages, n_notices;
    char *failure;
    Strv notes;
    int rotations_fd; /* 0 unless it holds the secrets of credentials */
} HelperLink;

/* The refusals that one caller has been sent. */
typedef struct ToldRefusals {
    unsigned kinds[REFUSAL_KINDS_MAX + 1];
    size_t count;
} ToldRefusals;

/* A further command, or a copy. */
typedef struct Exec Exec;
typedef struct Capture Capture;

struct Supervisor {
    sd_event *event;
    State state;
    SupervisorSetup setup;
    HelperLink helpers[N_HELPERS];

    /* The sandbox, as the overlay stage has reported it. */
    StageReady sandbox;
    Layers layers;
    struct stat upper_at_start;
    bool sandbox_ready, view_ready, owes_ping;
    unsigned pings_out;

    /* From the claim on. */
    Claim claim;
    Run *run;
    Audit *audit;
    Spawned command;
    int control_fd;                /* on which the proxy takes new rules */
    int tokens_fd;                 /* the proxy's end of its channel to the token helper */
    int requests_fd;               /* on which this process takes requests */
    int publishers_fd, publish_fd; /* the two ends of the channel from the publishers to the proxy */
    int journal_fd;
    FdList publishers; /* the channels to those */
    size_t publishers_started;
    Policy *policy; /* once supervisor_read_policy() has needed it */
    Ledger *ledger;
    int budgets_fd;  /* 0 until the proxy is set up */
    int refusals_fd; /* likewise */
    unsigned n_questions;
    uint64_t output_cost, scratch_free;
    char *line; /* of the output, so far */
    size_t line_size;

    Exec **execs;
    size_t n_execs;
    unsigned last_id; /* of the last command that init was sent */
    bool idle;        /* no process of the agent's is alive */
    sd_event_source *idle_timer;
    int terminal_fd;           /* the channel to the worker that holds a detached terminal */
    sd_event_source *attached; /* it owns the control channel of whoever is attached */

    ToldRefusals told_refusals; /* to the caller, or to whoever is attached */

    Capture *captures; /* those under way */
    bool has_captured;

    Ending ending;
    bool alone;           /* init has said that the command left no process */
    bool interrupted;     /* the command was passed a signal that asks it to end */
    bool systemd_stopped; /* the agent's unit is being stopped, and the helpers' with it */
};

/* supervisor.c. `userdata` of a handler is the supervisor, and its source lasts as long as the loop. */
int supervisor_watch(Supervisor *supervisor, int fd, sd_event_io_handler_t handler, void *userdata);
int supervisor_after(Supervisor *supervisor, uint64_t usec, sd_event_time_handler_t handler);
int source_stop(sd_event_source *source);
/* Ends the run for that reason, unless it is ending for another. The command gets `signal`, and SIGKILL after
 * its grace. */
PRINTF(5, 6)
int supervisor_stop(Supervisor *supervisor, Cause cause, unsigned status, int signal, const char *format,
                    ...);
/* For a stop by systemd or root. */
int supervisor_hear_stop(Supervisor *supervisor);
void supervisor_signal(const Supervisor *supervisor, int signal);
int supervisor_read_policy(Supervisor *supervisor);

/* confine.c */
int confine(void);

/* sandbox.c: the overlay stage and init. */
int sandbox_watch(Supervisor *supervisor);
int sandbox_ping(Supervisor *supervisor);
int sandbox_hear_ping(Supervisor *supervisor);
void sandbox_drop_streams(Supervisor *supervisor);
int sandbox_spawn(Supervisor *supervisor);
/* Lets the overlay stage and init exit, and gives them a moment for that. */
void sandbox_release(const Supervisor *supervisor);
/* Sends a message to init, even if the agent has stopped it. It never waits. */
int sandbox_tell(const Supervisor *supervisor, const Schema *schema, const void *message);
int sandbox_give_streams(const Supervisor *supervisor, const Command *command);
/* Returns once nothing that the command started is alive. */
void sandbox_kill(Supervisor *supervisor);

/* start.c: the launcher. */
int start_watch(Supervisor *supervisor);
/* Spawns the command if all is ready. */
int start_proceed(Supervisor *supervisor);
/* For a sandbox that ends unclaimed: finds the run that it was made for, if there is one. */
void start_collect(Supervisor *supervisor);

/* helpers.c */
int helpers_watch(Supervisor *supervisor);
int helpers_configure(Supervisor *supervisor);
bool helpers_are_ready(const Supervisor *supervisor);
int helpers_await_demand(Supervisor *supervisor);
/* Waits until they have revoked and audited all they had to. Returns why one of them failed, or NULL. */
char *helpers_finish(Supervisor *supervisor);

/* budgets.c and questions.c. Each gives the proxy's end of a channel. */
int budgets_watch(Supervisor *supervisor, int *ret_proxy_fd);
int questions_watch(Supervisor *supervisor, int *ret_proxy_fd);
/* Once the proxy has gone: charges the tokens that it reported last. */
void budgets_finish(Supervisor *supervisor);

/* refusals.c */
int refusals_watch(Supervisor *supervisor, int *ret_proxy_fd);
/* Passes on those that wait. */
void refusals_catch_up(Supervisor *supervisor);
int refusal_pass_on(Supervisor *supervisor, Message *message);
void refusal_tell(int control_fd, ToldRefusals *told, const RefusalNotice *notice);

/* caller.c */
int caller_watch(Supervisor *supervisor);
/* Before the overlay stage gets the claim. */
int caller_relay_progress(Supervisor *supervisor);
/* Reads one message. Returns a request as lib/run/control.h has it, or 0 at the channel's end. */
unsigned caller_read_request(int control_fd);
void caller_pass_signal(const Spawned *command, unsigned request);
/* Takes the terminal out of `command`. */
int caller_tell_started(int control_fd, Spawned *command);
void caller_tell(int control_fd, json_t *ended);
void caller_tell_ended(const Supervisor *supervisor);

/* requests.c: the socket on which root asks for a caller. */
int requests_listen(Supervisor *supervisor);
int requests_watch(Supervisor *supervisor);
int supervisor_set_paused(Supervisor *supervisor, bool paused);
/* The run is frozen while it is paused or a capture holds it. */
int supervisor_freeze(const Supervisor *supervisor, bool paused);

/* capture.c */
int capture_hear(Supervisor *supervisor, Message *message);
bool captures_hold(const Supervisor *supervisor);
void captures_cancel(Supervisor *supervisor);

/* exec.c */
int exec_start(Supervisor *supervisor, ExecRequest *request);
int exec_hear_spawned(Supervisor *supervisor, Message *message);
int exec_hear_exited(Supervisor *supervisor, const Exited *exited);
void execs_tell_refusal(const Supervisor *supervisor, const RefusalNotice *notice);
/* For those that the run's end has killed. */
void execs_finish(Supervisor *supervisor);

/* idle.c: when a run without a command ends. */
int idle_hear(Supervisor *supervisor, Message *message);
/* Starts or stops the clock, after a change or a call. */
int idle_review(Supervisor *supervisor);

/* terminal.c: a detached run's terminal. */
int terminal_start(Supervisor *supervisor);
int terminal_attach(Supervisor *supervisor, AttachRequest *request);
void terminal_tell_ended(const Supervisor *supervisor);

/* ports.c. An `inner_port` of 0 stands for the policy's. Returns the host's port. */
int ports_publish(Supervisor *supervisor, unsigned inner_port);
/* Returns once they are free. */
void ports_close(const Supervisor *supervisor);

/* output.c: a detached run's output. */
int output_start(Supervisor *supervisor);
void output_drain(Supervisor *supervisor);

/* storage.c: keeps the run from filling the host's disk. */
int storage_watch(Supervisor *supervisor);

/* files.c: keeps what is to be kept of the scratch space. The run's outcome is set. */
int files_finish(Supervisor *supervisor);

/* end.c */
int end(Supervisor *supervisor);
