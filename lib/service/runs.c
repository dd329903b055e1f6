#include "base/alloc.h"
#include "run/cgroup.h"
#include "run/manager.h"
#include "run/record.h"
#include "service/methods.h"

json_t *record_show(json_t *record) {
    json_t *shown = must(json_copy(record));
    ChangesSummary summary;

    json_put_string(shown, "state", record_state(record));
    if (record_has_ended(record) && record_peek_changes(record, &summary) >= 0) {
        json_t *changes = must(json_object());

        json_put_number(changes, "files", summary.added + summary.modified + summary.deleted);
        json_put_number(changes, "bytes", summary.bytes);
        json_object_set_new(shown, "changes", changes);
    }
    return shown;
}

static int collect(const Caller *caller, const char *folder, bool ended, json_t *runs) {
    AUTO_JSON json_t *records = NULL;
    json_t *record;
    size_t i;

    int r = record_list(folder, &records);
    json_array_foreach (records, i, record)
        if (record_has_ended(record) == ended &&
            (caller->uid == 0 || json_get_number(record, "caller") == caller->uid))
            json_array_append_new(runs, record_show(record));
    return r;
}

int method_list(Exchange *exchange) {
    AUTO_JSON json_t *runs = must(json_array());

    int r = collect(exchange->caller, json_get_boolean(exchange->parameters, "all") ? RECORDS_DIR : KEPT_DIR,
                    true, runs);
    if (r < 0 || (r = collect(exchange->caller, LIVE_DIR, false, runs)) < 0)
        return r;
    return exchange_finish(exchange, json_pack("{sO}", "runs", runs), NULL);
}

int method_status(Exchange *exchange) {
    AUTO_JSON json_t *record = NULL;
    AUTO_FREE char *unit = NULL, *cgroup = NULL;
    AUTO_MANAGER manager = {0};

    int r = exchange_find_run(exchange, &record);
    if (r < 0)
        return r;

    /* The run may end at any moment, so a figure that cannot be had is left out. */
    if (!record_has_ended(record) && manager_find_run(&manager, record, &unit) > 0 &&
        manager_get_string(&manager, unit, "Service", "ControlGroup", &cgroup) >= 0 && *cgroup)
        cgroup_read_usage(cgroup, true, record);
    return exchange_finish(exchange, json_pack("{so}", "run", record_show(record)), NULL);
}

static int reply_when_gone(Exchange *exchange, json_t **record) {
    int r = record_wait(record);
    return r < 0 ? r : exchange_finish(exchange, json_pack("{so}", "run", record_show(*record)), NULL);
}

int method_wait(Exchange *exchange) {
    AUTO_JSON json_t *record = NULL;

    int r = exchange_find_run(exchange, &record);
    return r < 0 ? r : reply_when_gone(exchange, &record);
}

static int stop(const json_t *record) {
    AUTO_FREE char *unit = NULL;
    AUTO_MANAGER manager = {0};

    int r = manager_find_run(&manager, record, &unit);
    if (r <= 0)
        return r;
    return manager_stop(&manager, unit);
}

int method_stop(Exchange *exchange) {
    AUTO_JSON json_t *record = NULL;

    int r = exchange_find_run(exchange, &record);
    if (r < 0 || (!record_has_ended(record) && (r = stop(record)) < 0))
        return r;
    /* Root must not take the stop of its own old run for that of the one that it sees running. */
    if (record_has_ended(record) && exchange->caller->uid == 0 &&
        (r = record_refuse_others_name(json_get_string(exchange->parameters, "run"), true)) < 0)
        return r;
    return reply_when_gone(exchange, &record);
}
