#include "run/kept.h"
#include "verb.h"

static int run(Call *call) {
    AUTO_JSON json_t *record = NULL;
    CLEANUP(audit_freep) Audit *audit = NULL;

    int r = call_parse(call, (const Option[]){{NULL}});
    if (r < 0 || (r = call_find_run(call, &record)) < 0 || (r = audit_new(record, "discard", &audit)) < 0)
        return r;
    return kept_discard(
        &(KeptRequest){.record = record, .audit = audit, .caller = &(Caller){.uid = call->caller}});
}

const Verb verb_discard = {"discard", "RUN", "Throw away a run's changes", 1, 1, .run = run};
