/* The workspace: an overlay whose upper layer is scratch space. Its lower layer is the host's folder,
 * ID-mapped so that the agent appears to own what the folder's owner does. */

#include <sched.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "mount.h"
#include "view.h"

/* Swaps two IDs and leaves all others, since a file with an unmapped owner or group could not be copied up.
 */
static int write_map(pid_t pid, const char *file, uint32_t a, uint32_t b) {
    AUTO_FREE char *path = xasprintf("/proc/%d/%s", pid, file);
    uint32_t low = MIN(a, b), high = MAX(a, b);
    const uint32_t ranges[][3] = {
        {0, 0, low},
        {low, high, 1},
        {low + 1, low + 1, high > low ? high - low - 1 : 0},
        {high, low, high > low},
        {high + 1, high + 1, UINT32_MAX - high - 1},
    };
    char map[256];
    size_t size = 0;

    for (size_t i = 0; i < ELEMENTS(ranges); i++)
        if (ranges[i][2] > 0)
            size += (size_t)snprintf(map + size, sizeof(map) - size, "%u %u %u\n", ranges[i][0], ranges[i][1],
                                     ranges[i][2]);
    return file_write(AT_FDCWD, path, 0, map, size);
}

static int exit_at_once(void *unused) {
    return 0;
}

static int make_id_map(const struct stat *folder, const Agent *agent) {
    static char stack[64 * 1024] __attribute__((aligned(16)));

    /* A user namespace is born with a process. That one need not live: its zombie still leads to it. */
    pid_t pid =
        clone(exit_at_once, stack + sizeof(stack), CLONE_NEWUSER | CLONE_VM | CLONE_VFORK | SIGCHLD, NULL);
    if (pid < 0)
        return fail(errno, "cannot make the user namespace that maps its owner: %m");

    AUTO_FREE char *path = xasprintf("/proc/%d/ns/user", pid);
    int r = write_map(pid, "uid_map", folder->st_uid, agent->uid);
    if (r >= 0 && (r = write_map(pid, "gid_map", folder->st_gid, agent->gid)) >= 0)
        r = open_resolved(AT_FDCWD, path, O_RDONLY, 0);
    waitpid(pid, NULL, 0);
    return r;
}

static int open_folder(const View *view, const char *path, struct stat *ret_stat) {
    const json_t *checked = json_object_get(view->stage->live, "workspace");
    CLEANUP(strv_clear) Strv submounts = {0};

    AUTO_CLOSE int fd = open_resolved(AT_FDCWD, path, O_PATH | O_DIRECTORY, RESOLVE_NO_SYMLINKS);
    if (fd < 0)
        return fd;
    if (fstat(fd, ret_stat) < 0 || ret_stat->st_dev != json_get_number(checked, "device") ||
        ret_stat->st_ino != json_get_number(checked, "inode"))
        return fail(
            ESTALE,
            "it was replaced, or is another folder in systemd's mount namespace than in the caller's");

    int r = view_list_submounts(path, &submounts);
    if (r >= 0 && submounts.count > 0)
        return fail(
            EXDEV,
            "%s is another mount, which the overlay would not show; unmount it or choose another folder",
            submounts.items[0]);
    return r < 0 ? r : take_fd(&fd);
}

static int make_lower(View *view, int folder_fd, const struct stat *folder, const Agent *agent) {
    AUTO_CLOSE int map = make_id_map(folder, agent),
                   lower = map < 0 ? map : mount_clone(folder_fd, "", false, MOUNT_READ_ONLY);
    if (lower < 0)
        return lower;

    struct mount_attr change = {.attr_set = MOUNT_ATTR_IDMAP, .userns_fd = (unsigned)map};
    if (mount_setattr(lower, "", AT_EMPTY_PATH, &change, sizeof(change)) < 0)
        return fail(errno, "its file system cannot be ID-mapped, as ext4, XFS and Btrfs can (%m)");

    int r = view_stage(view, lower);
    return r < 0 ? r : take_fd(&lower);
}

static int make_overlay(View *view, const char *path, const Agent *agent) {
    struct stat folder;

    AUTO_CLOSE int folder_fd = open_folder(view, path, &folder);
    AUTO_CLOSE int lower = folder_fd < 0 ? folder_fd : make_lower(view, folder_fd, &folder, agent);
    if (lower < 0)
        return lower;

    int r = stage_shelve(view->stage, NULL, (NamedFd[]){{"workspace", folder_fd}, {NULL}});
    if (r < 0)
        return r;

    /* The overlay's root is the upper layer's, so that has to look like the folder. */
    const struct timespec times[] = {folder.st_atim, folder.st_mtim};
    int scratch = view->scratch_fd;
    if (mkdirat(scratch, SCRATCH_UPPER, 0) < 0 || mkdirat(scratch, "work", 0700) < 0 ||
        fchownat(scratch, SCRATCH_UPPER, agent->uid, agent->gid, 0) < 0 ||
        fchmodat(scratch, SCRATCH_UPPER, folder.st_mode & 07777, 0) < 0 ||
        utimensat(scratch, SCRATCH_UPPER, times, 0) < 0)
        return fail(errno, "cannot create the upper layer: %m");

    AUTO_FREE char *upper = xasprintf("%s/" SCRATCH_UPPER, fd_path(scratch).text);
    AUTO_FREE char *work = xasprintf("%s/work", fd_path(scratch).text);
    /* Spelt out, because the kernel's defaults vary and sealing reads this very form. */
    return mount_new("overlay",
                     OPTIONS("source", "overlay", "lowerdir", fd_path(lower).text, "upperdir", upper,
                             "workdir", work, "redirect_dir", "on", "index", "off", "metacopy", "off", "xino",
                             "auto", "volatile", NULL),
                     MOUNT_PLAIN);
}

int view_add_workspace(View *view, const Agent *agent) {
    const char *path = json_get_string(view->stage->record, "workspace");

    int r = view_add(view, make_overlay(view, path, agent), path);
    return r < 0 ? fail_context(r, "the workspace") : 0;
}
