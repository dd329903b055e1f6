#include "verb.h"

static int run(Call *call) {
    int r = call_parse(call, (const Option[]){{NULL}});
    return r < 0 ? r : call_about_run(call, "Stop", NULL);
}

const Verb verb_stop = {"stop", "RUN", "Stop a run, and wait until it is gone", 1, 1, .run = run};
