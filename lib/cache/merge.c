#include "cache/merge.h"

#include <sys/statfs.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "changes/snapshot/copy.h"
#include "changes/store/content.h"
#include "changes/store/scan.h"
#include "changes/store/tree.h"

#define LOST_NAMED_MAX 4
#define CHECK_EVERY (16 * MIB)
#define FILE_PERMISSIONS (ALLPERMS & ~(mode_t)(S_ISUID | S_ISGID))

void merge_clear(Merge *merge) {
    changes_free(merge->changes);
    free(merge->progress);
    strv_clear(&merge->displaced);
    strv_clear(&merge->lost);
}

static void lose(Merge *merge, uint32_t index) {
    merge->progress[index] = MERGE_SKIPPED;
    if (merge->n_lost++ < LOST_NAMED_MAX)
        strv_take(&merge->lost, entry_path(merge->changes, index));
}

static int is_provided(const Merge *merge, uint32_t index) {
    struct stat st;

    if (merge->request->provided_fd <= 0)
        return 0;
    AUTO_FREE char *path = entry_path(merge->changes, index);
    /* A folder cannot be moved into itself. */
    if (streq(path, CONFLICTS_FOLDER) && merge->changes->entries[index].new.mode)
        return !S_ISDIR(merge->changes->entries[index].new.mode);
    int r = generation_stat(merge->request->provided_fd, path, &st);
    return r < 0 ? r : st.st_mode && !S_ISDIR(st.st_mode);
}

/* The entries are in order of depth, so of too many it is the deepest that are lost. */
static int choose_entries(Merge *merge) {
    const Changes *changes = merge->changes;
    AUTO_FREE size_t *lengths = xcalloc(changes->header.n_entries, sizeof(size_t));
    uint64_t cost = 0;

    merge->progress[0] = MERGE_PLACED;
    for (uint32_t i = 1; i < changes->header.n_entries; i++) {
        const Entry *entry = &changes->entries[i];

        lengths[i] = lengths[entry->parent] + 1 + strlen(entry_name(changes, i));
        cost += cache_audit_cost(lengths[i]);
        if (merge->progress[entry->parent] == MERGE_SKIPPED)
            merge->progress[i] = MERGE_SKIPPED;
        else if (lengths[i] >= PATH_MAX || cost > CACHE_AUDIT_MAX || (entry->flags & ENTRY_UNREADABLE))
            lose(merge, i);
        else {
            int r = is_provided(merge, i);
            if (r < 0)
                return r;
            merge->progress[i] = r > 0 ? MERGE_SKIPPED : MERGE_PENDING;
        }
    }
    return 0;
}

int merge_begin(Merge *merge, const MergeRequest *request, Edit *edit) {
    const SealRequest scan = {
        .trees = {{request->upper_fd, request->base_fd, "/", .base_fd = request->base_fd}},
        .n_trees = 1,
        .caller = &(Caller){0},
        .all_agents = true,
    };

    *merge = (Merge){request, edit, xcalloc(1, sizeof(Changes)), .next_check = CHECK_EVERY};
    merge->changes->fd = -1;
    merge->changes->header.n_trees = 1;
    int r = changes_scan(&scan, merge->changes);
    if (r < 0)
        return r;
    changes_find_hard_links(merge->changes);
    merge->progress = xcalloc(merge->changes->header.n_entries, 1);
    return choose_entries(merge);
}

static int charge(Merge *merge, uint64_t bytes) {
    struct statfs disk;

    merge->copied += bytes;
    if (merge->copied < merge->next_check)
        return 0;
    merge->next_check = merge->copied + CHECK_EVERY;
    if (fstatfs(merge->edit->fd, &disk) < 0)
        return fail(errno, "cannot measure the disk: %m");
    if ((uint64_t)disk.f_bavail * (uint64_t)disk.f_frsize < merge->request->floor)
        return fail(ENOSPC, "the host's disk is nearly full");
    return 0;
}

/* Returns whether `found`, which is at `path` in the next generation, is the base's file. */
static int is_from_base(const Merge *merge, const char *path, const struct stat *found) {
    struct stat base;

    int r = generation_stat(merge->request->base_fd, path, &base);
    return r < 0 ? r : base.st_ino == found->st_ino && base.st_dev == found->st_dev;
}

int merge_vacate(Merge *merge, const char *path) {
    struct stat found;

    int r = generation_stat(merge->edit->fd, path, &found);
    if (r < 0 || !found.st_mode)
        return r;
    r = is_from_base(merge, path, &found);
    if (r < 0)
        return r;
    if (r > 0 || !merge->request->aside)
        return edit_remove(merge->edit, path);

    AUTO_FREE char *to = xasprintf("%s/%s", merge->request->aside, path);
    strv_add(&merge->displaced, path);
    return edit_move(merge->edit, path, to);
}

static int place_folder(Merge *merge, uint32_t index) {
    struct stat found;

    if (merge->progress[index] == MERGE_PLACED)
        return 0;
    int r = merge_make_parent(merge, index);
    if (r < 0)
        return r;
    merge->progress[index] = MERGE_PLACED;

    AUTO_FREE char *path = entry_path(merge->changes, index);
    r = generation_stat(merge->edit->fd, path, &found);
    if (r < 0 || S_ISDIR(found.st_mode))
        return r;
    r = merge_vacate(merge, path);
    if (r < 0)
        return r;
    return edit_make_folder(merge->edit, path, merge->changes->entries[index].new.mode);
}

int merge_make_parent(Merge *merge, uint32_t index) {
    return place_folder(merge, merge->changes->entries[index].parent);
}

int merge_open(const Merge *merge, uint32_t index) {
    const Entry *entry = &merge->changes->entries[index];
    const bool moved = entry_is_from_snapshot(entry);
    AUTO_FREE char *path = entry_path(merge->changes, moved ? entry->source : index);

    return tree_open(moved ? merge->request->base_fd : merge->request->upper_fd, path, O_RDONLY);
}

int merge_create(Merge *merge, const char *path, mode_t mode) {
    const char *name;

    AUTO_CLOSE int dir_fd = edit_open_parent(merge->edit, path, &name);
    if (dir_fd < 0)
        return dir_fd;
    AUTO_CLOSE int fd = openat(dir_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return fail(errno, "cannot create %s: %m", path);
    if (fchown(fd, 0, 0) < 0)
        return fail(errno, "cannot set the owner of %s: %m", path);
    if (fchmod(fd, mode & FILE_PERMISSIONS) < 0)
        return fail(errno, "cannot set the mode of %s: %m", path);
    return take_fd(&fd);
}

typedef struct MergeCopier {
    Copier copier;
    Merge *merge;
} MergeCopier;

static int advance(Copier *copier, size_t bytes) {
    return charge(((MergeCopier *)copier)->merge, bytes);
}

static int copy_from_layer(Merge *merge, const char *path) {
    MergeCopier copier = {{true, advance}, merge};
    const char *name;
    struct stat st;

    AUTO_CLOSE int from_dir_fd = tree_open_parent(merge->request->upper_fd, path, &name);
    if (from_dir_fd < 0)
        return from_dir_fd;
    if (fstatat(from_dir_fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
        return fail(errno, "cannot look at %s: %m", path);
    if (!S_ISREG(st.st_mode)) {
        AUTO_CLOSE int dir_fd = edit_open_parent(merge->edit, path, &name);
        st.st_uid = st.st_gid = 0;
        return dir_fd < 0 ? dir_fd : copy_node(from_dir_fd, dir_fd, name, &st);
    }

    AUTO_CLOSE int from_fd = tree_open(from_dir_fd, name, O_RDONLY);
    if (from_fd < 0)
        return from_fd;
    AUTO_CLOSE int fd = merge_create(merge, path, st.st_mode);
    if (fd < 0)
        return fd;
    int r = copy_data(&copier.copier, from_fd, fd, &st);
    if (r < 0)
        return r;
    if (futimens(fd, (const struct timespec[]){{.tv_nsec = UTIME_OMIT}, st.st_mtim}) < 0)
        return fail(errno, "cannot set the time of %s: %m", path);
    return 0;
}

/* Whether another run has stored the very same file. */
static bool is_there_already(const Merge *merge, uint32_t index, const char *path) {
    const FileState *new = &merge->changes->entries[index].new;
    struct stat found;

    if (!merge->request->aside || !S_ISREG(new->mode) || generation_stat(merge->edit->fd, path, &found) < 0 ||
        found.st_mode != new->mode || (uint64_t)found.st_size != new->size ||
        is_from_base(merge, path, &found) != 0)
        return false;
    AUTO_CLOSE int ours = merge_open(merge, index), theirs = tree_open(merge->edit->fd, path, O_RDONLY);
    return ours >= 0 && theirs >= 0 && content_is_equal(ours, theirs, new->size);
}

static int fill(Merge *merge, uint32_t index, const char *path) {
    Entry *entries = merge->changes->entries;
    const uint32_t first = entries[index].first_link;

    if (entry_is_from_snapshot(&entries[index])) {
        AUTO_FREE char *source = entry_path(merge->changes, entries[index].source);
        return edit_link(merge->edit, merge->request->base_fd, source, path);
    }
    if (first < index && merge->progress[first] == MERGE_PLACED) {
        AUTO_FREE char *source = entry_path(merge->changes, first);
        return edit_link(merge->edit, merge->edit->fd, source, path);
    }
    return copy_from_layer(merge, path);
}

static int place_file(Merge *merge, uint32_t index) {
    AUTO_FREE char *path = entry_path(merge->changes, index);

    int r = merge_make_parent(merge, index);
    if (r < 0)
        return r;
    merge->progress[index] = MERGE_PLACED;
    if (is_there_already(merge, index, path))
        return 0;
    r = merge_vacate(merge, path);
    if (r < 0)
        return r;
    r = fill(merge, index, path);
    if (!error_is_damage(r))
        return r;

    /* The scratch space has lost it, as it may in a power cut. The stored version is better than none. */
    struct stat stored;
    lose(merge, index);
    r = edit_remove(merge->edit, path);
    if (r < 0)
        return r;
    r = generation_stat(merge->edit->current_fd, path, &stored);
    if (r < 0 || !S_ISREG(stored.st_mode))
        return r;
    return edit_link(merge->edit, merge->edit->current_fd, path, path);
}

/* A folder stays if another run has put something in it. */
static int remove_old(Merge *merge, uint32_t index) {
    CLEANUP(strv_clear) Strv names = {0};
    AUTO_FREE char *path = entry_path(merge->changes, index);
    struct stat found;

    int r = generation_stat(merge->edit->fd, path, &found);
    if (r < 0 || !found.st_mode)
        return r;
    if (!S_ISDIR(found.st_mode)) {
        r = is_from_base(merge, path, &found);
        return r <= 0 ? r : edit_remove(merge->edit, path);
    }
    if (!S_ISDIR(merge->changes->entries[index].old.mode))
        return 0;

    AUTO_CLOSE int fd = tree_open(merge->edit->fd, path, O_RDONLY | O_DIRECTORY);
    if (fd < 0)
        return fd;
    r = tree_list(fd, &names);
    if (r < 0 || names.count > 0)
        return r;
    return edit_remove(merge->edit, path);
}

static int finish_folder(Merge *merge, uint32_t index) {
    const Entry *entry = &merge->changes->entries[index];
    AUTO_FREE char *path = entry_path(merge->changes, index);
    const char *name;

    AUTO_CLOSE int dir_fd = edit_open_parent(merge->edit, path, &name);
    if (dir_fd < 0)
        return dir_fd;
    if (entry->new.mode != entry->old.mode && fchmodat(dir_fd, name, entry->new.mode &ALLPERMS, 0) < 0)
        return fail(errno, "cannot set the mode of %s: %m", path);
    if (set_mtime(dir_fd, name, entry->new.mtime) < 0)
        return fail(errno, "cannot set the time of %s: %m", path);
    return 0;
}

static int place_entry(Merge *merge, uint32_t index) {
    const Entry *entry = &merge->changes->entries[index];

    if (merge->progress[index] != MERGE_PENDING || !entry->new.mode)
        return 0;
    if (S_ISDIR(entry->new.mode) && entry->new.mode == entry->old.mode)
        return 0;
    int r = charge(merge, 4 * KIB);
    if (r < 0)
        return r;
    if (S_ISDIR(entry->new.mode))
        return place_folder(merge, index);
    return entry->flags & (ENTRY_IN_LAYER | ENTRY_MOVED) ? place_file(merge, index) : 0;
}

int merge_finish(Merge *merge) {
    const Entry *entries = merge->changes->entries;
    const uint32_t count = (uint32_t)merge->changes->header.n_entries;
    int r = 0;

    /* From the deepest up, so that a folder is empty when its turn comes. */
    for (uint32_t i = count - 1; r >= 0 && i > 0; i--)
        if (merge->progress[i] == MERGE_PENDING && entries[i].old.mode &&
            (!entries[i].new.mode || S_ISDIR(entries[i].new.mode) != S_ISDIR(entries[i].old.mode)))
            r = remove_old(merge, i);
    for (uint32_t i = 1; r >= 0 && i < count; i++)
        r = place_entry(merge, i);
    for (uint32_t i = 1; r >= 0 && i < count; i++)
        if (merge->progress[i] == MERGE_PLACED && S_ISDIR(entries[i].new.mode))
            r = finish_folder(merge, i);
    return r;
}
