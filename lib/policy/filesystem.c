#include "policy/filesystem.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "policy/lint.h"
#include "policy/policy.h"

#define HOME_MAX_DEFAULT (5 * GIB)

static const char *const modes[] = {
    [CHANGES_KEEP] = "keep", [CHANGES_DISCARD] = "discard", [CHANGES_APPLY] = "apply"};

const char *changes_mode_name(ChangesMode mode) {
    return modes[mode];
}

static int key_changes(Policy *policy, const Setting *setting, void *field) {
    for (size_t i = 0; i < ELEMENTS(modes); i++)
        if (streq(*setting->value ? setting->value : "keep", modes[i])) {
            *(ChangesMode *)field = (ChangesMode)i;
            return 0;
        }
    return fail(EINVAL, "'%s' is not keep, apply or discard", setting->value);
}

bool digest_is_valid(const char *text) {
    const char *digits = text_after(text, DIGEST_PREFIX);
    return digits && strlen(digits) == 64 && text_only(digits, ASCII_DIGITS "abcdef");
}

static int key_base(Policy *policy, const Setting *setting, void *field) {
    const char *value = setting->value;
    char *base = NULL;
    int r = 0;

    if (strchr(value, '/'))
        r = setting_path(setting, value, &base);
    else if (*value && !digest_is_valid(value) && !name_is_valid(value))
        return fail(EINVAL,
                    "'%s' is not host, a folder's path, an image's name, or " DIGEST_PREFIX " and 64 digits",
                    value);
    else if (*value && !streq(value, "host"))
        base = xstrdup(value);
    string_replace(field, base);
    return r;
}

/* A boolean that is on by default, in a field that says whether it is off. */
static int key_unless(Policy *policy, const Setting *setting, void *field) {
    bool wanted = true;

    int r = *setting->value ? key_boolean(policy, setting, &wanted) : 0;
    *(bool *)field = !wanted;
    return r;
}

static int key_home(Policy *policy, const Setting *setting, void *field) {
    return setting_choose(setting, "empty", "persistent", field);
}

static int key_home_max(Policy *policy, const Setting *setting, void *field) {
    uint64_t *size = field;

    *size = 0;
    if (!*setting->value)
        return 0;
    int r = parse_size(setting->value, size);
    return r >= 0 && *size < 4 * KIB ? fail(ERANGE, "no file fits in less than 4K") : r;
}

uint64_t filesystem_home_max(const FilesystemPolicy *filesystem) {
    return filesystem->home_max ?: HOME_MAX_DEFAULT;
}

/* A pattern that could never match would leave a secret readable without a word. */
static int check_pattern(const char *pattern) {
    AUTO_FREE char *framed =
        xasprintf("/%s%s", text_after(pattern, "./") ?: pattern, text_ends_with(pattern, "/") ? "" : "/");

    if (*pattern == '/' || text_after(pattern, "~/"))
        return fail(EINVAL, "'%s': a pattern starts at the workspace; write ./NAME for one at its top",
                    pattern);
    if (*pattern == '!')
        return fail(EINVAL, "'%s': what is hidden cannot be shown again", pattern);
    if (strstr(framed, "//") || strstr(framed, "/./") || strstr(framed, "/../") || streq(framed, "/"))
        return fail(EINVAL, "'%s' has an empty, '.' or '..' part, and can never match", pattern);
    if (strchr(pattern, '{') && strchr(pattern, '}'))
        return fail(EINVAL, "'%s': braces are not expanded; write a pattern for each name", pattern);
    if (text_ends_with(pattern, ","))
        return fail(EINVAL, "'%s': patterns are separated by spaces, not commas", pattern);
    return strlen(pattern) < 1024 ? 0 : fail(ENAMETOOLONG, "a pattern is longer than 1023 bytes");
}

static int add_patterns(Strv *patterns, const char *value) {
    size_t known = patterns->count;

    int r = strv_split(patterns, value);
    for (size_t i = known; r >= 0 && i < patterns->count; i++)
        r = check_pattern(patterns->items[i]);
    return r >= 0 && patterns->count > POLICY_PATHS_MAX
               ? fail(E2BIG, "more than %d patterns", POLICY_PATHS_MAX)
               : r;
}

/* Never cleared, so that no later file or option can uncover what an earlier one hid. */
static int key_hide(Policy *policy, const Setting *setting, void *field) {
    if (!*setting->value)
        return fail(EINVAL, "what is hidden cannot be shown again");
    return add_patterns(field, setting->value);
}

static int key_show(Policy *policy, const Setting *setting, void *field) {
    if (!*setting->value)
        strv_clear(field);
    return add_patterns(field, setting->value);
}

const char *path_in_callers_home(const char *path) {
    return text_after(path + (*path == '-'), "~/");
}

static int parse_callers_path(const Setting *setting, const char *word, char **ret) {
    const char *rest = path_in_callers_home(word);
    AUTO_FREE char *below = NULL;

    if (!rest)
        return fail(EINVAL, "'%s' is not in the caller's home: write ~/PATH, or -~/PATH if it may be missing",
                    word);
    int r = setting_path(setting, rest - 1, &below);
    if (r < 0)
        return r;
    if (streq(below, "/"))
        return fail(EINVAL, "'%s' is the whole home, with its keys; name something in it", word);
    *ret = xasprintf("%s~%s", *word == '-' ? "-" : "", below);
    return 0;
}

static int parse_any_path(const Setting *setting, const char *word, char **ret) {
    if (path_in_callers_home(word))
        return parse_callers_path(setting, word, ret);
    return setting_path(setting, word, ret);
}

static int parse_program(const Setting *setting, const char *word, char **ret) {
    if (!*word || !text_only(word, ASCII_LETTERS ASCII_DIGITS "-_.+"))
        return fail(EINVAL, "'%s' is not a program's name; put blanks between several", word);
    *ret = xstrdup(word);
    return 0;
}

static int key_read_only(Policy *policy, const Setting *setting, void *field) {
    return setting_add_paths(setting, parse_any_path, field);
}

static int key_import(Policy *policy, const Setting *setting, void *field) {
    return setting_add_paths(setting, parse_callers_path, field);
}

static int key_programs(Policy *policy, const Setting *setting, void *field) {
    return setting_add_paths(setting, parse_program, field);
}

static const Key keys[] = {
    {"Base", key_base, offsetof(FilesystemPolicy, base), .single = true, .lint = lint_path},
    {"WritableBase", key_boolean, offsetof(FilesystemPolicy, writable_base), .single = true},
    {"Snapshot", key_unless, offsetof(FilesystemPolicy, no_snapshot), .single = true},
    {"Hide", key_hide, offsetof(FilesystemPolicy, hide), .lint = lint_patterns},
    {"Show", key_show, offsetof(FilesystemPolicy, show), .lint = lint_patterns},
    {"ReadOnly", key_read_only, offsetof(FilesystemPolicy, read_only), .lint = lint_paths},
    {"Import", key_import, offsetof(FilesystemPolicy, imports), .lint = lint_paths},
    {"Programs", key_programs, offsetof(FilesystemPolicy, programs)},
    {"FindCommand", key_unless, offsetof(FilesystemPolicy, no_find_command), .single = true},
    {"Templates", key_paths, offsetof(FilesystemPolicy, templates), .lint = lint_paths},
    {"Changes", key_changes, offsetof(FilesystemPolicy, changes), .single = true},
    {"Home", key_home, offsetof(FilesystemPolicy, persistent_home), .single = true},
    {"HomeMax", key_home_max, offsetof(FilesystemPolicy, home_max), .single = true},
    {NULL},
};

static void *open_section(Policy *policy, const Setting *setting) {
    return &policy->filesystem;
}

static void describe(const Policy *policy, json_t *object) {
    describe_string(object, "Base", policy->filesystem.base);
    describe_string(object, "WritableBase", policy->filesystem.writable_base ? "yes" : NULL);
    describe_string(object, "Snapshot", policy->filesystem.no_snapshot ? "no" : NULL);
    describe_words(object, "Hide", &policy->filesystem.hide);
    describe_words(object, "Show", &policy->filesystem.show);
    describe_words(object, "ReadOnly", &policy->filesystem.read_only);
    describe_words(object, "Import", &policy->filesystem.imports);
    describe_words(object, "Programs", &policy->filesystem.programs);
    describe_string(object, "FindCommand", policy->filesystem.no_find_command ? "no" : NULL);
    describe_words(object, "Templates", &policy->filesystem.templates);
    describe_string(object, "Changes", changes_mode_name(policy->filesystem.changes));
    if (policy->filesystem.persistent_home) {
        describe_string(object, "Home", "persistent");
        describe_string(object, "HomeMax", format_size(filesystem_home_max(&policy->filesystem)).text);
    }
}

static void clear(Policy *policy) {
    strv_clear(&policy->filesystem.read_only);
    strv_clear(&policy->filesystem.imports);
    strv_clear(&policy->filesystem.programs);
    strv_clear(&policy->filesystem.templates);
    strv_clear(&policy->filesystem.hide);
    strv_clear(&policy->filesystem.show);
    free(policy->filesystem.base);
}

const Section filesystem_section = {
    .name = "Filesystem",
    .keys = keys,
    .open = open_section,
    .describe = describe,
    .clear = clear,
};
