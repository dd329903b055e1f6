#pragma once

/* Turns a request into a run, in three steps: check it, get a sandbox from a pool or from systemd, and claim
 * that. From the claim on, the run is its supervisor's. */

#include "image/image.h"
#include "launch/command.h"
#include "launch/programs.h"
#include "launch/request.h"
#include "launch/view-paths.h"
#include "plan/plan.h"
#include "run/run.h"
#include "systemd/manager.h"

typedef struct Launch {
    const RunRequest *request;
    Policy *policy;
    SecretList secrets;
    char *trust_ca;
    ViewPaths paths;
    ImageConfig image;
    Programs programs;
    Run *run;

    Manager manager;
    Plan plan;
    int supervisor_fd;
    int paths_fd;      /* on which the other paths follow the claim */
    bool needs_setgid; /* as in PlanInput */
    bool new_limits;   /* a pooled sandbox has been given this request's */

    CallerEnds ends;
} Launch;

/* Loads and checks all that can be checked beforehand. It changes nothing on the host.
 * launch_deinit() is needed either way. */
int launch_prepare(Launch *launch, const RunRequest *request);

/* Makes the plan; launch_start() does so itself. */
int launch_plan(Launch *launch);

/* Once this has succeeded, the run will have an ended record, whatever happens next. -ESTALE: the pooled
 * sandbox was dead, and the request can be tried again with `cold_only`. */
int launch_start(Launch *launch);

/* For a sandbox that is made for a pool, whether it may come to. */
static inline bool launch_keeps_changes(const Launch *launch) {
    return (launch->run->workspace || launch->request->pooled) &&
           launch->policy->filesystem.changes != CHANGES_DISCARD;
}

/* SHA-256, in hexadecimal. */
char *launch_hash_policy(const Policy *policy);

void launch_deinit(Launch *launch);
