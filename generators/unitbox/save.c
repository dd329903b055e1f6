/* The file is appended to in place, so that its comments, its mode and a link to it stay as they are. */

#include "save.h"

#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/lock.h"
#include "base/text.h"
#include "launch/access.h"
#include "launch/allowance.h"
#include "policy/own.h"
#include "policy/syntax.h"

typedef struct Addition {
    const char *title; /* of its section */
    const char *key, *rule;
    bool in_section; /* where the file has been read to */
    bool is_there;
} Addition;

static int look_at(const Setting *setting, void *userdata) {
    Addition *addition = userdata;
    AUTO_FREE char *title =
        setting->name ? xasprintf("%s %s", setting->section, setting->name) : xstrdup(setting->section);

    addition->in_section = streq(title, addition->title);
    /* An empty value clears the rules before it. */
    if (addition->in_section && setting->key && streq(setting->key, addition->key))
        addition->is_there = streq(setting->value, addition->rule) || (addition->is_there && *setting->value);
    return 0;
}

static int append(int fd, const char *path, const char *name, bool is_new, Addition *addition) {
    AUTO_FREE char *text = NULL;
    size_t size;

    int r = fd_read_all(fd, POLICY_SIZE_MAX, &text, &size);
    if (r < 0)
        return fail_context(r, "cannot read %s", path);
    r = syntax_parse(text, size, path, "/", look_at, addition);
    if (r < 0 || addition->is_there)
        return r;

    AUTO_FREE char *start = is_new ? xasprintf("[Policy]\nInclude=%s\n", name) : xstrdup("");
    AUTO_FREE char *header = addition->in_section ? xstrdup("") : xasprintf("\n[%s]\n", addition->title);
    AUTO_FREE char *lines = xasprintf("%s%s%s%s=%s\n", start, size > 0 && text[size - 1] != '\n' ? "\n" : "",
                                      header, addition->key, addition->rule);
    r = fd_write_all(fd, lines, strlen(lines));
    return r < 0 ? fail_context(r, "cannot write %s", path) : 0;
}

static int try_addition(int fd, const char *path, const PolicySource *source, bool is_new,
                        Addition *addition) {
    CLEANUP(policy_freep) Policy *policy = NULL;
    struct stat st;

    int r = fd_lock_within(fd, 10);
    if (r < 0)
        return fail_context(r, "cannot lock %s", path);
    if (fstat(fd, &st) < 0)
        return fail(errno, "cannot inspect %s: %m", path);

    r = append(fd, path, source->policy, is_new, addition);
    if (r >= 0)
        r = access_load_as_self(source, &policy);
    if (r < 0 && (is_new ? unlink(path) : ftruncate(fd, st.st_size)) < 0)
        return fail(errno, "the rule does not fit in %s, and cannot be taken out again: %m", path);
    return r;
}

static int check_saver(void) {
    CLEANUP(caller_clear) Caller self = caller_self();

    if (self.uid == 0)
        return fail(EPERM, "root has no own policies; add the line to the policy's file");
    int r = allowance_has_own_policies(&self);
    return r == 0 ? fail(EPERM, "that needs OwnPolicies=yes in " BROKER_CONF) : r;
}

int save_rule(const Run *run, const char *credential, const char *key, const char *rule, char **ret_path) {
    AUTO_FREE char *name = xstrndup(run->policy, strcspn(run->policy, "@"));
    AUTO_FREE char *title = credential ? xasprintf("Credential %s", credential) : xstrdup("Network");

    int r = check_saver();
    if (r < 0)
        return r;
    if (!policy_is_installed_name(name))
        return fail(EINVAL, "run %s named %s by its path; add the line to that file", run->name, name);
    if (!*rule || !text_is_printable(rule) || text_ends_with(rule, "\\") ||
        (credential && !name_is_valid(credential)))
        return fail(EINVAL, "a rule is one line of text, and a credential's name has " NAME_RULE);

    AUTO_FREE char *folder = own_folder(geteuid()), *path = own_path(geteuid(), name);
    if (!folder)
        return fail(ENOENT, "user %u has no home", geteuid());
    r = mkdir_parents(AT_FDCWD, folder, 0700);
    if (r < 0)
        return r;

    bool is_new = !policy_is_own_name(geteuid(), name);
    AUTO_CLOSE int fd = open(path, O_RDWR | O_APPEND | O_CLOEXEC | (is_new ? O_CREAT | O_EXCL : 0), 0600);
    if (fd < 0)
        return fail(errno, "cannot open %s: %m", path);
    r = try_addition(fd, path, &(PolicySource){.policy = name, .tenant = run->tenant}, is_new,
                     &(Addition){title, key, rule});
    if (r < 0)
        return r;
    *ret_path = TAKE(path);
    return 0;
}
