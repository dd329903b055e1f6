#include "run/access.h"

#include <grp.h>
#include <pwd.h>
#include <sys/file.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "changes/store.h"
#include "policy/syntax.h"
#include "run/record.h"

#define QUOTA_FILE SITE_DIR "/broker.conf"

/* A word is a number or a name, never both, so an account named like another's number gains nothing. */
static bool find_id(const char *word, bool is_group, uint64_t *ret) {
    if (text_only(word, ASCII_DIGITS))
        return parse_number(word, 0, UINT32_MAX, ret) >= 0;

    const struct group *group = is_group ? getgrnam(word) : NULL;
    const struct passwd *user = is_group ? NULL : getpwnam(word);
    *ret = group ? group->gr_gid : user ? user->pw_uid : 0;
    return group || user;
}

bool access_names_caller(const Strv *users, const Strv *groups, const Caller *caller) {
    uint64_t id;

    STRV_FOREACH (user, users)
        if (find_id(user, false, &id) && id == caller->uid)
            return true;
    STRV_FOREACH (group, groups)
        if (find_id(group, true, &id) && caller_is_in_group(caller, (gid_t)id))
            return true;
    return false;
}

/* Before the property is loaded, since loading some would read a file. */
static int check_key(const char *property) {
    AUTO_FREE char *line = xstrdup(property);
    Setting setting;

    int r = syntax_split_assignment(line, &setting);
    if (r < 0)
        return fail_context(r, "-p");
    for (const Key *key = limits_section.keys; key->name; key++)
        if (streq(key->name, setting.key))
            return 0;
    if (streq(setting.key, "Deny") || streq(setting.key, "Hide") || streq(setting.key, "Changes"))
        return 0;
    return fail(EPERM, "-p %s=: only root may set that; others may lower a limit, or add Deny= and Hide=",
                setting.key);
}

static int check_tighter(const Policy *base, const Policy *policy) {
    const char *raised = limits_find_raised(&base->limits, &policy->limits);

    if (raised)
        return fail(EPERM, "-p %s=: only root may go beyond the policy's limit", raised);
    if (base->filesystem.changes == CHANGES_DISCARD && policy->filesystem.changes != CHANGES_DISCARD)
        return fail(EPERM, "policy %s discards changes, and only root may override that", base->name);
    return 0;
}

int access_load_policy(const RunRequest *request, Policy **ret) {
    CLEANUP(policy_freep) Policy *base = NULL, *policy = NULL;
    PolicySource plain = request->policy;
    const char *name = plain.policy;
    int r = 0;

    if (!policy_is_installed_name(name))
        return fail(EPERM, "only root may name a policy by its file; others name an installed one");
    if ((r = policy_check_tenant(plain.tenant)) < 0)
        return r;

    /* Why a policy does not load would quote from files that the caller may have no right to read. */
    plain.properties = (Strv){0};
    if (policy_load(&plain, &base) < 0)
        return fail(EPERM, "policy %s is missing or does not load; `unitbox check %s` says why", name, name);
    if (!access_names_caller(&base->allow_users, &base->allow_groups, request->caller))
        return fail(EPERM, "policy %s does not name user %u in AllowUsers= or AllowGroups=", name,
                    request->caller->uid);
    if (request->policy.properties.count == 0) {
        *ret = TAKE(base);
        return 0;
    }

    STRV_FOREACH (property, &request->policy.properties)
        if ((r = check_key(property)) < 0)
            return r;
    if ((r = policy_load(&request->policy, &policy)) < 0 || (r = check_tighter(base, policy)) < 0)
        return r;
    *ret = TAKE(policy);
    return 0;
}

int access_check_workspace(const Caller *caller, const char *path, char **ret_path, struct stat *ret_stat) {
    caller_enter(caller);
    AUTO_FREE char *real = realpath(path, NULL);
    bool found = real && stat(real, ret_stat) == 0;
    caller_leave(caller);

    if (!found)
        return fail(errno, "the workspace: cannot open %s: %m", path);
    if (caller->uid != 0 && ret_stat->st_uid != caller->uid)
        return fail(EPERM, "the workspace: %s belongs to another user", real);
    *ret_path = TAKE(real);
    return 0;
}

typedef struct Quota {
    uid_t uid;
    /* From [Callers], and from the caller's own section, which wins; 0 where neither says. */
    uint64_t runs[2], kept[2];
} Quota;

static int parse_quota(const Setting *setting, void *userdata) {
    Quota *quota = userdata, unused = {0};
    bool own = setting->name;
    uint64_t uid;
    int r;

    if (!streq(setting->section, own ? "Caller" : "Callers"))
        return fail(EINVAL, "%s: the sections are [Callers] and [Caller USER]", setting->origin);
    if (own && (!find_id(setting->name, false, &uid) || uid != quota->uid))
        quota = &unused;

    if (!setting->key)
        return 0;
    if (streq(setting->key, "RunsMax"))
        r = parse_number(setting->value, 1, UINT32_MAX, &quota->runs[own]);
    else if (!streq(setting->key, "KeptMax"))
        r = fail(EINVAL, "unknown key %s=; there are RunsMax= and KeptMax=", setting->key);
    else if ((r = parse_size(setting->value, &quota->kept[own])) >= 0 && quota->kept[own] == 0)
        quota->kept[own] = 1;
    return r < 0 ? fail_context(r, "%s", setting->origin) : 0;
}

static int read_quota(Quota *quota) {
    AUTO_FREE char *text = NULL;
    size_t size;

    int r = file_read(AT_FDCWD, QUOTA_FILE, MIB, &text, &size);
    if (r < 0)
        return r == -ENOENT ? 0 : r;
    return syntax_parse(text, size, QUOTA_FILE, SITE_DIR, parse_quota, quota);
}

/* The number of the caller's runs in LIVE_DIR, or the size of its stores in KEPT_DIR. */
static int measure(uid_t uid, bool kept, uint64_t *ret) {
    AUTO_JSON json_t *records = NULL;
    ChangesSummary summary;
    json_t *record;
    size_t i;

    *ret = 0;
    int r = record_list(kept ? KEPT_DIR : LIVE_DIR, &records);
    json_array_foreach (records, i, record) {
        if (json_get_number(record, "caller") != uid)
            continue;
        if (!kept)
            *ret += !record_has_ended(record);
        /* A small store costs more than its size: a record, and time in every list. */
        else if (record_peek_changes(record, &summary) >= 0)
            *ret += summary.bytes < MIB ? MIB : summary.bytes;
    }
    return r;
}

int access_claim_quota(const Caller *caller, bool keeps_changes) {
    AUTO_FREE char *folder = xasprintf(NAMES_DIR "/%u", caller->uid);
    Quota quota = {caller->uid, .runs = {64}, .kept = {20 * GIB}};
    uint64_t runs, kept = 0;

    int r = read_quota(&quota);
    if (r < 0 || (r = mkdir_parents(AT_FDCWD, folder, 0700)) < 0)
        return r;
    AUTO_CLOSE int lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock < 0 || flock(lock, LOCK_EX) < 0)
        return fail(errno, "cannot lock %s: %m", folder);
    if ((r = measure(caller->uid, false, &runs)) < 0 ||
        (keeps_changes && (r = measure(caller->uid, true, &kept)) < 0))
        return r;

    if (runs >= (quota.runs[1] ?: quota.runs[0]))
        return fail(EDQUOT, "user %u has %s runs alive, which is its RunsMax= in " QUOTA_FILE, caller->uid,
                    format_number(runs).text);
    if (kept >= (quota.kept[1] ?: quota.kept[0]))
        return fail(EDQUOT,
                    "user %u has %s of changes waiting, which reaches its KeptMax= in " QUOTA_FILE
                    "; apply or discard some",
                    caller->uid, format_size(kept).text);
    return take_fd(&lock);
}
