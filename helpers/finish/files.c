#include <sys/ioctl.h>
#include <sys/statvfs.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "changes/seal.h"
#include "finish.h"
#include "run/cache.h"
#include "run/kept.h"
#include "run/record.h"

/* ext4's, which the kernel's headers export only from 6.4 on. */
#define EXT4_IOC_SHUTDOWN _IOR('X', 125, uint32_t)
#define EXT4_GOING_FLAGS_NOLOGFLUSH 2

#define WITHHELD_NAMED_MAX 8

static int seal(Stage *stage, Shelf *shelf, int scratch_fd, int workspace_fd) {
    const json_t *record = stage->record;
    AUTO_CLOSE int git_fd = shelf_take_fd(shelf, "git");
    CLEANUP(caller_clear) Caller caller = caller_from_json(record);
    ChangesSummary summary;

    AUTO_CLOSE int upper = open_resolved(scratch_fd, SCRATCH_UPPER, O_PATH, 0);
    AUTO_CLOSE int git_upper = git_fd < 0 ? -1 : open_resolved(scratch_fd, SCRATCH_GIT_UPPER, O_PATH, 0);
    AUTO_CLOSE int kept = upper < 0 ? upper : open_resolved(AT_FDCWD, KEPT_DIR, O_PATH | O_DIRECTORY, 0);
    if (kept < 0)
        return kept;

    SealRequest request = {
        .trees = {{upper, workspace_fd, json_get_string(record, "workspace"),
                   &stage->policy->filesystem.hide},
                  {git_upper, git_fd, json_get_string(shelf->notes, "git_folder"),
                   &stage->policy->filesystem.hide}},
        .n_trees = git_fd < 0 ? 1 : 2,
        .started_usec = json_get_number(shelf->notes, "changes_since") ?: json_get_number(record, "started"),
        .caller = &caller,
        .dir_fd = kept,
        .name = json_get_string(record, "invocation"),
    };
    return changes_seal(&request, &summary);
}

static void note_paths(json_t *record, const json_t *items, const char *title) {
    for (size_t i = 0; i < json_array_size(items) && i < WITHHELD_NAMED_MAX; i++)
        record_add_note(record, "%s: %.512s: %s", title, json_get_string(json_array_get(items, i), "path"),
                        json_get_string(json_array_get(items, i), "reason"));
    if (json_array_size(items) > WITHHELD_NAMED_MAX)
        record_add_note(record, "%s: %zu more", title, json_array_size(items) - WITHHELD_NAMED_MAX);
}

static int apply(Stage *stage) {
    CLEANUP(caller_clear) Caller caller = caller_from_json(stage->record);
    AUTO_JSON json_t *report = must(json_object());

    int r =
        kept_apply(&(KeptRequest){.record = stage->record, .audit = stage->audit, .caller = &caller}, report);
    note_paths(stage->record, json_object_get(report, r < 0 ? "conflicts" : "withheld"),
               r < 0 ? "conflict" : "withheld");
    return r < 0 ? fail_context(r, "its changes were not applied") : 0;
}

static int keep_changes(Stage *stage, Shelf *shelf, int scratch_fd, int workspace_fd) {
    json_t *record = stage->record;
    const char *run = json_get_string(record, "run");

    int r = seal(stage, shelf, scratch_fd, workspace_fd);
    if (r <= 0)
        return r;
    r = kept_announce(record, stage->audit);
    if (r >= 0 && stage->policy->filesystem.changes == CHANGES_APPLY && json_get_boolean(record, "succeeded"))
        r = apply(stage);
    if (record_has_kept_changes(record))
        record_add_note(record, "changes to %s wait: unitbox diff %s, then apply or discard",
                        json_get_string(record, "workspace"), run);
    return r;
}

/* A cache only saves work, so a run whose writes cannot be published has still succeeded. */
static void finish_cache(Stage *stage, Shelf *shelf, int scratch_fd, size_t index, bool succeeded) {
    AUTO_FREE char *name = xasprintf(SCRATCH_CACHE, index),
                   *reads_name = xasprintf(SCRATCH_CACHE "-reads", index);
    AUTO_CLOSE int snapshot_fd = shelf_take_fd(shelf, name), reads_fd = shelf_take_fd(shelf, reads_name);
    AUTO_CLOSE int upper_fd = open_resolved(scratch_fd, name, O_PATH, 0);
    const CachePublication publication = {
        .cache = &stage->policy->caches.items[index],
        .key = json_string_value(json_array_get(json_object_get(stage->record, "caches"), index)),
        .upper_fd = upper_fd,
        .snapshot_fd = snapshot_fd,
        .reads_fd = reads_fd,
        .audit = stage->audit,
    };

    if (succeeded && publication.cache->writable && cache_publish(&publication) < 0)
        record_add_note(stage->record, "its writes to the cache %s were not published: %s",
                        publication.cache->name, failure_message());

    closep(&snapshot_fd);
    AUTO_CLOSE int cache_fd = cache_lock(publication.key, false, false);
    if (cache_fd >= 0)
        cache_collect(publication.key, cache_fd);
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
        r = keep_changes(stage, shelf, scratch_fd, workspace_fd);

    AUTO_FREE char *failure = r < 0 ? xstrdup(failure_message()) : NULL;
    for (size_t i = 0; i < stage->policy->caches.count; i++)
        finish_cache(stage, shelf, scratch_fd, i, r >= 0 && json_get_boolean(stage->record, "succeeded"));
    if (json_get_string(shelf->notes, "git_refused"))
        record_add_note(stage->record, "git could not work in the workspace: %s",
                        json_get_string(shelf->notes, "git_refused"));
    destroy(stage, scratch_fd);
    return r < 0 ? fail(r, "%s", failure) : 0;
}
