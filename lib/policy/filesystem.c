#include "policy/filesystem.h"

#include "base/fail.h"
#include "base/text.h"
#include "policy/policy.h"

static const char *const modes[] = {[CHANGES_KEEP] = "keep", [CHANGES_DISCARD] = "discard"};

const char *changes_mode_name(ChangesMode mode) {
    return modes[mode];
}

static int key_changes(Policy *policy, const Setting *setting, void *field) {
    for (size_t i = 0; i < ELEMENTS(modes); i++)
        if (streq(*setting->value ? setting->value : "keep", modes[i])) {
            *(ChangesMode *)field = (ChangesMode)i;
            return 0;
        }
    return fail(EINVAL, "'%s' is neither keep nor discard", setting->value);
}

static const Key keys[] = {
    {"ReadOnly", key_paths, offsetof(FilesystemPolicy, read_only)},
    {"Changes", key_changes, offsetof(FilesystemPolicy, changes)},
    {NULL},
};

static void *open_section(Policy *policy, const Setting *setting) {
    return &policy->filesystem;
}

static void describe(const Policy *policy, json_t *object) {
    describe_words(object, "ReadOnly", &policy->filesystem.read_only);
    describe_string(object, "Changes", changes_mode_name(policy->filesystem.changes));
}

static void clear(Policy *policy) {
    strv_clear(&policy->filesystem.read_only);
}

const Section filesystem_section = {
    .name = "Filesystem",
    .keys = keys,
    .open = open_section,
    .describe = describe,
    .clear = clear,
};
