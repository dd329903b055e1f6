/* Apply has two halves. The first builds all that is new beside its place and writes it to disk; it changes
 * nothing that was there, and it is where a disk fills up. The second renames each into place, then deletes.
 */

#include "changes/apply/apply.h"

#include <time.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "changes/apply/staging.h"
#include "changes/store/content.h"
#include "changes/store/tree.h"

/* Up to this many changes are synced one by one: syncing a file system also waits for everyone else's data.
 */
#define SYNC_EACH_MAX 64

typedef struct Apply {
    Review *review;
    const Changes *changes;
    const ApplyOptions *options;
    Staging staging;
    uint32_t count;
    bool *touched; /* the folders whose names change */
} Apply;

static void apply_clear(Apply *apply) {
    staging_close(&apply->staging);
    free(apply->touched);
}

static bool is_due(const Apply *apply, uint32_t index) {
    const Step *step = &apply->review->steps[index];
    const Entry *entry = &apply->changes->entries[index];

    /* A folder whose old contents are gone may still hold the run's own. */
    return step->verdict == VERDICT_READY && step->conflict != CONFLICT_SOURCE_GONE &&
           (step->conflict != CONFLICT_OMITTED || (S_ISDIR(entry->new.mode) && entry->n_children > 0));
}

/* A folder that is there already only has its mode set. */
static bool is_installed(const Apply *apply, uint32_t index) {
    uint32_t mode = apply->changes->entries[index].new.mode;
    return is_due(apply, index) && mode && !(S_ISDIR(mode) && S_ISDIR(apply->review->steps[index].now.mode));
}

/* Not run as root, apply needs the owner's permission in a folder, as the agent did. */
static int unlock_folder(Apply *apply, uint32_t index) {
    uint32_t mode = apply->review->steps[index].now.mode;

    if (!apply->touched[index] || !S_ISDIR(mode) || (mode & S_IRWXU) == S_IRWXU || geteuid() == 0)
        return 0;
    AUTO_CLOSE int fd = destination_open_entry(&apply->review->destination, index, O_RDONLY | O_DIRECTORY);
    return fd < 0 ? fd : fchmod(fd, (mode & ALLPERMS) | S_IRWXU) < 0 ? fail(errno, "%m") : 0;
}

static int confirm_unchanged(Apply *apply, uint32_t index) {
    const Step *step = &apply->review->steps[index];
    FileState now;

    int r = destination_stat(&apply->review->destination, index, &now);
    if (r >= 0 && !state_is_unchanged(&step->now, &now, step->moved_to != NO_ENTRY))
        return fail(EAGAIN, "it changed on the host just now; apply again");
    return r;
}

/* Without force, the kernel's refusal to remove a folder that is not empty guards what appeared just now. */
static int remove_entry(Apply *apply, uint32_t index) {
    Review *review = apply->review;
    Step *step = &review->steps[index];
    const char *name = entry_name(apply->changes, index);

    if (!is_due(apply, index) || apply->changes->entries[index].new.mode || !step->now.mode)
        return 0;

    int r = confirm_unchanged(apply, index),
        dir_fd = destination_folder(&review->destination, apply->changes->entries[index].parent);
    if (r < 0 || dir_fd < 0)
        return r < 0 ? r : dir_fd;
    if (apply->options->force)
        r = tree_remove(dir_fd, name);
    else if (unlinkat(dir_fd, name, S_ISDIR(step->now.mode) ? AT_REMOVEDIR : 0) < 0)
        r = fail(errno, "%m");
    step->now = (FileState){0};
    return r;
}

/* For a folder that something else is to replace. Below it are only deletions. */
static int empty_folder(Apply *apply, uint32_t index) {
    CLEANUP(strv_clear) Strv names = {0};
    AUTO_FREE uint32_t *below = NULL;
    size_t count = 0;
    int r = 0;

    *ARRAY_APPEND(below, count) = index;
    for (size_t at = 0; at < count; at++) {
        const Entry *entry = &apply->changes->entries[below[at]];
        for (uint32_t i = 0; i < entry->n_children; i++)
            *ARRAY_APPEND(below, count) = entry->first_child + i;
    }
    while (r >= 0 && count-- > 1)
        r = remove_entry(apply, below[count]);
    if (r < 0 || apply->options->force)
        return r;

    AUTO_CLOSE int fd = destination_open_entry(&apply->review->destination, index, O_RDONLY | O_DIRECTORY);
    r = fd < 0 ? fd : tree_list(fd, &names);
    return r >= 0 && names.count > 0 ? fail(EAGAIN, "a file appeared in it just now; apply again") : r;
}

static int prepare_entry(Apply *apply, uint32_t index) {
    return is_installed(apply, index) ? staging_prepare(&apply->staging, index) : 0;
}

static int install_entry(Apply *apply, uint32_t index) {
    const Entry *entry = &apply->changes->entries[index];
    Step *step = &apply->review->steps[index];

    if (!is_installed(apply, index))
        return 0;

    /* A plain rename cannot put a folder in the place of a file, or the reverse. */
    bool exchange = step->now.mode && (S_ISDIR(step->now.mode) || S_ISDIR(entry->new.mode));
    int r = S_ISDIR(step->now.mode) ? empty_folder(apply, index)
            : step->now.mode        ? confirm_unchanged(apply, index)
                                    : 0;
    if (r < 0 || (r = staging_folder(&apply->staging, index)) < 0 ||
        (r = destination_folder(&apply->review->destination, entry->parent)) < 0)
        return r;
    if (renameat2(apply->staging.fd, staged_name(index).text, r, entry_name(apply->changes, index),
                  exchange         ? RENAME_EXCHANGE
                  : step->now.mode ? 0
                                   : RENAME_NOREPLACE) < 0)
        return errno == EEXIST ? fail(EAGAIN, "it appeared on the host just now; apply again")
                               : fail(errno, "%m");
    step->now = (FileState){.mode = entry->new.mode | (S_ISDIR(entry->new.mode) ? S_IRWXU : 0)};
    return 0;
}

/* Under force, a folder that the host has removed comes back first: others are prepared in it. */
static int bring_back_folder(Apply *apply, uint32_t index) {
    const Entry *entry = &apply->changes->entries[index];

    if (!S_ISDIR(entry->old.mode) || !S_ISDIR(entry->new.mode))
        return 0;
    int r = prepare_entry(apply, index);
    return r < 0 ? r : install_entry(apply, index);
}

static int finish_folder(Apply *apply, uint32_t index) {
    const Entry *entry = &apply->changes->entries[index];
    const Step *step = &apply->review->steps[index];
    bool due = is_due(apply, index);
    uint32_t mode = due ? entry->new.mode : step->now.mode;
    struct stat st;
    int r = 0;

    if (!S_ISDIR(step->now.mode) || (!due && !apply->touched[index]))
        return 0;
    /* An interrupted apply left it unlocked. */
    if (geteuid() != 0 && mode == (entry->new.mode | S_IRWXU))
        mode = entry->new.mode;

    AUTO_CLOSE int fd = destination_open_entry(&apply->review->destination, index, O_RDONLY | O_DIRECTORY);
    if (fd < 0)
        return fd;
    if (due && entry->parent != NO_ENTRY && (entry->flags & (ENTRY_IN_LAYER | ENTRY_MOVED)))
        r = content_unpack_xattrs(apply->changes, entry, fd);
    if (r >= 0 && (fstat(fd, &st) < 0 ||
                   ((due || geteuid() != 0) && st.st_mode != mode && fchmod(fd, mode & ALLPERMS) < 0) ||
                   (due && !S_ISDIR(entry->old.mode) && set_mtime(fd, NULL, entry->new.mtime) < 0) ||
                   (apply->staging.sync_each && fsync(fd) < 0)))
        return fail(errno, "%m");
    return r;
}

typedef int (*EntryAction)(Apply *apply, uint32_t index);

static int for_each(Apply *apply, EntryAction action, bool backwards) {
    for (uint32_t n = 0; n < apply->count; n++) {
        uint32_t index = backwards ? apply->count - 1 - n : n;

        int r = action(apply, index);
        if (r < 0) {
            AUTO_FREE char *label = entry_label(apply->changes, index);
            return fail_context(r, "cannot apply %.512s", label);
        }
    }
    return 0;
}

static int remove_extra_files(Apply *apply) {
    Review *review = apply->review;
    int r = 0;

    for (size_t i = 0; r >= 0 && i < review->n_extra_files; i++)
        if ((r = destination_folder(&review->destination, review->extra_files[i].folder)) >= 0)
            r = tree_remove(r, review->extra_files[i].name);
    return r;
}

static int sync_trees(Apply *apply) {
    for (uint32_t i = 0; !apply->staging.sync_each && i < apply->changes->header.n_trees; i++) {
        AUTO_CLOSE int fd = destination_open_entry(&apply->review->destination, i, O_RDONLY | O_DIRECTORY);
        if (fd < 0 || syncfs(fd) < 0)
            return fail(fd < 0 ? fd : errno, "cannot write the changes to disk: %m");
    }
    return 0;
}

static int first_half(Apply *apply) {
    int r;

    if ((r = for_each(apply, unlock_folder, false)) < 0 ||
        (r = for_each(apply, bring_back_folder, false)) < 0 ||
        (r = for_each(apply, prepare_entry, false)) < 0 || (r = sync_trees(apply)) < 0) {
        AUTO_FREE char *message = xstrdup(failure_message());
        staging_sweep(apply->review);
        return fail(r, "%s", message);
    }
    return 0;
}

static int second_half(Apply *apply) {
    int r;

    if ((r = remove_extra_files(apply)) < 0 || (r = for_each(apply, install_entry, false)) < 0 ||
        (r = for_each(apply, remove_entry, true)) < 0 || (r = staging_sweep(apply->review)) < 0 ||
        (r = for_each(apply, finish_folder, true)) < 0)
        return r;
    return sync_trees(apply);
}

static int compare_times(const void *a, const void *b, void *context) {
    const Entry *entries = context;
    int64_t x = entries[*(const uint32_t *)a].new.mtime, y = entries[*(const uint32_t *)b].new.mtime;

    return (x > y) - (x < y);
}

/* To make, a file must be newer than whatever the host has built meanwhile. Among themselves the files keep
 * their order, so what the run built before its last edit is still out of date. */
static void choose_times(Apply *apply) {
    Entry *entries = apply->changes->entries;
    AUTO_FREE uint32_t *order = xcalloc(apply->count, sizeof(uint32_t));
    struct timespec now;

    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    for (uint32_t i = 0; i < apply->count; i++)
        order[i] = i;
    qsort_r(order, apply->count, sizeof(*order), compare_times, entries);

    int64_t time = (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
    for (uint32_t i = 0; i < apply->count; i++) {
        Step *step = &apply->review->steps[order[i]];

        time += i > 0 && entries[order[i]].new.mtime > entries[order[i - 1]].new.mtime;
        step->mtime = time;
        /* Nothing that the run built has the host's part of a merge. */
        if (step->merged.bytes)
            step->mtime += apply->count;
    }
}

static int refuse_git_folder(void *context, int dir_fd, const char *path, const char *name, bool is_folder) {
    return is_folder && streq(name, ".git") ? -ENOTEMPTY : is_folder;
}

static int refuse_repository_at(Review *review, uint32_t folder, const char *name) {
    AUTO_CLOSE int fd =
        tree_open(destination_folder(&review->destination, folder), name, O_RDONLY | O_DIRECTORY);

    if (fd < 0 || (!streq(name, ".git") && tree_walk(fd, refuse_git_folder, NULL) != -ENOTEMPTY))
        return 0;
    AUTO_FREE char *label = entry_label(review->changes, folder);
    return fail(ENOTEMPTY, "that would delete the host's git repository in %.512s/%s; move it away first",
                label, name);
}

/* Force takes away what the host has put in the run's way, but never a repository. */
static int spare_repositories(Apply *apply) {
    Review *review = apply->review;
    int r = 0;

    for (size_t i = 0; r >= 0 && i < review->n_extra_files; i++)
        r = refuse_repository_at(review, review->extra_files[i].folder, review->extra_files[i].name);
    for (uint32_t i = apply->changes->header.n_trees; r >= 0 && i < apply->count; i++) {
        const Entry *entry = &apply->changes->entries[i];

        if (is_due(apply, i) && S_ISDIR(review->steps[i].now.mode) && !S_ISDIR(entry->new.mode) &&
            !S_ISDIR(entry->old.mode))
            r = refuse_repository_at(review, entry->parent, entry_name(apply->changes, i));
    }
    return r;
}

int changes_apply(Review *review, const ApplyOptions *options) {
    Changes *changes = review->changes;
    CLEANUP(apply_clear)
    Apply apply = {
        .review = review,
        .changes = changes,
        .options = options,
        .staging = {.review = review, .fd = -1},
        .count = (uint32_t)changes->header.n_entries,
        .touched = xcalloc(changes->header.n_entries, sizeof(bool)),
    };
    size_t n_changes = 0;

    if (review->n_conflicts > 0 && !options->force)
        return fail(EEXIST, "%zu %s with the host", review->n_conflicts,
                    review->n_conflicts == 1 ? "conflict" : "conflicts");

    for (uint32_t i = changes->header.n_trees; i < apply.count; i++)
        if (is_due(&apply, i) || review->steps[i].verdict == VERDICT_DONE) {
            apply.touched[changes->entries[i].parent] = true;
            n_changes++;
        }
    apply.staging.sync_each = n_changes <= SYNC_EACH_MAX;

    choose_times(&apply);

    int r = spare_repositories(&apply);
    if (r < 0)
        return r;
    r = first_half(&apply);
    if (r < 0 || (r = second_half(&apply)) < 0)
        return r;
    for (uint32_t i = 0; i < apply.count; i++) {
        const Step *step = &review->steps[i];

        changes->applied[i] |= step->selected && step->verdict < VERDICT_WITHHELD && !step->in_part;
        review->n_applied_in_part += step->in_part && step->verdict == VERDICT_READY;
    }
    return 0;
}
