#include "launch/paths.h"

#include <pwd.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "run/live.h"
#include "run/places.h"
#include "run/record.h"

const char *const credential_stores[] = {
    "/etc/credstore.encrypted",
    "/run/credstore.encrypted",
    "/usr/lib/credstore.encrypted",
    "/etc/credstore",
    "/run/credstore",
    "/usr/lib/credstore",
    NULL,
};

static const char *const own_folders[] = {STATE_DIR,          CACHE_DIR,          RUNTIME_DIR, SITE_DIR,
                                          "/run/credentials", "/var/lib/systemd", NULL};
/* The run has its own of these. */
static const char *const kernel_trees[] = {"/proc", "/sys", "/dev", NULL};
static const char *const system_trees[] = {"/usr",       "/etc",          "/boot",        "/run", "/var/log",
                                           "/var/spool", "/var/lib/dpkg", "/var/lib/rpm", NULL};
static const char *const ordinary_trees[] = {"/usr/src", "/usr/local/src", "/run/media", NULL};
/* Fine to work below, not to take whole. */
static const char *const system_folders[] = {"/home",    "/media",         "/mnt",       "/opt",
                                             "/root",    "/srv",           "/tmp",       "/var/tmp",
                                             "/usr/src", "/usr/local/src", "/run/media", NULL};

static const char *find_tree(const char *path, const char *const *trees) {
    while (*trees && !path_is_within(path, *trees))
        trees++;
    return *trees;
}

/* By identity, since a link or a bind mount gives other names. */
static bool is_at_or_above(const struct stat *folder, const char *real) {
    AUTO_FREE char *walk = xstrdup(real);
    struct stat st;

    for (char *slash = walk + strlen(walk); slash; slash = strrchr(walk, '/')) {
        *slash = 0;
        if (stat(*walk ? walk : "/", &st) == 0 && st.st_dev == folder->st_dev && st.st_ino == folder->st_ino)
            return true;
    }
    return false;
}

/* `path` itself if there is no such file. One look-up says whether it has any link in it, as few have. */
static char *without_links(const char *path) {
    AUTO_CLOSE int fd = open_resolved(AT_FDCWD, path, O_PATH, RESOLVE_NO_SYMLINKS);
    char *real = fd >= 0 || fd == -ENOENT ? NULL : realpath(path, NULL);
    return real ?: xstrdup(path);
}

/* Whether `folder` is `path` or one above it. */
static bool holds(const struct stat *folder, const char *path) {
    AUTO_FREE char *real = without_links(path);
    return is_at_or_above(folder, real);
}

static int check_apart(const char *path, const struct stat *st, const char *const *folders) {
    for (; *folders; folders++) {
        AUTO_FREE char *real = without_links(*folders);
        if (path_is_within(path, real) || is_at_or_above(st, real))
            return fail(EPERM, "%s would show %s, which holds unitbox's state or the host's secrets", path,
                        *folders);
    }
    return 0;
}

static int check_resolved(const char *real, const struct stat *st, const SecretList *secrets) {
    if (!text_is_printable(real))
        return fail(EINVAL, "the path %s has a control character or is not UTF-8", real);
    if (streq(real, "/"))
        return fail(EPERM, "/ is the whole host; name a folder below it");
    if (find_tree(real, kernel_trees) || path_is_within(AGENT_HOME, real) || streq(real, "/tmp"))
        return fail(EPERM, "%s is a system folder, of which the run has its own", real);

    int r = check_apart(real, st, own_folders);
    if (r < 0 || (r = check_apart(real, st, credential_stores)) < 0)
        return r;
    for (size_t i = 0; i < secrets->count; i++)
        if (secrets->items[i].path && holds(st, secrets->items[i].path))
            return fail(EPERM, "%s would show the secret %s", real, secrets->items[i].path);
    return 0;
}

static bool holds_home_of(const struct stat *folder, uid_t uid) {
    const struct passwd *user = getpwuid(uid);
    return user && user->pw_dir[0] == '/' && holds(folder, user->pw_dir);
}

static int check_workspace(const char *path, const struct stat *st, uid_t caller) {
    if (!S_ISDIR(st->st_mode))
        return fail(ENOTDIR, "%s is not a folder", path);

    const char *user = text_after(path, "/home/");
    if ((user && !strchr(user, '/')) || holds_home_of(st, st->st_uid) ||
        (caller != st->st_uid && holds_home_of(st, caller)))
        return fail(EPERM, "%s is a whole home, with its keys and settings; name a project's folder in it",
                    path);

    bool system = find_tree(path, system_trees) && !find_tree(path, ordinary_trees);
    for (const char *const *folder = system_folders; *folder; folder++)
        system = system || path_is_within(*folder, path);
    return system ? fail(EPERM, "%s is a system folder; name a project's folder", path) : 0;
}

int paths_check_workspace(const char *real, const struct stat *st, uid_t caller, const SecretList *secrets) {
    int r = check_resolved(real, st, secrets);
    return r < 0 || (r = check_workspace(real, st, caller)) < 0 ? fail_context(r, "the workspace") : 0;
}

static int resolve_as(const Caller *opener, const char *path, ResolvedPath *ret) {
    caller_enter(opener);
    int r = path_resolve(path, ret);
    if (r >= 0 && opener->uid != 0 && (r = resolved_path_check_reachable(ret)) < 0)
        r = fail_context(r, "cannot open %s", path);
    caller_leave(opener);
    return r;
}

int paths_open_read_only(const char *path, const Caller *opener, const SecretList *secrets,
                         ResolvedPath *ret) {
    int r = resolve_as(opener, path, ret);
    /* The run sees /usr already, with or without a credential store in it. */
    if (r >= 0 && !streq(ret->path, "/usr"))
        r = check_resolved(ret->path, &ret->st, secrets);
    if (r >= 0 && !S_ISDIR(ret->st.st_mode) && !S_ISREG(ret->st.st_mode))
        r = fail(EPERM, "%s is a socket, pipe or device, which would be a way out", ret->path);
    return r < 0 ? fail_context(r, "ReadOnly=") : 0;
}

int paths_open_callers(const char *path, const Caller *caller, const SecretList *secrets, ResolvedPath *ret) {
    int r = resolve_as(caller, path, ret);
    if (r < 0)
        return r;
    if (!S_ISDIR(ret->st.st_mode) && !S_ISREG(ret->st.st_mode))
        return fail(EPERM, "%s is a socket, pipe or device, which would be a way out", ret->path);
    if (holds_home_of(&ret->st, caller->uid))
        return fail(EPERM, "%s would show the whole home, with its keys and settings", path);
    return check_resolved(ret->path, &ret->st, secrets);
}

int paths_open_base(const char *path, const SecretList *secrets, ResolvedPath *ret) {
    int r = path_resolve(path, ret);
    if (r < 0)
        return r;
    if (!S_ISDIR(ret->st.st_mode))
        return fail(ENOTDIR, "%s is not a folder; `unitbox image add` takes an image file", ret->path);
    return check_resolved(ret->path, &ret->st, secrets);
}

int paths_prepare(void) {
    static const char *const links[][2] = {{"bin", "usr/bin"},
                                           {"sbin", "usr/sbin"},
                                           {"lib", "usr/lib"},
                                           {"lib64", "usr/lib64"},
                                           {"var/run", "../run"}};
    static const char *const folders[] = {STATE_DIR, RECORDS_DIR, KEPT_DIR, CACHE_DIR, LIVE_DIR};
    int r;

    if (access(LIVE_DIR, F_OK) == 0 && access(RECORDS_DIR, F_OK) == 0)
        return 0;

    /* This loads the driver, without which systemd could not resolve DeviceAllow=block-loop. */
    __attribute__((unused)) AUTO_CLOSE int loop = open("/dev/loop-control", O_RDONLY | O_CLOEXEC);

    mode_t mask = umask(0022);
    r = mkdir_parents(AT_FDCWD, SKELETON_DIR "/var", 0755);
    umask(mask);
    for (size_t i = 0; r >= 0 && i < ELEMENTS(links); i++) {
        AUTO_FREE char *link = xasprintf(SKELETON_DIR "/%s", links[i][0]);
        if (symlink(links[i][1], link) < 0 && errno != EEXIST)
            r = fail(errno, "cannot create %s: %m", link);
    }
    for (size_t i = 0; r >= 0 && i < ELEMENTS(folders); i++)
        r = mkdir_parents(AT_FDCWD, folders[i], 0700);
    return r;
}
