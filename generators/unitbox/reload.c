#include "api/api.h"
#include "base/fail.h"
#include "report.h"
#include "run-filter.h"

static size_t print_lines(const char *run, const json_t *reply, const char *list, const char *prefix) {
    const json_t *lines = json_object_get(reply, list);

    for (size_t i = 0; i < json_array_size(lines); i++)
        report_line("run %s: %s%s", run, prefix, json_string_value(json_array_get(lines, i)));
    return json_array_size(lines);
}

static void print_reply(const char *run, const json_t *reply) {
    uint64_t cut = json_get_number(reply, "cut");

    size_t count = print_lines(run, reply, "applied", "");
    if (cut > 0)
        report_line("run %s: cut %s under way", run, report_count(cut, "transfer").text);
    count += print_lines(run, reply, "unapplied", "not applied: ");
    count += print_lines(run, reply, "failures", "failed: ");
    if (count == 0)
        report_line("run %s is up to date", run);
}

/* `replies` is NULL unless they are wanted as JSON. */
static int show_reply(const char *run, const json_t *reply, void *replies) {
    if (replies) {
        json_t *named = json_deep_copy(reply);

        json_put_string(named, "run", run);
        json_array_append_new(replies, named);
    } else
        print_reply(run, reply);
    return json_array_size(json_object_get(reply, "failures")) > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int reload_one(const Call *call, json_t *replies) {
    CLEANUP(message_clear) Message reply = {0};

    int r = call_about_run(call, "Reload", &reply);
    return r < 0 ? r : show_reply(call->arguments.items[0], reply.body, replies);
}

static int run(Call *call) {
    RunFilter filter = {0};
    bool as_json = false;

    int r = call_parse(call, (const Option[]){OPTIONS_RUN_FILTER(&filter), OPTION_JSON(&as_json), {NULL}});
    if (r < 0)
        return r;
    if (call->arguments.count > 0 && run_filter_is_given(&filter))
        return fail(EINVAL, "name a run, or select runs with --policy or --tenant, but not both");

    AUTO_JSON json_t *replies = as_json ? json_array() : NULL;
    r = call->arguments.count > 0 ? reload_one(call, replies)
                                  : run_filter_call(&filter, "Reload", NULL, show_reply, replies);
    if (r >= 0 && as_json)
        report_json(replies);
    return r;
}

const Verb verb_reload = {
    "reload", "[RUN]", "Hold live runs to their changed policy, and rotate their secrets", 0, 1, .run = run};
