#include "api/api.h"
#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "report.h"
#include "selection.h"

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

static int deny_selected(const Selection *selection, const Strv *words) {
    AUTO_FREE char *line = strv_join(words, " ");
    const char *rule = line, *key = "Deny";

    int r = skip_key(key, &rule);
    if (r < 0)
        return r;
    AUTO_JSON json_t *parameters = json_pack("{ss}", "rule", rule);
    if (!parameters)
        return fail(EINVAL, "the rule is not UTF-8");
    return selection_call(selection, key, parameters, show_change, (void *)&key);
}

static int change(Call *call, const char *method, const Option *options, const char *const *credential,
                  const Selection *selection) {
    CLEANUP(message_clear) Message reply = {0};

    int r = call_parse(call, options);
    if (r < 0)
        return r;

    if (selection && selection_is_given(selection))
        return deny_selected(selection, &call->arguments);
    if (call->arguments.count < 2)
        return fail(EINVAL, "usage: unitbox deny RUN RULE, or unitbox deny RULE with --policy or --tenant");

    /* So that the methods need no quotes. */
    const Strv *words = &call->arguments;
    AUTO_FREE char *line = strv_join(&(Strv){words->items + 1, words->count - 1}, " ");
    const char *rule = line;
    if ((r = skip_key(method, &rule)) < 0)
        return r;
    r = api_ask(method,
                json_pack("{ss, ss, ss*}", "run", words->items[0], "rule", rule, "credential",
                          credential ? *credential : NULL),
                &reply);
    if (r < 0)
        return r;

    return show_change(words->items[0], reply.body, (void *)&method);
}

static int allow(Call *call) {
    const char *credential = NULL;

    return change(call, "Allow",
                  (const Option[]){
                      {"credential", 'c', "NAME", "Add the rule to this credential", .text = &credential},
                      {NULL},
                  },
                  &credential, NULL);
}

static int deny(Call *call) {
    Selection selection = {0};

    return change(call, "Deny", (const Option[]){OPTIONS_SELECT(&selection), {NULL}}, NULL, &selection);
}

const Verb verb_allow = {"allow", "RUN RULE", "Add an Allow= rule to a live run",
                         2,       ANY_NUMBER, .run = allow};
const Verb verb_deny = {"deny", "[RUN] RULE", "Add a Deny= rule to a live run, and cut what it covers",
                        1,      ANY_NUMBER,   .run = deny};
