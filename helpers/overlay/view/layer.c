#include "layer.h"

#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <sys/wait.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/quantity.h"
#include "mount/mount.h"

/* The workspace's upper layer, its work folder and its mask. */
#define SPARE_FOLDERS 3
/* The first two, for a persistent home. */
#define SPARE_HOME_FOLDERS 2

typedef struct IdMap {
    char text[256];
} IdMap;

/* Swaps two IDs and leaves all others, since a file with an unmapped owner or group could not be copied up.
 */
static IdMap swapping(uint32_t a, uint32_t b) {
    uint32_t low = MIN(a, b), high = MAX(a, b);
    const uint32_t ranges[][3] = {
        {0, 0, low},
        {low, high, 1},
        {low + 1, low + 1, high > low ? high - low - 1 : 0},
        {high, low, high > low},
        {high + 1, high + 1, UINT32_MAX - high - 1},
    };
    IdMap map = {""};
    size_t size = 0;

    for (size_t i = 0; i < ELEMENTS(ranges); i++)
        if (ranges[i][2] > 0)
            size += (size_t)snprintf(map.text + size, sizeof(map.text) - size, "%u %u %u\n", ranges[i][0],
                                     ranges[i][1], ranges[i][2]);
    return map;
}

static int write_map(pid_t pid, const char *file, const IdMap *map) {
    AUTO_FREE char *path = xasprintf("/proc/%d/%s", pid, file);
    return file_write(AT_FDCWD, path, 0, map->text, strlen(map->text));
}

static int exit_at_once(void *unused) {
    return 0;
}

static int make_id_map(IdMap users, IdMap groups) {
    static char stack[64 * 1024] __attribute__((aligned(16)));

    /* A user namespace is born with a process. That one need not live: its zombie still leads to it. */
    pid_t pid =
        clone(exit_at_once, stack + sizeof(stack), CLONE_NEWUSER | CLONE_VM | CLONE_VFORK | SIGCHLD, NULL);
    if (pid < 0)
        return fail(errno, "cannot make the user namespace that maps its owner: %m");

    AUTO_FREE char *path = xasprintf("/proc/%d/ns/user", pid);
    int r = write_map(pid, "uid_map", &users);
    if (r >= 0)
        r = write_map(pid, "gid_map", &groups);
    if (r >= 0)
        r = open_resolved(AT_FDCWD, path, O_RDONLY, 0);
    waitpid(pid, NULL, 0);
    return r;
}

static int apply_id_map(int mount_fd, int map_fd) {
    struct mount_attr change = {.attr_set = MOUNT_ATTR_IDMAP, .userns_fd = (unsigned)map_fd};

    if (mount_setattr(mount_fd, "", AT_EMPTY_PATH, &change, sizeof(change)) < 0)
        return fail(errno, "its file system cannot be ID-mapped, as ext4, XFS and Btrfs can (%m)");
    return 0;
}

int layer_map_owner(int mount_fd, const struct stat *folder, const Agent *agent) {
    AUTO_CLOSE int map =
        make_id_map(swapping(folder->st_uid, agent->uid), swapping(folder->st_gid, agent->gid));
    return map < 0 ? map : apply_id_map(mount_fd, map);
}

int layer_bind_groupless(View *view, int folder_fd, const Agent *owner) {
    int *map_fd = owner ? &view->owners_fd : &view->groupless_fd;

    if (owner)
        view->owner = owner->uid;
    /* A map cannot be empty. No account gets this group, which systemd reserves as the 16-bit -1. */
    if (*map_fd <= 0)
        *map_fd = make_id_map(owner ? swapping(view->stage->run->caller.uid, owner->uid) : swapping(0, 0),
                              (IdMap){"65535 65535 1\n"});
    if (*map_fd < 0)
        return *map_fd;

    AUTO_CLOSE int fd = mount_clone(folder_fd, "", false, MOUNT_READ_ONLY);
    if (fd < 0)
        return fd;
    int r = apply_id_map(fd, *map_fd);
    return r < 0 ? r : take_fd(&fd);
}

/* Homes and caches are root's, and share one map. */
static int prepare_roots_map(View *view, const Agent *agent) {
    if (view->roots_fd <= 0)
        view->roots_fd = make_id_map(swapping(0, agent->uid), swapping(0, agent->gid));
    return view->roots_fd < 0 ? view->roots_fd : 0;
}

static int map_lower(View *view, int mount_fd, const struct stat *folder, const Agent *agent) {
    if (folder->st_uid != 0 || folder->st_gid != 0)
        return layer_map_owner(mount_fd, folder, agent);
    int r = prepare_roots_map(view, agent);
    if (r < 0)
        return r;
    return apply_id_map(mount_fd, view->roots_fd);
}

int layer_make_lower(View *view, int folder_fd, const struct stat *folder, const Agent *agent) {
    AUTO_CLOSE int lower = mount_clone(folder_fd, "", false, MOUNT_READ_ONLY);

    if (lower < 0)
        return lower;
    int r = map_lower(view, lower, folder, agent);
    if (r < 0)
        return r;
    r = view_stage(view, lower);
    if (r < 0)
        return r;
    return take_fd(&lower);
}

int layer_prepare(View *view, const Agent *agent) {
    const bool has_home = view->stage->policy->filesystem.persistent_home;
    const size_t count = SPARE_FOLDERS + (has_home ? SPARE_HOME_FOLDERS : 0);

    for (; view->n_spare_folders < count; view->n_spare_folders++)
        if (mkdirat(view->scratch_fd, format_number(view->n_spare_folders).text, 0700) < 0)
            return fail(errno, "cannot create a layer: %m");
    return has_home ? prepare_roots_map(view, agent) : 0;
}

int layer_make_folder(View *view, const char *name) {
    AUTO_FREE char *own = name ? xstrdup(name) : xasprintf("layer-%zu", view->n_staged++);
    int fd = view->scratch_fd, r;

    if (view->n_spare_folders > 0)
        r = renameat2(fd, format_number(--view->n_spare_folders).text, fd, own, RENAME_NOREPLACE);
    else
        r = mkdirat(fd, own, 0700);
    if (r < 0)
        return fail(errno, "cannot create a layer: %m");
    return open_resolved(fd, own, O_RDONLY | O_DIRECTORY, 0);
}

int layer_make_upper(View *view, const char *name, const struct stat *model, const Agent *agent) {
    const struct timespec times[] = {model->st_atim, model->st_mtim};

    AUTO_CLOSE int fd = layer_make_folder(view, name);
    if (fd < 0)
        return fd;
    if (agent && fchown(fd, agent->uid, agent->gid) < 0)
        return fail(errno, "cannot give the upper layer to the run's user: %m");
    if (fchmod(fd, model->st_mode & ALLPERMS) < 0)
        return fail(errno, "cannot set the upper layer's mode: %m");
    if (futimens(fd, times) < 0)
        return fail(errno, "cannot set the upper layer's times: %m");
    return take_fd(&fd);
}

static int mount_overlay(View *view, int upper_fd, const int *lower_fds, size_t count, bool durable) {
    CLEANUP(strv_clear) Strv paths = {0};

    for (size_t i = 0; i < count; i++)
        if (lower_fds[i] >= 0)
            strv_add(&paths, fd_path(lower_fds[i]).text);
    /* Without an upper layer, an overlay wants two lower ones. */
    if (upper_fd < 0 && paths.count == 1)
        strv_add(&paths, fd_path(view->empty_fd).text);

    AUTO_FREE char *lower = strv_join(&paths, ":");
    if (upper_fd < 0)
        return mount_new("overlay", OPTIONS("source", "overlay", "lowerdir", lower), MOUNT_READ_ONLY);

    AUTO_CLOSE int work_fd = layer_make_folder(view, NULL);
    if (work_fd < 0)
        return work_fd;
    /* Spelt out, because the kernel's defaults vary and sealing reads this very form. */
    return mount_new("overlay",
                     OPTIONS("source", "overlay", "lowerdir", lower, "upperdir", fd_path(upper_fd).text,
                             "workdir", fd_path(work_fd).text, "redirect_dir", "on", "index", "off",
                             "metacopy", "off", "xino", "auto", durable ? NULL : "volatile", NULL),
                     MOUNT_PLAIN);
}

int layer_mount(View *view, int upper_fd, const int *lower_fds, size_t count) {
    return mount_overlay(view, upper_fd, lower_fds, count, false);
}

int layer_mount_durable(View *view, int upper_fd, const int *lower_fds, size_t count) {
    return mount_overlay(view, upper_fd, lower_fds, count, true);
}

int layer_mount_workspace(View *view, int upper_fd, const int *lower_fds, size_t count) {
    return mount_overlay(view, upper_fd, lower_fds, count, stage_keeps_changes(view->stage));
}

int layer_make_mask(View *view, Mask *mask, int *ret_fd) {
    if (mask_is_empty(mask))
        return 0;
    mask->layer_fd = *ret_fd = layer_make_folder(view, NULL);
    return mask->layer_fd < 0 ? mask->layer_fd : mask_build(mask);
}
