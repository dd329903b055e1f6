#include "base/alloc.h"
#include "base/fail.h"
#include "run/kept.h"
#include "run/record.h"
#include "service/methods.h"

/* The caller compares the store with the workspace itself, and so with its own rights. */
int method_open_changes(Exchange *exchange) {
    CLEANUP(changes_freep) Changes *changes = NULL;
    AUTO_JSON json_t *record = NULL;

    int r = exchange_find_run(exchange, &record);
    if (r < 0)
        return r;
    r = kept_open(record, false, &changes);
    if (r < 0 && (r != -ENOENT || !json_get_string(record, "workspace")))
        return r;
    return exchange_finish(exchange, json_pack("{so}", "run", record_show(record)),
                           (NamedFd[]){{"store", changes ? changes->fd : -1}, {NULL}});
}

int method_apply(Exchange *exchange) {
    AUTO_JSON json_t *record = NULL, *report = must(json_object());
    CLEANUP(audit_freep) Audit *audit = NULL;
    CLEANUP(strv_clear) Strv paths = {0};

    int r = exchange_get_list(exchange, "paths", &paths);
    if (r < 0 || (r = exchange_find_run(exchange, &record)) < 0 ||
        (r = audit_new(record, "apply", &audit)) < 0)
        return r;

    const KeptRequest request = {
        .record = record,
        .audit = audit,
        .caller = exchange->caller,
        .review = {.paths = &paths, .unguarded = json_get_boolean(exchange->parameters, "includeWithheld")},
        .force = json_get_boolean(exchange->parameters, "force"),
    };
    r = kept_apply(&request, report);
    /* So that a script which applies again after a kill succeeds, wherever the kill came. */
    bool none = r == -ENOENT && json_get_string(record, "workspace") && !record_has_kept_changes(record);
    if (none)
        json_object_update_new(
            report, json_pack("{s[], s[], si, si}", "conflicts", "withheld", "applied", 0, "waiting", 0));
    else if (r < 0 && r != -EEXIST)
        return r;

    AUTO_JSON json_t *body =
        must(json_pack("{so, sO, sb}", "run", record_show(record), "report", report, "done", none || r >= 0));
    json_put_string(body, "message", r < 0 ? failure_message() : NULL);
    return exchange_finish(exchange, TAKE(body), NULL);
}

int method_discard(Exchange *exchange) {
    CLEANUP(audit_freep) Audit *audit = NULL;
    AUTO_JSON json_t *record = NULL;

    int r = exchange_find_run(exchange, &record);
    if (r < 0 || (r = audit_new(record, "discard", &audit)) < 0 ||
        (r = kept_discard(&(KeptRequest){.record = record, .audit = audit, .caller = exchange->caller})) < 0)
        return r;
    return exchange_finish(exchange, json_object(), NULL);
}
