/* Puts the view together in the agent's mount namespace and makes it the root there. Of what systemd mounted,
 * /proc, /dev and the tmpfs come along; the skeleton does not. */

#include <linux/magic.h>
#include <sched.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "mount/mount.h"
#include "plan/plan.h"
#include "view.h"

#define IN_ROOT (RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS)

/* In a mount without groups, root's capabilities do not count, so only its owner gets through a closed
 * folder. */
static int open_in_view(const View *view, const char *path, int flags) {
    int fd = open_resolved(view->root_fd, path, flags, IN_ROOT);
    if (fd != -EACCES || view->owners_fd <= 0)
        return fd;

    setfsuid(view->owner);
    fd = open_resolved(view->root_fd, path, flags, IN_ROOT);
    setfsuid(0);
    return fd;
}

static int open_point(const View *view, const char *path, mode_t type, const char *link);

static int create_point(const View *view, const char *path, mode_t type, const char *link) {
    const char *name = strrchr(path, '/') + 1;
    AUTO_FREE char *above = xstrndup(path, name > path + 1 ? (size_t)(name - path - 1) : 1);

    AUTO_CLOSE int folder = open_point(view, above, S_IFDIR, NULL);
    if (folder < 0)
        return folder;

    int r = link              ? symlinkat(link, folder, name)
            : type == S_IFDIR ? mkdirat(folder, name, 0755)
                              : mknodat(folder, name, S_IFREG | 0444, 0);
    return r < 0 ? fail(errno, "cannot create %s in the run: %m", path) : 0;
}

/* Opens a path in the view, creating it if need be. No link can lead out of the view on the way. */
static int open_point(const View *view, const char *path, mode_t type, const char *link) {
    int flags = O_PATH | (link ? O_NOFOLLOW : 0);

    int r = open_in_view(view, path, flags);
    if (r != -ENOENT || (r = create_point(view, path, type, link)) < 0)
        return r;
    return open_in_view(view, path, flags);
}

static int place(const View *view, const Part *part) {
    struct stat st = {0};

    if (!part->link && fstat(part->mount_fd, &st) < 0)
        return fail(errno, "cannot inspect %s: %m", part->path);

    AUTO_CLOSE int point = open_point(view, part->path, st.st_mode & S_IFMT, part->link);
    if (point < 0 && part->optional)
        return 0;
    if (point < 0 || part->link)
        return point < 0 ? point : 0;
    if (mount_attach(part->mount_fd, point) < 0 && !part->optional)
        return fail_context(EIO, "%s", part->path);
    return 0;
}

/* Outer parts first; of two at one path the later is on top. */
static int compare_parts(const void *a, const void *b) {
    const Part *first = a, *second = b;
    int by_path = strcmp(first->path, second->path);
    return by_path ? by_path : (first->order > second->order) - (first->order < second->order);
}

static int adopt_tmpfs(View *view) {
    /* An image's /var holds part of what is installed in it. */
    bool whole = view_is_on_host(view);
    const struct {
        const char *source, *path;
        mode_t mode;
    } folders[] = {
        {"/var/.tmp", "/tmp", 01777},
        {"/var/.shm", "/dev/shm", 01777},
        {"/var/.var", whole ? "/var" : NULL, 0755},
        {"/var/.var/tmp", whole ? NULL : "/var/tmp", 01777},
    };
    struct statfs fs;
    int r = 0;

    if (statfs("/var", &fs) < 0 || fs.f_type != TMPFS_MAGIC || fs.f_blocks == 0 ||
        fs.f_blocks * (uint64_t)fs.f_bsize > plan_tmpfs_size(&view->stage->policy->limits))
        return fail(ENOTSUP, "TemporaryFileSystem= is not in force");

    for (size_t i = 0; r >= 0 && i < ELEMENTS(folders); i++) {
        if (mkdir(folders[i].source, 0) < 0 || chmod(folders[i].source, folders[i].mode) < 0)
            return fail(errno, "cannot create %s in the run: %m", folders[i].source);
        if (folders[i].path)
            r = view_add(view, mount_clone(AT_FDCWD, folders[i].source, false, MOUNT_PLAIN), folders[i].path);
    }
    return r;
}

static int adopt_dev(View *view) {
    /* Alone, without what systemd bound below it: the host's terminals, shared memory and huge pages. */
    int r =
        view_add(view, mount_clone(AT_FDCWD, "/dev", false, MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID), "/dev");
    if (r < 0)
        return r;
    /* Terminals come from a pool that the whole host shares. */
    return view_add(view,
                    mount_new("devpts", OPTIONS("ptmxmode", "666", "mode", "600", "max", "64"),
                              MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC),
                    "/dev/pts");
}

static int adopt_proc(View *view) {
    /* The kernel's command line can carry secrets. */
    static const char *const masked[] = {"/proc/cmdline", "/proc/bootconfig"};

    int r = view_add(view, mount_clone(AT_FDCWD, "/proc", false, MOUNT_PLAIN), "/proc");
    /* A nested sandbox can mount a /proc of its own only if nothing covers a part of this one. */
    for (size_t i = 0; r >= 0 && i < ELEMENTS(masked) && !view->stage->policy->process.nested_sandbox; i++)
        if (access(masked[i], F_OK) == 0)
            r = view_add(view, mount_clone(AT_FDCWD, "/dev/null", false, MOUNT_ATTR_RDONLY), masked[i]);
    return r;
}

static int verify_root(const View *view, const Agent *agent) {
    AUTO_FREE char *root = xasprintf("%s/root", agent->proc), *cwd = xasprintf("%s/cwd", agent->proc);
    const char *const paths[] = {root, cwd};
    struct stat wanted, found;

    for (size_t i = 0; i < ELEMENTS(paths); i++)
        if (fstat(view->root_fd, &wanted) < 0 || stat(paths[i], &found) < 0 ||
            found.st_dev != wanted.st_dev || found.st_ino != wanted.st_ino)
            return fail(ENOTSUP, "the main process did not get the run's file tree as its root");
    return 0;
}

static int place_parts(View *view) {
    int r = 0;

    if (view->n_parts > 0)
        qsort(view->parts, view->n_parts, sizeof(Part), compare_parts);
    for (Part *part = view->parts; part < view->parts + view->n_parts; part++) {
        if (r >= 0)
            r = place(view, part);
        closep(&part->mount_fd);
        free(part->path);
        free(part->link);
    }
    free(TAKE(view->parts));
    view->n_parts = 0;
    return r;
}

static int adopt_mounts(View *view) {
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return fail(errno, "cannot part the run's mounts from the host's: %m");
    int r = adopt_proc(view);
    if (r < 0)
        return r;
    r = adopt_dev(view);
    if (r < 0)
        return r;
    return adopt_tmpfs(view);
}

static int change_root(View *view) {
    AUTO_CLOSE int anywhere = open_resolved(AT_FDCWD, "/var", O_PATH, 0);
    if (anywhere < 0)
        return anywhere;
    int r = mount_attach(view->root_fd, anywhere);
    if (r < 0)
        return r;
    r = place_parts(view);
    if (r < 0)
        return r;
    return mount_pivot(view->root_fd);
}

static int enter_namespace(int fd) {
    if (setns(fd, CLONE_NEWNS) < 0)
        return fail(errno, "cannot change mount namespace: %m");
    return 0;
}

int view_enter(View *view, const Agent *agent) {
    AUTO_FREE char *path = xasprintf("%s/ns/mnt", agent->proc);

    view->agent_ns_fd = open_resolved(AT_FDCWD, path, O_RDONLY, 0);
    if (view->agent_ns_fd < 0)
        return view->agent_ns_fd;
    int r = enter_namespace(view->agent_ns_fd);
    if (r < 0)
        return r;
    r = adopt_mounts(view);
    if (r < 0)
        return r;
    r = change_root(view);
    if (r < 0)
        return r;
    r = enter_namespace(view->staging_ns_fd);
    if (r < 0)
        return r;
    return verify_root(view, agent);
}

static int resize_tmpfs(const Limits *limits) {
    uint64_t size = plan_tmpfs_size(limits);
    return size == UNLIMITED ? 0 : mount_reconfigure("/dev/shm", "size", format_number(size).text);
}

int view_complete(View *view) {
    const Policy *policy = view->stage->policy;

    int r = enter_namespace(view->agent_ns_fd);
    if (r < 0)
        return r;
    r = view->stage->claim.new_limits ? resize_tmpfs(&policy->limits) : 0;
    if (r < 0)
        return r;
    r = place_parts(view);
    if (r < 0 || policy->filesystem.writable_base)
        return r;
    return mount_set_attributes(view->root_fd, MOUNT_ATTR_RDONLY);
}
