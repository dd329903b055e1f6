#pragma once

/* A run: one command in one sandbox, for one caller. Its JSON form is the record, which is stored on disk and
 * shown by the verbs. docs/architecture.md lists the members. */

#include "base/strv.h"
#include "base/user.h"
#include "ipc/codec.h"

#define RECORD_VERSION 1

#define EXIT_TIME_LIMIT 124
#define EXIT_UNITBOX 125
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127
#define EXIT_SIGNAL(number) (128 + (number))

typedef enum Cause {
    CAUSE_NONE,
    CAUSE_EXITED,
    CAUSE_SIGNAL,
    CAUSE_OUT_OF_MEMORY,
    CAUSE_TIME_LIMIT,
    CAUSE_STOPPED,
    CAUSE_CALLER_GONE,
    CAUSE_DISK_FULL,
    CAUSE_OUTPUT_LIMIT,
    CAUSE_NOT_STARTED,
    CAUSE_HELPER_FAILED,
    CAUSE_LOST,
    CAUSE_CLOSED, /* a run without a command was stopped */
    CAUSE_IDLE,
} Cause;

typedef struct Outcome {
    Cause cause;
    unsigned status;
    char *reason; /* completes "Run NAME ended: …" */
} Outcome;

/* From the run's cgroup. Each is NUMBER_UNKNOWN without its controller; the first two also once it has ended.
 */
typedef struct CgroupUsage {
    uint64_t memory, tasks;
    uint64_t memory_peak, oom_kills, tasks_refused, cpu_usec;
} CgroupUsage;

typedef struct Run {
    char *name, *invocation;
    Caller caller;
    char *policy, *policy_hash, *tenant;
    char *program, *command; /* cut short and escaped; empty for a run without a command */
    char *workspace, *base, *continues;
    char *pnpm_store; /* see launch/pnpm.c */
    Strv parameters;  /* NAME=VALUE */
    Strv read_only;
    Strv shown, imported; /* the files that were opened with the caller's rights */
    Strv caches;          /* their keys, in the policy's order */
    char *home;           /* the key of its persistent home */
    bool nested_sandbox, detached, warm, paused;
    bool has_output;         /* it has ended, and left some in the journal */
    uint64_t started, ended; /* CLOCK_REALTIME; `ended` is NUMBER_UNKNOWN until then */
    Outcome outcome;
    CgroupUsage usage;
    Strv notes;      /* lines for the caller's standard error */
    json_t *unknown; /* the members that this version has no use for */
} Run;

Run *run_new(void);
void run_free(Run *run);
DEFINE_CLEANUP(Run *, run_free)

json_t *run_to_json(const Run *run);
int run_from_json(json_t *record, Run **ret);
/* The same in a sealed file in memory, for another process. The first returns its descriptor. */
int run_to_memfd(const Run *run);
int run_read_fd(int fd, Run **ret);

static inline bool run_has_ended(const Run *run) {
    return run->ended != NUMBER_UNKNOWN;
}

static inline bool run_has_succeeded(const Run *run) {
    Cause cause = run->outcome.cause;
    return (cause == CAUSE_EXITED || cause == CAUSE_CLOSED) && run->outcome.status == 0;
}

/* "running", "paused", "succeeded" or "failed". */
const char *run_state(const Run *run);

PRINTF(2, 3) void run_add_note(Run *run, const char *format, ...);

/* `alive` adds the figures that mean something only then. */
void run_read_usage(Run *run, const char *cgroup, bool alive);

const char *cause_name(Cause cause);
PRINTF(4, 5) void outcome_set(Outcome *outcome, Cause cause, unsigned status, const char *format, ...);

typedef struct RunList {
    Run **items;
    size_t count;
} RunList;

void run_list_clear(RunList *list);
