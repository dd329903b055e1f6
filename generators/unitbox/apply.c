#include "base/alloc.h"
#include "base/fail.h"
#include "base/quantity.h"
#include "report.h"
#include "run/kept.h"
#include "run/record.h"
#include "verb.h"

static size_t print_paths(const json_t *report, const char *list, const char *title) {
    json_t *item;
    size_t i;

    json_array_foreach (json_object_get(report, list), i, item)
        report_line("%s: %s: %s", title, json_get_string(item, "path"), json_get_string(item, "reason"));
    return json_array_size(json_object_get(report, list));
}

static void print_report(const KeptRequest *request, const json_t *report, bool applied) {
    uint64_t count = json_get_number(report, "applied"), waiting = json_get_number(report, "waiting");
    const char *run = json_get_string(request->record, "run");

    print_paths(report, "conflicts", applied ? "overruled" : "conflict");
    if (!applied)
        return;
    if (print_paths(report, "withheld", "withheld") > 0 && !request->review.unguarded)
        report_line(
            "read those with `unitbox diff %s`; `unitbox apply --include-withheld %s [PATH...]` applies them",
            run, run);
    printf("Applied %s change%s to %s", format_number(count).text, count == 1 ? "" : "s",
           json_get_string(request->record, "workspace"));
    if (waiting > 0)
        printf("; %s still waiting", format_number(waiting).text);
    puts(".");
}

static int run(Call *call) {
    AUTO_JSON json_t *record = NULL, *report = must(json_object());
    CLEANUP(audit_freep) Audit *audit = NULL;
    KeptRequest request = {.caller = &(Caller){.uid = call->caller}};
    bool as_json = false;

    int r = call_parse(
        call, (const Option[]){
                  {"force", 'f', NULL, "In a conflict, take the run's version", .flag = &request.force},
                  {"include-withheld", 0, NULL, "Also hooks, settings and tasks that the host will run",
                   .flag = &request.review.unguarded},
                  OPTION_JSON(&as_json),
                  {NULL},
              });
    if (r < 0 || (r = call_find_run(call, &record)) < 0 || (r = audit_new(record, "apply", &audit)) < 0)
        return r;

    const Strv paths = {call->arguments.items + 1, call->arguments.count - 1};
    request.record = record;
    request.audit = audit;
    request.review.paths = &paths;
    r = kept_apply(&request, report);
    /* So that a script which applies again after a kill succeeds, wherever the kill came. */
    if (r == -ENOENT && json_get_string(record, "workspace") && !record_has_kept_changes(record)) {
        json_object_update_new(
            report, json_pack("{s[], s[], si, si}", "conflicts", "withheld", "applied", 0, "waiting", 0));
        report_line("%s", failure_message());
        r = 0;
    }
    if (r < 0 && r != -EEXIST)
        return r;

    if (as_json)
        report_json(report);
    else
        print_report(&request, report, r >= 0);
    return r < 0
               ? fail_context(r, "nothing was applied (name other paths, or overrule the host with --force)")
               : 0;
}

const Verb verb_apply = {"apply", "RUN [PATH...]", "Write a run's changes to its workspace",
                         1,       ANY_NUMBER,      .run = run};
