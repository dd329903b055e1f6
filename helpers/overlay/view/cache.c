/* A cache is an overlay on one of its generations. Every open in it waits for the cache helper's word. */

#include "cache/cache.h"

#include <linux/securebits.h>
#include <sys/fanotify.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "layer.h"
#include "mount/mount.h"

/* A user may have 128 groups, root too, so each run's are counted against its own user. */
static int make_group(const Agent *agent) {
    int bits = prctl(PR_GET_SECUREBITS);

    if (prctl(PR_SET_SECUREBITS, bits | SECBIT_NO_SETUID_FIXUP) < 0 || seteuid(agent->uid) < 0)
        return fail(errno, "cannot act for the run's user: %m");
    int fd = fanotify_init(FAN_CLASS_CONTENT | FAN_CLOEXEC | FAN_NONBLOCK | FAN_UNLIMITED_QUEUE |
                               FAN_UNLIMITED_MARKS,
                           O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    int error = errno;
    if (seteuid(0) < 0 || prctl(PR_SET_SECUREBITS, bits) < 0)
        abort();
    return fd < 0 ? fail(error, "the kernel cannot report its reads (fanotify): %m") : fd;
}

/* On the file system and not the mount, so that it holds for every bind of it too. */
static int watch(int mount_fd, const Agent *agent) {
    AUTO_CLOSE int fd = make_group(agent);

    if (fd >= 0 && fanotify_mark(fd, FAN_MARK_ADD | FAN_MARK_FILESYSTEM, FAN_OPEN_PERM, mount_fd, ".") < 0)
        return fail(errno, "the kernel cannot report its reads (fanotify): %m");
    return take_fd(&fd);
}

static int make_overlay(View *view, const char *name, int snapshot_fd, const Agent *agent) {
    struct stat folder;

    AUTO_CLOSE int lower = fstat(snapshot_fd, &folder) < 0
                               ? fail(errno, "%m")
                               : layer_make_lower(view, snapshot_fd, &folder, agent);
    /* An overlay of the run's own would open the files below it unseen. The kernel stacks only two, so use up
     * both. */
    if (lower >= 0 && view->stage->policy->process.nested_sandbox) {
        AUTO_CLOSE int inner = lower;
        lower = layer_mount(view, -1, &inner, 1);
        if (lower >= 0 && view_stage(view, lower) < 0)
            return -EIO;
    }

    AUTO_CLOSE int upper = lower < 0 ? lower : layer_make_upper(view, name, &folder, agent);
    if (upper < 0)
        return upper;
    int overlay = layer_mount(view, upper, &lower, 1);
    fd_list_add(&view->stage->layers.cache_upper_fds, take_fd(&upper));
    return overlay;
}

/* The helper answers each open. The supervisor holds the group too, and what is needed to publish. */
static int hand_over(Stage *stage, size_t index, char *path, int *snapshot_fd, int *group_fd) {
    AUTO_CLOSE int reads = memfd_create("reads", MFD_CLOEXEC);
    if (reads < 0)
        return fail(errno, "cannot make a file in memory: %m");

    int r = cache_watch_send(stage->claim.cache_fd,
                             &(CacheWatch){stage->policy->caches.items[index].name, path,
                                           now_usec(CLOCK_REALTIME_COARSE), *group_fd, reads});
    if (r < 0)
        return fail(EIO, "its helper has gone");
    fd_list_add(&stage->layers.cache_fds, take_fd(snapshot_fd));
    fd_list_add(&stage->layers.reads_fds, take_fd(&reads));
    fd_list_add(&stage->layers.fanotify_fds, take_fd(group_fd));
    return 0;
}

static int add_cache(View *view, size_t index, const Agent *agent) {
    Stage *stage = view->stage;
    const char *key = stage->run->caches.items[index];
    AUTO_FREE char *path = cache_mount_path(&stage->policy->caches.items[index]);
    AUTO_FREE char *name = xasprintf(SCRATCH_CACHE, index);

    AUTO_CLOSE int snapshot = cache_snapshot(key);
    if (snapshot == -ENOENT)
        snapshot = layer_make_folder(view, NULL);
    AUTO_CLOSE int overlay = snapshot < 0 ? snapshot : make_overlay(view, name, snapshot, agent);
    AUTO_CLOSE int group = overlay < 0 ? overlay : watch(overlay, agent);
    if (group < 0)
        return group;

    int r = hand_over(stage, index, path, &snapshot, &group);
    if (r < 0)
        return r;
    return view_add(view, take_fd(&overlay), path);
}

int view_add_caches(View *view, const Agent *agent) {
    const CacheList *caches = &view->stage->policy->caches;

    for (size_t i = 0; i < caches->count; i++) {
        int r = add_cache(view, i, agent);
        if (r < 0)
            return fail_context(r, "[Cache %s]", caches->items[i].name);
    }
    return 0;
}
