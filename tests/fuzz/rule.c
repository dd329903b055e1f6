/* A rule, a newline and a path. */

#include "fuzz.h"
#include "rules/path.h"
#include "rules/secret-mark.h"

static void check_match(const Rule *rule, const char *path) {
    Target target = {SCHEME_HTTPS, "a.test", 443, "GET", NULL, path};
    Rule denial = *rule;

    /* Whatever a rule allows, the same rule denies. */
    denial.deny = true;
    REQUIRE(!rule_matches(rule, &target) || rule_matches(&denial, &target));

    AUTO_FREE char *suggestion = rule_suggest(&target);
    REQUIRE(!suggestion || (text_after(suggestion, "GET a.test") && !strpbrk(suggestion + 4, " \n*$\\")));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO_FREE char *text = xstrndup((const char *)data, size);
    char *path = text;

    strsep(&path, "\n");
    for (int deny = 0; deny < 2; deny++) {
        CLEANUP(rule_clear) Rule rule = {0}, again = {0};

        if (rule_parse(text, deny, &rule) < 0)
            continue;
        /* Without its secret, a rule must not load. */
        if (rule.marked_path && strstr(rule.text, SECRET_SHOWN))
            REQUIRE(rule.conditions.count > 0 || rule_parse(rule.text, deny, &again) < 0);
        else if (!rule.marked_path)
            REQUIRE(rule_parse(rule.text, deny, &again) == 0 && streq(again.text, rule.text));
        if (path && path_check(path) == 0)
            check_match(&rule, path);
    }
    return 0;
}
