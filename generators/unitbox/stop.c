#include "run-filter.h"

static int run(Call *call) {
    return run_filter_verb(call, "Stop", "stopped");
}

const Verb verb_stop = {"stop", "[RUN]", "Stop a run, and wait until it is gone", 0, 1, .run = run};
