#include "base/text.h"
#include "grants.h"
#include "inspect.h"
#include "policy/load.h"
#include "report.h"
#include "verb.h"

static void print_key(const char *key, const json_t *value) {
    json_t *item;
    size_t i;

    if (json_is_string(value))
        printf("%s=%s\n", key, json_string_value(value));
    json_array_foreach (value, i, item)
        print_key(key, item);
}

/* Policy files hold printable text only, so nothing here needs escaping. */
static void print_policy(const Policy *policy, json_t *description) {
    const char *title, *key;
    json_t *section, *value;

    printf("Policy %s is valid. With its defaults and includes it reads:\n", policy->name);
    json_object_foreach (description, title, section) {
        printf("\n%s[%s]%s\n", colour(COLOUR_BOLD), title, colour(COLOUR_OFF));
        json_object_foreach (section, key, value)
            print_key(key, value);
    }
}

static int check(const PolicySource *source, bool as_json, bool as_settings) {
    CLEANUP(policy_freep) Policy *policy = NULL;
    CLEANUP(strv_clear) Strv advice = {0};

    int r = inspect_policy(source, &policy);
    if (r < 0 || (r = agent_check_schedule(&policy->agent)) < 0)
        return r;

    AUTO_JSON json_t *description = policy_describe(policy);
    credentials_advise(policy, &advice);
    network_advise(policy, &advice);
    if (as_json) {
        AUTO_JSON json_t *result =
            json_pack("{ss, sO, s[]}", "policy", policy->name, "sections", description, "advice");
        describe_words(result, "advice", &advice);
        report_json(result);
        return EXIT_SUCCESS;
    }

    (as_settings ? print_policy : grants_print)(policy, description);
    fflush(stdout);
    STRV_FOREACH (line, &advice)
        report_line("advice: %s", line);
    return EXIT_SUCCESS;
}

static int run(Call *call) {
    PolicySource source = {0};
    bool as_json = false, as_settings = false;

    int r = call_parse(
        call, (const Option[]){
                  OPTION_PROPERTY(&source.properties),
                  OPTION_TENANT(&source.tenant),
                  OPTION_SET(&source.values),
                  {"settings", 's', NULL, "List every setting in force instead", .flag = &as_settings},
                  OPTION_JSON(&as_json),
                  {NULL},
              });
    if (r >= 0) {
        source.policy = call->arguments.items[0];
        r = check(&source, as_json, as_settings);
    }
    strv_clear(&source.properties);
    strv_clear(&source.values);
    return r;
}

const Verb verb_check = {"check", "NAME|FILE", "Check a policy and show what it grants", 1, 1, .run = run};
