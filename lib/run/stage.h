#pragma once

/* What the stages of a run's unit (init, overlay, finish) share. systemd gives them all the same descriptors
 * and holds those until the unit is gone, so nothing passes through properties, which every user can read.
 *
 * Standard input is the live file: "record", "settings", the "proxy" unit, and the "terminal" and
 * "workspace".
 *
 * Standard output is the "line", a channel whose queue serves as a shelf. The launcher leaves the parcel
 * there. Init and the overlay stage only peek at it; the finish stage takes it, and then whatever the overlay
 * stage and the monitor put behind it. The parcel's descriptors:
 *
 *   "init", "overlay"            the two ends of a channel between those stages
 *   "caller"                     a channel to the launcher
 *   "shelf"                      the line's other end
 *   "to_proxy", "proxy_input"    the two ends of the proxy's standard input
 *   "egress", "token", "cache"   the helpers' status channels */

#include "audit/audit.h"
#include "base/channel.h"
#include "policy/policy.h"

#define STAGE_LINE_FD STDOUT_FILENO

/* Inside the run. */
#define AGENT_USER "agent"
#define AGENT_HOME "/home/" AGENT_USER

/* In the scratch space: the upper layers of the workspace, a worktree's git folder and each cache. */
#define SCRATCH_UPPER "upper"
#define SCRATCH_GIT_UPPER "git"
#define SCRATCH_CACHE "cache-%zu"

/* A root stage. */
typedef struct Stage {
    json_t *live;
    json_t *record; /* part of `live` */
    Policy *policy;
    Message parcel;
    Audit *audit;
    int host_fd; /* a pidfd of PID 1 */
    int shelf_fd;
} Stage;

/* Reads the live file and moves to the host's mount namespace, as root stages start inside RootDirectory=
 * too. `flags` is MSG_PEEK to leave the parcel on the shelf. */
int stage_init(Stage *stage, const char *name, int flags);
void stage_deinit(Stage *stage);

/* Whether the sandbox is waiting in a pool. It is no run yet, and has neither a record on disk nor an audit.
 */
static inline bool stage_is_standby(const Stage *stage) {
    return json_get_boolean(stage->live, "standby");
}

/* Reads the live file again, which the launcher that claims the sandbox has rewritten. */
int stage_reread(Stage *stage, const char *name);

int stage_enter_host(const Stage *stage);

/* Leaves members and descriptors for the finish stage. Either may be NULL. */
int stage_shelve(const Stage *stage, const json_t *body, const NamedFd *fds);

/* Starts the proxy's unit, unless that has been done. `input_fd` is "proxy_input". The unit holds
 * `output_fd`, which may be -1, until it has ended. */
int stage_start_proxy(const Stage *stage, int input_fd, int output_fd);

/* A helper, by its name in the parcel. The list ends with a NULL name. */
typedef struct HelperKind {
    const char *name;
    const char *title;
    bool on_demand;
} HelperKind;

extern const HelperKind helper_kinds[];
