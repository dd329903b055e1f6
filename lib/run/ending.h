#pragma once

/* The one way in which a run ends, whether its supervisor sees it through or someone finds that gone. */

#include "audit/audit.h"
#include "run/run.h"

/* All that is known of how it came to its end. */
typedef struct Ending {
    bool supervised; /* false if the supervisor is gone; nothing else is known then */
    bool started;    /* the command was spawned */
    bool exited;     /* init has told how it ended, in `wait_status` */
    int wait_status;
    Outcome decided;            /* what the supervisor ended it for, if it did */
    bool decided_on_symptom;    /* a helper's failure would be the better explanation */
    const char *helper_failure; /* or NULL */
    uint64_t memory_max, tasks_max;
} Ending;

/* Sets the run's outcome, and adds the notes on its limits. A pure function of its arguments. */
void ending_judge(const Ending *ending, Run *run);

/* Writes the exit entry and the ended record, and removes the live file. */
int ending_record(Run *run, Audit *audit);

/* The `access` entry. `detail` is a path or a port, or NULL. */
int run_audit_access(Audit *audit, uid_t caller, const char *action, const char *detail);

AuditSubject run_audit_subject(const Run *run);
int run_open_audit(const Run *run, const char *source, Audit **ret);
