#include "cache/edit.h"

#include <sys/param.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/quantity.h"
#include "base/text.h"
#include "changes/store/tree.h"

#define BLOCK (4 * KIB)
/* Up to here each file is synced by itself, since syncing the file system writes out the neighbours' too. */
#define SYNCED_SINGLY_MAX 64

/* Totals are kept by adding and subtracting, so this leaves out what a file system allots by itself. */
uint64_t file_charge(const struct stat *st) {
    if (!S_ISREG(st->st_mode))
        return st->st_mode ? BLOCK : 0;
    return MAX(MIN((uint64_t)st->st_blocks * 512, roundup((uint64_t)st->st_size, BLOCK)), BLOCK);
}

static bool is_file(const struct stat *st) {
    return st->st_mode && !S_ISDIR(st->st_mode);
}

int generation_stat(int root_fd, const char *path, struct stat *ret) {
    *ret = (struct stat){0};
    if (root_fd < 0)
        return 0;
    AUTO_CLOSE int fd = tree_open(root_fd, path, O_PATH | O_NOFOLLOW);
    if (fd < 0)
        return error_is_absence(fd) ? 0 : fd;
    if (fstat(fd, ret) < 0)
        return fail(errno, "cannot look at %s: %m", path);
    return 0;
}

static int count(void *context, int dir_fd, const char *path, const char *name, bool is_folder) {
    DiskUsage *usage = context;
    struct stat st;

    if (fstatat(dir_fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
        return fail(errno, "cannot look at %s: %m", path);
    usage->files += !is_folder;
    usage->bytes += file_charge(&st);
    return 1;
}

int generation_measure(int root_fd, DiskUsage *ret) {
    *ret = (DiskUsage){0};
    return tree_walk(root_fd, count, ret);
}

static int add_path(void *paths, int dir_fd, const char *path, const char *name, bool is_folder) {
    strv_add(paths, path);
    return 1;
}

int generation_list(int root_fd, Strv *paths) {
    return tree_walk(root_fd, add_path, paths);
}

static int sync_path(int root_fd, const char *path) {
    struct stat st;

    int r = generation_stat(root_fd, path, &st);
    if (r < 0 || (!S_ISREG(st.st_mode) && !S_ISDIR(st.st_mode)))
        return r;
    AUTO_CLOSE int fd = tree_open(root_fd, path, O_RDONLY);
    if (fd < 0)
        return fd;
    if (fsync(fd) < 0)
        return fail(errno, "cannot sync %s: %m", path);
    return 0;
}

int generation_sync(int root_fd, const Strv *paths) {
    if (paths->count > SYNCED_SINGLY_MAX)
        return syncfs(root_fd) < 0 ? fail(errno, "cannot sync: %m") : 0;

    STRV_FOREACH (path, paths) {
        int r = sync_path(root_fd, path);
        if (r < 0)
            return r;
    }
    return sync_path(root_fd, ".");
}

static int link_file(int from_fd, const char *from, int dir_fd, const char *name) {
    const char *from_name;

    AUTO_CLOSE int from_dir_fd = tree_open_parent(from_fd, from, &from_name);
    if (from_dir_fd < 0)
        return from_dir_fd;
    if (linkat(from_dir_fd, from_name, dir_fd, name, 0) < 0)
        return fail(errno, "cannot link %s: %m", from);
    return 0;
}

/* Returns whether it is a folder. */
static int catch_up_path(int current_fd, int spare_fd, const char *path) {
    const char *name;
    struct stat wanted;
    FileState found;

    int r = generation_stat(current_fd, path, &wanted);
    if (r < 0)
        return r;
    AUTO_CLOSE int dir_fd = tree_open_parent(spare_fd, path, &name);
    if (dir_fd < 0)
        return !wanted.st_mode && error_is_absence(dir_fd) ? 0 : dir_fd;
    r = tree_stat(dir_fd, name, &found);
    if (r < 0)
        return r;
    if (found.inode == wanted.st_ino || (S_ISDIR(found.mode) && S_ISDIR(wanted.st_mode)))
        return S_ISDIR(found.mode);

    r = found.mode ? tree_remove(dir_fd, name) : 0;
    if (r < 0 || !wanted.st_mode)
        return r;
    if (!S_ISDIR(wanted.st_mode))
        return link_file(current_fd, path, dir_fd, name);
    if (mkdirat(dir_fd, name, 0700) < 0)
        return fail(errno, "cannot create %s: %m", path);
    return 1;
}

int generation_catch_up(int current_fd, int spare_fd, Strv *paths) {
    CLEANUP(strv_clear) Strv folders = {0};

    /* That puts each folder before what it holds. */
    names_sort(paths);
    STRV_FOREACH (path, paths) {
        int r = catch_up_path(current_fd, spare_fd, path);
        if (r < 0)
            return r;
        if (r > 0)
            strv_add(&folders, path);
    }
    /* Last, since making a name changes its folder's time. */
    STRV_FOREACH (path, &folders) {
        int r = tree_mirror_folder(current_fd, path, spare_fd, path);
        if (r < 0)
            return r;
    }
    return generation_sync(spare_fd, paths);
}

int edit_open_parent(Edit *edit, const char *path, const char **ret_name) {
    const char *slash = strrchr(path, '/');

    strv_add(&edit->paths, path);
    if (slash)
        strv_take(&edit->paths, xstrndup(path, (size_t)(slash - path)));
    return tree_open_parent(edit->fd, path, ret_name);
}

/* Notes all that is below `path`, by the names that it has or gets below `as`. */
static int note_contents(Edit *edit, const char *path, const char *as) {
    CLEANUP(strv_clear) Strv inside = {0};

    AUTO_CLOSE int fd = tree_open(edit->fd, path, O_PATH | O_DIRECTORY);
    if (fd < 0)
        return error_is_absence(fd) ? 0 : fd;
    int r = generation_list(fd, &inside);
    if (r < 0)
        return r;
    STRV_FOREACH (below, &inside)
        strv_take(&edit->paths, xasprintf("%s/%s", as, below));
    return 0;
}

int edit_remove(Edit *edit, const char *path) {
    const char *name;
    struct stat st;

    int r = generation_stat(edit->fd, path, &st);
    if (r < 0 || !st.st_mode)
        return r;
    r = note_contents(edit, path, path);
    if (r < 0)
        return r;
    AUTO_CLOSE int dir_fd = edit_open_parent(edit, path, &name);
    if (dir_fd < 0)
        return dir_fd;
    return tree_remove(dir_fd, name);
}

int edit_make_folder(Edit *edit, const char *path, mode_t mode) {
    const char *name;

    AUTO_CLOSE int dir_fd = edit_open_parent(edit, path, &name);
    if (dir_fd < 0)
        return dir_fd;
    if (mkdirat(dir_fd, name, 0700) < 0)
        return fail(errno, "cannot create %s: %m", path);
    if (fchownat(dir_fd, name, 0, 0, AT_SYMLINK_NOFOLLOW) < 0)
        return fail(errno, "cannot set the owner of %s: %m", path);
    if (fchmodat(dir_fd, name, mode & ALLPERMS, 0) < 0)
        return fail(errno, "cannot set the mode of %s: %m", path);
    return 0;
}

int edit_link(Edit *edit, int from_fd, const char *from, const char *path) {
    const char *name;

    AUTO_CLOSE int dir_fd = edit_open_parent(edit, path, &name);
    if (dir_fd < 0)
        return dir_fd;
    return link_file(from_fd, from, dir_fd, name);
}

static int make_way(Edit *edit, const char *path) {
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        AUTO_FREE char *folder = xstrndup(path, (size_t)(slash - path));
        struct stat st;

        int r = generation_stat(edit->fd, folder, &st);
        if (r < 0)
            return r;
        if (S_ISDIR(st.st_mode))
            continue;
        r = edit_remove(edit, folder);
        if (r < 0)
            return r;
        r = edit_make_folder(edit, folder, 0700);
        if (r < 0)
            return r;
    }
    return edit_remove(edit, path);
}

int edit_move(Edit *edit, const char *path, const char *to) {
    const char *name, *to_name;

    int r = make_way(edit, to);
    if (r < 0)
        return r;
    r = note_contents(edit, path, path);
    if (r < 0)
        return r;
    r = note_contents(edit, path, to);
    if (r < 0)
        return r;
    AUTO_CLOSE int dir_fd = edit_open_parent(edit, path, &name);
    if (dir_fd < 0)
        return dir_fd;
    AUTO_CLOSE int to_dir_fd = edit_open_parent(edit, to, &to_name);
    if (to_dir_fd < 0)
        return to_dir_fd;
    if (renameat(dir_fd, name, to_dir_fd, to_name) < 0)
        return fail(errno, "cannot move %s: %m", path);
    return 0;
}

int edit_compare(const Edit *edit, const char *path, struct stat *ret_before, struct stat *ret_after) {
    int r = generation_stat(edit->current_fd, path, ret_before);
    if (r < 0)
        return r;
    return generation_stat(edit->fd, path, ret_after);
}

int edit_measure(Edit *edit, DiskUsage *ret) {
    DiskUsage gone = {0};

    *ret = edit->usage;
    names_sort(&edit->paths);
    STRV_FOREACH (path, &edit->paths) {
        struct stat before, after;

        int r = edit_compare(edit, path, &before, &after);
        if (r < 0)
            return r;
        gone.files += is_file(&before);
        gone.bytes += file_charge(&before);
        ret->files += is_file(&after);
        ret->bytes += file_charge(&after);
    }
    ret->files -= MIN(ret->files, gone.files);
    ret->bytes -= MIN(ret->bytes, gone.bytes);
    return 0;
}
