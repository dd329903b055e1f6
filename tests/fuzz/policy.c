/* A policy that loads must mean the same to the helpers, which get it as its settings. The same text is also
 * searched for keys, as an imported file is. */

#include "changes/mask/tool-settings.h"
#include "fuzz.h"
#include "policy/syntax.h"

static int apply(const Setting *setting, void *policy) {
    return policy_apply(policy, setting);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    CLEANUP(policy_freep) Policy *policy = policy_new("fuzz", "tenant"), *copy = NULL;
    AUTO_FREE char *text = memcpy(xcalloc(size + 1, 1), data, size);

    free(tool_settings_remove_keys(text));
    if (syntax_parse(text, size, "p", "/", apply, policy) < 0 || policy_verify(policy) < 0)
        return 0;

    AUTO_JSON json_t *exported = policy_export(policy, NULL);
    REQUIRE(policy_import(exported, &copy) == 0);
    AUTO_JSON json_t *before = policy_describe(policy), *after = policy_describe(copy);
    REQUIRE(json_equal(before, after));
    return 0;
}
