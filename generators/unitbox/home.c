#include "api/api.h"
#include "base/alloc.h"
#include "base/fail.h"
#include "base/quantity.h"
#include "base/text.h"
#include "report.h"
#include "table.h"
#include "verb.h"

#define USAGE "list | clear [PATH...]"

typedef struct Filter {
    const char *policy, *tenant, *workspace, *caller;
    bool here, all;
} Filter;

static void print_table(const json_t *homes) {
    CLEANUP(scols_unref_tablep)
    struct libscols_table *table = table_new(
        (const char *[]){"POLICY", "CALLER", "TENANT", "WORKSPACE", "FILES", "SIZE", "WRITTEN", NULL});
    json_t *home;
    size_t i;

    json_array_foreach (homes, i, home)
        table_add(table, (const char *[]){json_get_string(home, "policy"), json_get_string(home, "caller"),
                                          json_get_string(home, "tenant"), json_get_string(home, "workspace"),
                                          format_number(json_get_number(home, "files")).text,
                                          format_size(json_get_number(home, "bytes")).text,
                                          format_timestamp(json_get_number(home, "written")).text});
    scols_print_table(table);
}

static int ask(const Filter *filter, bool clear, char *const *paths, Message *ret) {
    const char *given = filter->here ? "." : filter->workspace;
    /* A home outlasts its workspace. */
    AUTO_FREE char *workspace = given ? realpath(given, NULL) : NULL;
    json_t *parameters = must(json_pack("{sb, s[]}", "clear", clear, "paths"));

    json_put_string(parameters, "policy", filter->policy);
    json_put_string(parameters, "tenant", filter->tenant);
    json_put_string(parameters, "workspace", workspace ?: given);
    json_put_string(parameters, "caller", filter->caller);
    for (; *paths; paths++)
        json_array_append_new(json_object_get(parameters, "paths"), json_text(*paths));
    return api_ask("Homes", parameters, ret);
}

static int run(Call *call) {
    CLEANUP(message_clear) Message reply = {0};
    Filter filter = {0};
    bool as_json = false;

    int r = call_parse(call, (const Option[]){
                                 {"policy", 0, "NAME", "Only this policy's", .text = &filter.policy},
                                 {"tenant", 0, "NAME", "Only this tenant's", .text = &filter.tenant},
                                 {"workspace", 0, "DIR", "Only this workspace's", .text = &filter.workspace},
                                 {"same-dir", 'd', NULL, "Only the current folder's", .flag = &filter.here},
                                 {"caller", 0, "USER", "For root: this user's", .text = &filter.caller},
                                 {"all", 'a', NULL, "With clear: all of your homes", .flag = &filter.all},
                                 OPTION_JSON(&as_json),
                                 {NULL},
                             });
    if (r < 0)
        return r;

    const bool clear = streq(call->arguments.items[0], "clear"), has_paths = call->arguments.count > 1;
    if (!clear && (!streq(call->arguments.items[0], "list") || has_paths))
        return fail(EINVAL, "usage: unitbox home " USAGE);
    if (clear && !filter.all && !filter.policy && !filter.tenant && !filter.workspace && !filter.here)
        return fail(EINVAL, "say which home: -d, --workspace, --policy, --tenant or --all");
    r = ask(&filter, clear, call->arguments.items + 1, &reply);
    if (r < 0)
        return r;

    const json_t *homes = json_object_get(reply.body, "homes");
    const size_t count = json_array_size(homes);
    if (clear && count == 0 && has_paths)
        return fail(ENOENT, "no home that matches holds such a path");
    if (clear && count == 0 && !filter.all)
        return fail(ENOENT, "no home matches; see unitbox home list");

    if (as_json)
        report_json(homes);
    else if (clear)
        printf("%s %s.\n", has_paths ? "Removed from" : "Cleared", report_count(count, "home").text);
    else if (count == 0)
        puts("No homes.");
    else
        print_table(homes);
    return EXIT_SUCCESS;
}

const Verb verb_home = {"home", USAGE,      "List or clear the persistent homes of your runs",
                        1,      ANY_NUMBER, .run = run};
