#include "api/api.h"
#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "report.h"
#include "run-filter.h"
#include "save.h"

/* A rule may come with its key, as our hints and policy files show it. */
static int skip_key(const char *key, const char **rule) {
    const char *name = *rule + strspn(*rule, " ");
    size_t length = strspn(name, ASCII_LETTERS);
    const char *value = text_after(name + length + strspn(name + length, " "), "=");

    if (!value)
        return 0;
    AUTO_FREE char *given = xstrndup(name, length);
    if (strcasecmp(given, key) == 0) {
        *rule = value + strspn(value, " ");
        return 0;
    }
    if (strcasecmp(given, "Allow") == 0)
        return fail(EINVAL, "this verb adds Deny= rules; for Allow=, use unitbox allow");
    if (strcasecmp(given, "Deny") == 0)
        return fail(EINVAL, "this verb adds Allow= rules; for Deny=, use unitbox deny");
    return fail(EINVAL, "a live run takes only Allow= and Deny= rules; set %s= in its policy", given);
}

static int show_change(const char *run, const json_t *reply, void *key) {
    uint64_t cut = json_get_number(reply, "cut");
    AUTO_FREE char *suffix =
        cut ? xasprintf("; cut %s under way", report_count(cut, "transfer").text) : xstrdup("");

    report_line("run %s: %s=%s is in force%s", run, *(const char **)key, json_get_string(reply, "rule"),
                suffix);
    return EXIT_SUCCESS;
}

static int deny_selected(const RunFilter *filter, const Strv *words) {
    AUTO_FREE char *line = strv_join(words, " ");
    const char *rule = line, *key = "Deny";

    int r = skip_key(key, &rule);
    if (r < 0)
        return r;
    AUTO_JSON json_t *parameters = json_pack("{ss}", "rule", rule);
    if (!parameters)
        return fail(EINVAL, "the rule is not UTF-8");
    return run_filter_call(filter, key, parameters, show_change, (void *)&key);
}

typedef struct Change {
    const char *key; /* also the method's name */
    const char *credential;
    RunFilter filter;
    bool save;
} Change;

#define OPTION_SAVE(target)                                                                                  \
    { "save", 0, NULL, "Also add it to your own policy; the run may have ended", .flag = (target) }

static int add_to_run(Change *change, const char *run, const char *rule) {
    CLEANUP(message_clear) Message reply = {0};

    int r = api_ask(change->key,
                    json_pack("{ss, ss, ss*}", "run", run, "rule", rule, "credential", change->credential),
                    &reply);
    return r < 0 ? r : show_change(run, reply.body, (void *)&change->key);
}

static int add_and_save(const Call *call, Change *change, const char *rule) {
    CLEANUP(message_clear) Message status = {0};
    CLEANUP(run_freep) Run *run = NULL;
    AUTO_FREE char *path = NULL;

    int r = call_about_run(call, "Status", &status);
    if (r < 0)
        return r;
    r = run_from_json(json_object_get(status.body, "run"), &run);
    if (r < 0)
        return r;
    r = run_has_ended(run) ? 0 : add_to_run(change, call->arguments.items[0], rule);
    if (r < 0)
        return r;
    r = save_rule(run, change->credential, change->key, rule, &path);
    if (r < 0)
        return fail_context(r, "the rule is not saved");
    report_line("%s=%s is saved in %s", change->key, rule, path);
    return EXIT_SUCCESS;
}

static int add(Call *call, Change *change, const Option *options) {
    int r = call_parse(call, options);
    if (r < 0)
        return r;

    if (run_filter_is_given(&change->filter) && change->save)
        return fail(EINVAL, "--save takes one run, whose policy gets the rule");
    if (run_filter_is_given(&change->filter))
        return deny_selected(&change->filter, &call->arguments);
    if (call->arguments.count < 2)
        return fail(EINVAL, "usage: unitbox deny RUN RULE, or unitbox deny RULE with --policy or --tenant");

    /* So that the methods need no quotes. */
    const Strv *words = &call->arguments;
    AUTO_FREE char *line = strv_join(&(Strv){words->items + 1, words->count - 1}, " ");
    const char *rule = line;
    if ((r = skip_key(change->key, &rule)) < 0)
        return r;
    return change->save ? add_and_save(call, change, rule) : add_to_run(change, words->items[0], rule);
}

static int allow(Call *call) {
    Change change = {"Allow"};

    return add(call, &change,
               (const Option[]){
                   {"credential", 'c', "NAME", "Add the rule to this credential", .text = &change.credential},
                   OPTION_SAVE(&change.save),
                   {NULL},
               });
}

static int deny(Call *call) {
    Change change = {"Deny"};

    return add(call, &change,
               (const Option[]){OPTIONS_RUN_FILTER(&change.filter), OPTION_SAVE(&change.save), {NULL}});
}

const Verb verb_allow = {"allow", "RUN RULE", "Add an Allow= rule to a live run",
                         2,       ANY_NUMBER, .run = allow};
const Verb verb_deny = {"deny", "[RUN] RULE", "Add a Deny= rule to a live run, and cut what it covers",
                        1,      ANY_NUMBER,   .run = deny};
