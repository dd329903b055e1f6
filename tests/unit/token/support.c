#include "support.h"

#include "policy/syntax.h"

static int apply(const Setting *setting, void *policy) {
    return policy_apply(policy, setting);
}

Policy *policy_from_text(const char *text) {
    CLEANUP(policy_freep) Policy *policy = policy_new("test", "acme");

    if (syntax_parse(text, strlen(text), "p", "/", apply, policy) < 0 || policy_verify(policy) < 0)
        return NULL;
    return TAKE(policy);
}

void assert_contains(const char *text, const char *part) {
    if (!text || !strstr(text, part))
        assert_string_equal(text ? text : "(nothing)", part);
}
