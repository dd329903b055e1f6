#include "run/cache.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "base/quantity.h"
#include "base/text.h"
#include "report.h"
#include "verb.h"

#define USAGE "list [NAME] | clear NAME | clear --all"

typedef struct Filter {
    const char *name, *policy, *tenant;
} Filter;

/* A policy that was given by its path has "@" and a hash after its name. */
static bool matches(const json_t *cache, const char *member, const char *wanted) {
    const char *rest = wanted ? text_after(json_get_string(cache, member) ?: "", wanted) : "";
    return rest && (!*rest || *rest == '@');
}

static int find(const Filter *filter, json_t *found) {
    AUTO_JSON json_t *caches = NULL;
    json_t *cache;
    size_t i;

    int r = cache_list(&caches);
    json_array_foreach (caches, i, cache)
        if (matches(cache, "name", filter->name) && matches(cache, "policy", filter->policy) &&
            matches(cache, "tenant", filter->tenant))
            json_array_append(found, cache);
    return r;
}

static void print_table(const json_t *caches) {
    CLEANUP(scols_unref_tablep)
    struct libscols_table *table =
        table_new((const char *[]){"CACHE", "POLICY", "CALLER", "TENANT", "FILES", "SIZE", "WRITTEN", NULL});
    json_t *cache;
    size_t i;

    json_array_foreach (caches, i, cache)
        table_add(table, (const char *[]){json_get_string(cache, "name"), json_get_string(cache, "policy"),
                                          json_get_string(cache, "caller"), json_get_string(cache, "tenant"),
                                          format_number(json_get_number(cache, "files")).text,
                                          format_size(json_get_number(cache, "bytes")).text,
                                          format_timestamp(json_get_number(cache, "written")).text});
    scols_print_table(table);
}

static int run(Call *call) {
    AUTO_JSON json_t *caches = must(json_array());
    Filter filter = {0};
    bool as_json = false, all = false;

    int r = call_parse(call, (const Option[]){
                                 {"policy", 0, "NAME", "Only this policy's", .text = &filter.policy},
                                 {"tenant", 0, "NAME", "Only this tenant's", .text = &filter.tenant},
                                 {"all", 'a', NULL, "With clear: caches of any name", .flag = &all},
                                 OPTION_JSON(&as_json),
                                 {NULL},
                             });
    if (r < 0)
        return r;

    bool clear = streq(call->arguments.items[0], "clear");
    filter.name = call->arguments.items[1];
    if (clear ? !all && !filter.name && !filter.policy && !filter.tenant
              : !streq(call->arguments.items[0], "list"))
        return fail(EINVAL, "usage: unitbox cache " USAGE);

    r = find(&filter, caches);
    size_t count = json_array_size(caches);
    if (r >= 0 && clear && count == 0 && !all)
        return fail(ENOENT, "no cache matches; see unitbox cache list");
    for (size_t i = 0; r >= 0 && clear && i < count; i++)
        r = cache_clear(json_get_string(json_array_get(caches, i), "key"));
    if (r < 0)
        return r;

    if (as_json)
        report_json(caches);
    else if (clear)
        printf("Cleared %zu cache%s.\n", count, count == 1 ? "" : "s");
    else if (count == 0)
        puts("No caches.");
    else
        print_table(caches);
    return EXIT_SUCCESS;
}

const Verb verb_cache = {"cache", USAGE, "List or empty the caches that runs have filled", 1, 2, .run = run};
