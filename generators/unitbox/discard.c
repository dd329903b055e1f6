#include "verb.h"

static int run(Call *call) {
    int r = call_parse(call, (const Option[]){{NULL}});
    return r < 0 ? r : call_about_run(call, "Discard", NULL);
}

const Verb verb_discard = {"discard", "RUN", "Throw away a run's changes", 1, 1, .run = run};
