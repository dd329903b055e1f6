/* Mounts the scratch image that a run has left, which replays its journal, and seals it. Nothing is applied:
 * whatever the policy says, the changes of a run that ended so wait for review. */

#include <sys/stat.h>

#include "base/fail.h"
#include "base/file.h"
#include "changes/snapshot/snapshot.h"
#include "image/mount.h"
#include "keep.h"
#include "mount/mount.h"
#include "run/ending.h"
#include "run/record.h"
#include "run/scratch.h"

/* Returns a detached, read-only mount of it. */
static int open_host_folder(const Run *run, const char *path, uid_t owner) {
    struct stat st;

    caller_enter(&run->caller);
    AUTO_CLOSE int fd = open_resolved(AT_FDCWD, path, O_PATH | O_DIRECTORY, RESOLVE_NO_SYMLINKS);
    caller_leave(&run->caller);
    if (fd < 0)
        return fail_context(fd, "the folder that the changes belong to must be where it was");
    if (fstat(fd, &st) < 0)
        return fail(errno, "cannot inspect %s: %m", path);
    if (st.st_uid != owner)
        return fail(EPERM, "%s no longer belongs to user %u, as it did during the run", path, owner);
    return mount_clone(fd, "", false, MOUNT_READ_ONLY);
}

static int open_layers(const Run *run, ScratchTrailer *trailer, Layers *ret) {
    /* Without its snapshot, a run is sealed against the host's folder. */
    if (trailer->snapshots.count > 0)
        ret->base_fd = snapshot_reopen(trailer->snapshots.items[0]);
    if (trailer->snapshots.count > 1)
        ret->git_base_fd = snapshot_reopen(trailer->snapshots.items[1]);
    ret->since_usec = trailer->since_usec;
    ret->workspace_fd = open_host_folder(run, run->workspace, trailer->owner);
    if (ret->workspace_fd < 0)
        return ret->workspace_fd;
    if (!trailer->git_folder)
        return 0;
    ret->git_folder = TAKE(trailer->git_folder);
    ret->git_fd = open_host_folder(run, ret->git_folder, trailer->owner);
    return ret->git_fd < 0 ? ret->git_fd : 0;
}

static int mount_scratch(int image_fd) {
    AUTO_FREE char *device = NULL;

    AUTO_CLOSE int loop = loop_attach(image_fd, SCRATCH_BLOCK, &device);
    if (loop < 0)
        return loop;
    AUTO_CLOSE int root = image_mount(device, "ext4", SCRATCH_DIR);
    if (root < 0)
        return fail_context(root, "the scratch image");
    if (umount2(SCRATCH_DIR, MNT_DETACH) < 0)
        return fail(errno, "cannot detach the scratch image: %m");
    return take_fd(&root);
}

static int save_home(Run *run, Audit *audit, int scratch_fd, const ScratchTrailer *trailer) {
    if (!trailer->home_generation)
        return 0;
    AUTO_CLOSE int base = home_reopen(run, trailer->home_generation);
    if (base < 0)
        return base == -ENOENT ? 0 : base;
    return keep_home(&(HomeSave){run, audit, scratch_fd, base, trailer->home_max});
}

static int seal_image(Run *run, int image_fd, ScratchTrailer *trailer) {
    CLEANUP(layers_clear) Layers layers = {0};
    CLEANUP(audit_freep) Audit *audit = NULL;

    int r = mount_unshare();
    if (r < 0)
        return r;
    r = run_open_audit(run, "changes", &audit);
    if (r < 0)
        return r;
    AUTO_CLOSE int scratch = mount_scratch(image_fd);
    if (scratch < 0)
        return scratch;
    r = save_home(run, audit, scratch, trailer);
    if (r < 0)
        return r;
    if (trailer->discards_changes)
        return scratch_remove(run->invocation);
    r = open_layers(run, trailer, &layers);
    if (r < 0)
        return r;
    return keep_changes(run, audit, scratch, &layers, &trailer->hide);
}

int recover_changes(const char *invocation) {
    CLEANUP(scratch_trailer_clear) ScratchTrailer trailer = {0};
    CLEANUP(run_freep) Run *run = NULL;

    AUTO_CLOSE int image = scratch_lock(invocation);
    if (image < 0)
        return image == -ENOENT ? 0 : image;
    int r = scratch_trailer_read(image, &trailer);
    if (r == -ENODATA)
        return scratch_remove(invocation);
    if (r < 0)
        return r;
    r = record_read(invocation, &run);
    if (r < 0)
        return r;
    if (run->outcome.cause == CAUSE_NOT_STARTED)
        return scratch_remove(invocation);
    r = seal_image(run, image, &trailer);
    if (r >= 0 && run->home)
        home_tidy(run->home, false);
    return r;
}
