#include "run-filter.h"

static int pause_run(Call *call) {
    return run_filter_verb(call, "Pause", "paused");
}

static int resume_run(Call *call) {
    return run_filter_verb(call, "Resume", "running");
}

const Verb verb_pause = {"pause", "[RUN]", "Freeze every process of a run", 0, 1, .run = pause_run};
const Verb verb_resume = {"resume", "[RUN]", "Let a paused run go on", 0, 1, .run = resume_run};
