#include "changes/store/tree.h"

#include <linux/openat2.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "changes/store/content.h"

int tree_open(int root_fd, const char *path, int flags) {
    const unsigned resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV;
    AUTO_CLOSE int step_fd = -1;

    while (strnlen(path, PATH_MAX) == PATH_MAX) {
        const char *slash = memrchr(path, '/', PATH_MAX - 1);
        if (!slash)
            return fail(ENAMETOOLONG, "%m");

        AUTO_FREE char *part = xstrndup(path, (size_t)(slash - path));
        root_fd = open_resolved(root_fd, part, O_PATH | O_DIRECTORY, resolve);
        if (root_fd < 0)
            return root_fd;
        closep(&step_fd);
        step_fd = root_fd;
        path = slash + 1;
    }
    return open_resolved(root_fd, path, flags & O_PATH ? flags : flags | O_NONBLOCK | O_NOCTTY, resolve);
}

int tree_stat(int dir_fd, const char *name, FileState *ret) {
    struct stat st;

    *ret = (FileState){0};
    if (dir_fd < 0)
        return 0;
    if (fstatat(dir_fd, name, &st, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) < 0)
        return errno == ENOENT ? 0 : fail(errno, "cannot look at %s: %m", name);
    *ret = file_state(&st);
    return 0;
}

int tree_read_file(int dir_fd, const char *name, size_t limit, char **ret, size_t *ret_size) {
    struct stat st;

    if (fstatat(dir_fd, name, &st, AT_SYMLINK_NOFOLLOW) == 0 && !S_ISREG(st.st_mode))
        return fail(EINVAL, "%s is not a regular file", name);
    AUTO_CLOSE int fd = tree_open(dir_fd, name, O_RDONLY);
    return fd < 0 ? fd : fd_read_all(fd, limit, ret, ret_size);
}

int tree_open_parent(int root_fd, const char *path, const char **ret_name) {
    const char *slash = strrchr(path, '/');
    AUTO_FREE char *above = slash ? xstrndup(path, (size_t)(slash - path)) : xstrdup(".");

    *ret_name = slash ? slash + 1 : path;
    return tree_open(root_fd, above, O_PATH | O_DIRECTORY);
}

static int each_name(int dir_fd, int (*action)(const struct dirent64 *, void *), void *context) {
    _Alignas(struct dirent64) char buffer[32 * 1024];
    ssize_t size = lseek(dir_fd, 0, SEEK_SET);

    while (size >= 0 && (size = getdents64(dir_fd, buffer, sizeof(buffer))) > 0)
        for (ssize_t at = 0; at < size;) {
            const struct dirent64 *item = (const struct dirent64 *)(buffer + at);

            int r = streq(item->d_name, ".") || streq(item->d_name, "..") ? 0 : action(item, context);
            if (r < 0)
                return r;
            at += item->d_reclen;
        }
    return size < 0 && errno != ENOENT ? fail(errno, "cannot list a folder: %m") : 0;
}

static int add_name(const struct dirent64 *item, void *context) {
    Strv *names = context;

    if (names->count >= CHANGES_ENTRIES_MAX)
        return fail(E2BIG, "a folder holds more than %d names", CHANGES_ENTRIES_MAX);
    strv_add(names, item->d_name);
    return 0;
}

int tree_list(int dir_fd, Strv *names) {
    return each_name(dir_fd, add_name, names);
}

int tree_list_path(const char *path, Strv *names) {
    AUTO_CLOSE int fd = open_resolved(AT_FDCWD, path, O_RDONLY | O_DIRECTORY, 0);

    int r = fd == -ENOENT ? 0 : fd < 0 ? fd : tree_list(fd, names);
    names_sort(names);
    return r;
}

typedef struct Walk {
    TreeVisitor visit;
    void *context;
    Strv folders; /* those yet to be entered */
    int fd;
    char *path, *name; /* the open folder's path and a slash; where a name goes after that */
} Walk;

static int visit_name(const struct dirent64 *item, void *context) {
    Walk *walk = context;
    FileState state = {.mode = item->d_type == DT_DIR ? S_IFDIR : 0};

    *(char *)mempcpy(walk->name, item->d_name, strnlen(item->d_name, NAME_MAX)) = 0;
    int r = item->d_type == DT_UNKNOWN ? tree_stat(walk->fd, item->d_name, &state) : 0;
    if (r >= 0)
        r = walk->visit(walk->context, walk->fd, walk->path, walk->name, S_ISDIR(state.mode));
    if (r > 0 && S_ISDIR(state.mode))
        strv_add(&walk->folders, walk->path);
    return r;
}

int tree_walk_past(int root_fd, TreeVisitor visit, TreeObstacle blocked, void *context) {
    Walk walk = {.visit = visit, .context = context};
    int r = 0;

    strv_add(&walk.folders, "");
    while (r >= 0 && walk.folders.count > 0) {
        size_t last = --walk.folders.count;
        AUTO_FREE char *folder = TAKE(walk.folders.items[last]);
        AUTO_FREE char *path = xcalloc(strlen(folder) + NAME_MAX + 2, 1);

        AUTO_CLOSE int fd = walk.fd = tree_open(root_fd, *folder ? folder : ".", O_RDONLY | O_DIRECTORY);
        walk.path = path;
        walk.name = stpcpy(stpcpy(path, folder), *folder ? "/" : "");
        if (fd >= 0)
            r = each_name(fd, visit_name, &walk);
        else if (!error_is_absence(fd))
            r = blocked && *folder ? blocked(context, folder, fd) : fd;
    }
    strv_clear(&walk.folders);
    return r;
}

int tree_walk(int root_fd, TreeVisitor visit, void *context) {
    return tree_walk_past(root_fd, visit, NULL, context);
}

int tree_mirror_folder(int lower_fd, const char *model, int layer_fd, const char *path) {
    const char *name;
    struct stat st;

    AUTO_CLOSE int from = tree_open(lower_fd, model, O_RDONLY | O_DIRECTORY);
    AUTO_CLOSE int dir_fd = from < 0 ? from : tree_open_parent(layer_fd, path, &name);
    if (dir_fd < 0)
        return dir_fd;
    if (fstat(from, &st) < 0 || (mkdirat(dir_fd, name, 0700) < 0 && errno != EEXIST))
        return fail(errno, "cannot copy the folder %s: %m", model);

    AUTO_CLOSE int to = tree_open(dir_fd, name, O_RDONLY | O_DIRECTORY);
    int r = to;
    if (r < 0 || (r = xattrs_copy(from, to, "user.")) < 0 ||
        (r = xattrs_copy(from, to, "system.posix_acl_")) < 0)
        return r;
    if (fchown(to, st.st_uid, st.st_gid) < 0 || fchmod(to, st.st_mode & ALLPERMS) < 0 ||
        futimens(to, (const struct timespec[]){st.st_atim, st.st_mtim}) < 0)
        return fail(errno, "cannot copy the folder %s: %m", model);
    return 0;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void names_sort(Strv *names) {
    size_t kept = 0;

    if (names->count == 0)
        return;
    qsort(names->items, names->count, sizeof(char *), compare_names);
    for (size_t i = 0; i < names->count; i++)
        if (kept > 0 && streq(names->items[kept - 1], names->items[i]))
            free(names->items[i]);
        else
            names->items[kept++] = names->items[i];
    names->items[names->count = kept] = NULL;
}

static int remove_file(void *folders, int dir_fd, const char *path, const char *name, bool is_folder) {
    if (is_folder)
        strv_add(folders, path);
    else if (unlinkat(dir_fd, name, 0) < 0 && errno != ENOENT)
        return fail(errno, "cannot remove %s: %m", path);
    return 1;
}

int tree_remove(int dir_fd, const char *name) {
    CLEANUP(strv_clear) Strv folders = {0};

    if (unlinkat(dir_fd, name, 0) == 0 || errno == ENOENT)
        return 0;
    if (errno != EISDIR)
        return fail(errno, "cannot remove %s: %m", name);

    AUTO_CLOSE int fd = tree_open(dir_fd, name, O_PATH | O_DIRECTORY);
    int r = fd < 0 ? fd : tree_walk(fd, remove_file, &folders);
    for (size_t i = folders.count; r >= 0 && i-- > 0;) {
        const char *last;

        AUTO_CLOSE int parent_fd = r = tree_open_parent(fd, folders.items[i], &last);
        if (r >= 0 && unlinkat(parent_fd, last, AT_REMOVEDIR) < 0)
            r = fail(errno, "cannot remove %s: %m", folders.items[i]);
    }
    if (r >= 0 && unlinkat(dir_fd, name, AT_REMOVEDIR) < 0)
        return fail(errno, "cannot remove %s: %m", name);
    return r < 0 ? r : 0;
}
