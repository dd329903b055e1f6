#include <sys/ioctl.h>
#include <sys/statvfs.h>

#include "base/fail.h"
#include "base/file.h"
#include "changes/seal.h"
#include "finish.h"
#include "run/record.h"

/* ext4's, which the kernel's headers export only from 6.4 on. */
#define EXT4_IOC_SHUTDOWN _IOR('X', 125, uint32_t)
#define EXT4_GOING_FLAGS_NOLOGFLUSH 2

static int keep_changes(Stage *stage, int scratch_fd, int workspace_fd) {
    const char *workspace = json_get_string(stage->record, "workspace");
    ChangesSummary summary;

    AUTO_CLOSE int upper = open_resolved(scratch_fd, SCRATCH_UPPER, O_PATH, 0);
    AUTO_CLOSE int kept = upper < 0 ? upper : open_resolved(AT_FDCWD, KEPT_DIR, O_RDONLY | O_DIRECTORY, 0);
    if (kept < 0)
        return kept;

    SealRequest request = {
        .trees = {{upper, workspace_fd, workspace}},
        .n_trees = 1,
        .started_usec = json_get_number(stage->record, "started"),
        .dir_fd = kept,
        .name = json_get_string(stage->record, "invocation"),
    };
    int r = changes_seal(&request, &summary);
    if (r <= 0)
        return r < 0 ? fail_context(r, "its changes could not be kept") : 0;

    record_add_note(stage->record, "its changes to %s are kept, not applied", workspace);
    return audit_emit(stage->audit, AUDIT_CHANGES, AUDIT_FIELDS({"WORKSPACE", workspace}, {"RESULT", "kept"}),
                      "Changes to %s are kept", workspace);
}

static void destroy(Stage *stage, int scratch_fd) {
    uint32_t flags = EXT4_GOING_FLAGS_NOLOGFLUSH;
    struct statvfs fs;

    if (fstatvfs(scratch_fd, &fs) < 0)
        return;
    if (fs.f_bavail * fs.f_frsize < MIB || fs.f_favail == 0)
        record_add_note(stage->record, "its scratch space of %s was full (ScratchMax=%s)",
                        format_size(fs.f_blocks * fs.f_frsize).text,
                        format_size(stage->policy->limits.scratch_max).text);

    /* Unmounting would first write out what is about to be thrown away. The kernel logs a shutdown as an
     * alert, so it is kept for when there is much. */
    if ((fs.f_blocks - fs.f_bfree) * fs.f_frsize > 256 * MIB) {
        AUTO_CLOSE int root = openat(scratch_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        ioctl(root, EXT4_IOC_SHUTDOWN, &flags);
    }
}

int files_finish(Stage *stage, Shelf *shelf) {
    AUTO_CLOSE int scratch_fd = shelf_take_fd(shelf, "scratch"),
                   workspace_fd = shelf_take_fd(shelf, "workspace");
    int r = 0;

    if (scratch_fd < 0)
        return 0;
    if (workspace_fd >= 0 && stage->policy->filesystem.changes != CHANGES_DISCARD)
        r = keep_changes(stage, scratch_fd, workspace_fd);
    destroy(stage, scratch_fd);
    return r;
}
