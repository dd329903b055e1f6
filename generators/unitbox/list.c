#include "api/api.h"
#include "base/alloc.h"
#include "base/quantity.h"
#include "report.h"
#include "run-filter.h"
#include "table.h"
#include "verb.h"

static void add_row(struct libscols_table *table, const Run *run, const json_t *record) {
    const json_t *changes = json_object_get(record, "changes");
    const char *policy_state = json_get_string(record, "policy_state");
    AUTO_FREE char *policy =
        policy_state ? xasprintf("%s (%s)", run->policy, policy_state) : xstrdup(run->policy);
    uint64_t now = now_usec(CLOCK_REALTIME), started = run->started;
    uint64_t files = json_get_number(changes, "files");
    uint64_t seconds = now > started ? (now - started) / USEC_PER_SEC : 0;
    AUTO_FREE char *age = xasprintf("%s ago", seconds ? format_duration(seconds * USEC_PER_SEC).text : "0s");
    Formatted count = report_count(files, "file");
    AUTO_FREE char *waiting =
        xasprintf("%s, %s", json_get_boolean(changes, "unsealed") ? "unsealed" : count.text,
                  format_size(json_get_number(changes, "bytes")).text);
    /* Its name leads to a later run by now. */
    AUTO_FREE char *name = json_get_boolean(changes, "superseded")
                               ? xasprintf("%s (%s)", run->name, run->invocation)
                               : xstrdup(run->name);
    Formatted status = format_number(run->outcome.status);

    struct libscols_line *line = table_add(table, (const char *[]){
                                                      name,
                                                      run_state(run),
                                                      run_has_ended(run) ? status.text : NULL,
                                                      policy,
                                                      run->tenant,
                                                      age,
                                                      changes ? waiting : NULL,
                                                      run->command,
                                                  });
    if (*report_state_colour(run))
        scols_cell_set_color(scols_line_get_cell(line, 1), report_state_colour(run));
}

static int run(Call *call) {
    CLEANUP(message_clear) Message reply = {0};
    bool as_json = false, all = false;
    RunFilter filter = {0};
    json_t *one;
    size_t i;

    int r =
        call_parse(call, (const Option[]){
                             {"all", 'a', NULL, "Also runs that have ended and left nothing", .flag = &all},
                             OPTIONS_RUN_FILTER(&filter),
                             OPTION_JSON(&as_json),
                             {NULL},
                         });
    if (r < 0 || (r = api_ask("List",
                              json_pack("{sb, sb, ss*, ss*}", "all", all, "policyState", true, "policy",
                                        filter.policy, "tenant", filter.tenant),
                              &reply)) < 0)
        return r;

    const json_t *runs = json_object_get(reply.body, "runs");
    if (as_json) {
        report_json(runs);
        return EXIT_SUCCESS;
    }
    if (json_array_size(runs) == 0 && run_filter_is_given(&filter)) {
        puts(all ? "No such runs." : "No such run is alive or has changes that wait.");
        return EXIT_SUCCESS;
    }
    if (json_array_size(runs) == 0) {
        puts(all ? "No runs." : "No run is alive and no changes wait. --all shows the runs that have ended.");
        return EXIT_SUCCESS;
    }

    CLEANUP(scols_unref_tablep)
    struct libscols_table *table = table_new((const char *[]){"RUN", "STATE", "STATUS", "POLICY", "TENANT",
                                                              "STARTED", "WAITING", "COMMAND", NULL});
    json_array_foreach (runs, i, one) {
        CLEANUP(run_freep) Run *listed = NULL;

        r = run_from_json(one, &listed);
        if (r < 0)
            return r;
        add_row(table, listed, one);
    }
    scols_print_table(table);
    printf("\n%s%s listed.%s%s\n", colour(COLOUR_BOLD), report_count(json_array_size(runs), "run").text,
           colour(COLOUR_OFF), all ? "" : " --all also shows those that have ended and left nothing.");
    return EXIT_SUCCESS;
}

const Verb verb_list = {"list", "", "List the runs that are alive or whose changes wait", 0, 0, .run = run};
