/* A ReadOnly= folder in which something has to be hidden. That takes an overlay, which shows a mixture of old
 * and new if its lower layer changes. So that layer is a snapshot, as for the workspace. */

#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "changes/snapshot/snapshot.h"
#include "layer.h"
#include "mount/mount.h"

/* A snapshot stays whole while its descriptor is open, and also while that waits in a socket. A message has
 * room for only so many, so the supervisor gets the socket. */
static int hold_snapshot(View *view, int snapshot_fd) {
    int r = view->holding_fd > 0 ? 0 : channel_pair(&view->holding_fd, &view->stage->layers.held_fd);
    if (r < 0)
        return r;
    r = channel_send(view->holding_fd, NULL, (NamedFd[]){{"snapshot", snapshot_fd}, {NULL}}, MSG_DONTWAIT);
    return r < 0 ? fail_context(r, "too many folders need a snapshot") : 0;
}

/* Where the file system cannot be mapped, the agent reads only what anyone may. */
static int map_to_owner(View *view, int folder_fd, const Agent *owner) {
    if (!owner)
        return -1;
    return layer_make_lower(
        view, folder_fd, &(struct stat){.st_uid = view->stage->run->caller.uid, .st_gid = owner->gid}, owner);
}

int layer_mount_masked(View *view, Mask *mask, const Agent *owner, bool with_snapshot) {
    CLEANUP(snapshot_clear) Snapshot snapshot = SNAPSHOT_INIT;
    const Stage *stage = view->stage;
    AUTO_CLOSE int layer = -1;
    int lower = mask->host_fd, r;

    /* Without the mounts below it. */
    AUTO_CLOSE int alone = mask->lower_fd = mount_clone(mask->host_fd, "", false, MOUNT_READ_ONLY);
    if (alone < 0)
        return alone;
    if (with_snapshot && !stage->policy->filesystem.no_snapshot) {
        r = snapshot_take(&(SnapshotRequest){alone, mask->caller, stage->claim.progress_fd}, &snapshot);
        if (r < 0)
            return r;
        r = hold_snapshot(view, snapshot.fd);
        if (r < 0)
            return r;
        lower = mask->lower_fd = snapshot.fd;
    }

    AUTO_CLOSE int mapped = map_to_owner(view, lower, owner);
    if (mapped >= 0)
        lower = mask->lower_fd = mapped;
    r = layer_make_mask(view, mask, &layer);
    if (r < 0)
        return r;
    return layer_mount(view, -1, (const int[]){layer, lower}, 2);
}
