/* What the run may read of the host: /usr, and the ReadOnly= paths. */

#include <limits.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/privileges.h"
#include "base/text.h"
#include "layer.h"
#include "mount/mount.h"

typedef struct Showing {
    bool masked;             /* Hide= holds in it */
    const Agent *writer;     /* or NULL */
    const ViewPath *callers; /* or NULL */
    const Agent *agent;      /* with that */
} Showing;

/* A socket or pipe of the host's could be written through a plain read-only bind. An overlay prevents that
 * too, but keeps each name as it first found it, so it is the second choice. */
static int make_live(View *view, int fd) {
    int bind = layer_bind_groupless(view, fd, NULL);
    return bind >= 0 ? bind : layer_mount(view, -1, &fd, 1);
}

static void add_paths_below(const Strv *paths, const char *folder, Strv *ret) {
    STRV_FOREACH (path, paths)
        if (path_is_within(path, folder) && !streq(path, folder))
            strv_add(ret, path + strlen(folder) + 1);
}

static int make_masked(View *view, int fd, const char *path) {
    const char *workspace = view->stage->run->workspace;
    bool inside = workspace && path_is_within(path, workspace) && !streq(path, workspace);
    AUTO_FREE char *prefix = inside ? xasprintf("%s/", path + strlen(workspace) + 1) : xstrdup("");
    CLEANUP(mask_clear)
    Mask mask = {&view->stage->policy->filesystem.hide, &view->stage->run->caller, -1, fd, path, prefix};

    /* Above the workspace, that covers its own secrets. */
    if (inside) {
        add_paths_below(&view->secrets, path, &mask.secrets);
        add_paths_below(&view->settings, path, &mask.settings);
    }
    return mask_is_empty(&mask) ? make_live(view, fd) : layer_mount_masked(view, &mask, NULL, true);
}

static int show_one(View *view, int fd, const char *path, Showing how) {
    struct stat st;

    if (fstat(fd, &st) < 0)
        return fail(errno, "cannot inspect %s: %m", path);
    if (how.callers && (S_ISREG(st.st_mode) || S_ISDIR(st.st_mode)))
        return view_add_callers_mount(view, how.callers, fd, path, how.agent);
    if (S_ISREG(st.st_mode))
        return view_add(view, mount_clone(fd, "", false, MOUNT_READ_ONLY), path);
    if (!S_ISDIR(st.st_mode))
        return fail(EPERM, "%s is a socket, pipe or device, which would be a way out", path);

    if (how.writer)
        return view_add(view, view_make_writable(view, fd, how.writer), path);
    return view_add(view, how.masked ? make_masked(view, fd, path) : make_live(view, fd), path);
}

/* With the rights of whoever reads there. Else a cache at the path of a closed folder would open the way to
 * what is mounted below it. */
static int open_submount(const View *view, int fd, const char *path, Showing how) {
    const Caller *reader = how.callers ? &view->stage->run->caller : &NOBODY;

    caller_enter(reader);
    int below = open_resolved(fd, path, O_PATH, RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
    caller_leave(reader);
    return below;
}

static int show(View *view, int fd, const char *path, Showing how) {
    CLEANUP(strv_clear) Strv submounts = {0};

    int r = show_one(view, fd, path, how);
    if (r < 0 || (r = view_list_submounts(view, path, &submounts)) < 0)
        return r;
    STRV_FOREACH (submount, &submounts) {
        AUTO_CLOSE int below = open_submount(view, fd, submount + strlen(path) + 1, how);

        /* That mount lies hidden below another, or behind a closed folder. */
        if (below == -ENOENT || below == -EACCES)
            continue;
        r = below < 0 ? below : show_one(view, below, submount, how);
        if (r < 0)
            return r;
    }
    return 0;
}

static int show_read_only(View *view, const ViewPath *path, const Agent *agent) {
    static const Caller root;
    const ResolvedPath *resolved = &path->resolved;
    const bool is_callers = path->use != PATH_READ_ONLY;
    const Caller *opener = is_callers ? &view->stage->run->caller : &root;

    caller_enter(opener);
    AUTO_CLOSE int fd = path_reopen_here(resolved->fd, resolved->path);
    caller_leave(opener);
    if (fd < 0)
        return fd;
    if (!streq(resolved->path, path->named))
        view_add_link(view, path->named, resolved->path);
    return show(view, fd, resolved->path,
                (Showing){.masked = true, .callers = is_callers ? path : NULL, .agent = agent});
}

static void copy_links_into_usr(View *view) {
    static const char *const links[] = {"/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"};
    char target[PATH_MAX];

    for (size_t i = 0; i < ELEMENTS(links); i++) {
        ssize_t length = readlink(links[i], target, sizeof(target) - 1);
        if (length > 0) {
            target[length] = 0;
            view_add_link(view, links[i], target);
        }
    }
}

int view_add_usr(View *view, const Agent *writer) {
    AUTO_CLOSE int fd = open_resolved(AT_FDCWD, "/usr", O_PATH, RESOLVE_NO_SYMLINKS);

    copy_links_into_usr(view);
    return fd < 0 ? fd : show(view, fd, "/usr", (Showing){.writer = writer});
}

int view_add_read_only(View *view, const Agent *agent) {
    const ViewPaths *paths = &view->stage->paths;

    for (const ViewPath *path = paths->others; path < paths->others + paths->n_others; path++) {
        if (path->use == PATH_LINK)
            view_add_link(view, path->named, path->resolved.path);
        if (path->use != PATH_READ_ONLY && path->use != PATH_CALLERS_READ_ONLY && path->use != PATH_PROGRAM)
            continue;
        int r = show_read_only(view, path, agent);
        if (r < 0)
            return fail_context(r, path->use == PATH_PROGRAM ? "the caller's program" : "ReadOnly=");
    }
    return 0;
}

int view_add_base(View *view) {
    static const char cpus[] = "/sys/devices/system/cpu";

    int r = view_is_on_host(view) && !view->stage->policy->filesystem.writable_base ? view_add_usr(view, NULL)
                                                                                    : 0;
    if (r < 0 || (r = view_add_etc(view)) < 0 || (r = mkdir_parents(view->root_fd, "run", 0755)) < 0)
        return r;
    return view_add(view, mount_clone(AT_FDCWD, cpus, false, MOUNT_READ_ONLY), cpus);
}
