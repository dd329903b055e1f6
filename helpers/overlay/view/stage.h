#pragma once

#include "ipc/messages.h"
#include "launch/view-paths.h"
#include "policy/policy.h"
#include "run/run.h"

/* What the overlay stage has been told, and what it will answer. */
typedef struct Stage {
    StageSetup setup;
    Policy *policy; /* from the claim on, with the caller's tenant and properties */
    ViewPaths paths;

    /* From the claim on. */
    StageClaim claim;
    Run *run;
    Layers layers;
    Strv hidden;    /* the patterns of Hide=, and those of `layers` */
    Strv snapshots; /* their names */
    char *home_generation;
} Stage;

static inline bool stage_keeps_changes(const Stage *stage) {
    return stage->run->workspace && stage->policy->filesystem.changes != CHANGES_DISCARD;
}
