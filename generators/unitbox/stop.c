#include "run/manager.h"
#include "run/record.h"
#include "verb.h"

static int stop(const json_t *record) {
    AUTO_FREE char *unit = plan_unit_name("run", json_get_string(record, "run"), "service");
    AUTO_BUS sd_bus *bus = NULL;

    /* The name of a run that has ended may be another's by now. */
    if (record_has_ended(record))
        return 0;
    int r = manager_connect(&bus);
    return r < 0 ? r : manager_stop(bus, unit);
}

static int run(Call *call) {
    AUTO_JSON json_t *record = NULL;

    int r = call_parse(call, (const Option[]){{NULL}});
    if (r < 0 || (r = call_find_run(call, &record)) < 0 || (r = stop(record)) < 0)
        return r;
    return record_wait(&record);
}

const Verb verb_stop = {"stop", "RUN", "Stop a run, and wait until it is gone", 1, 1, .run = run};
