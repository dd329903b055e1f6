#include "report.h"
#include "run/outcome.h"
#include "run/record.h"
#include "verb.h"

static int run(Call *call) {
    AUTO_JSON json_t *record = NULL;
    bool as_json = false, quiet = false;

    int r =
        call_parse(call, (const Option[]){
                             OPTION_JSON(&as_json),
                             {"quiet", 'q', NULL, "Say nothing unless unitbox itself failed", .flag = &quiet},
                             {NULL},
                         });
    if (r < 0 || (r = call_find_run(call, &record)) < 0 || (r = record_wait(&record)) < 0)
        return r;

    if (as_json) {
        AUTO_JSON json_t *shown = report_record(record);
        report_json(shown);
    }
    return report_end(record, quiet || as_json);
}

const Verb verb_wait = {
    "wait",     "RUN", "Wait for a run to end, and exit with its status",
    1,          1,     .failure_status = EXIT_UNITBOX,
    .run = run,
};
