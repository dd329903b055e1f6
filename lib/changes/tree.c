#include "changes/tree.h"

#include <linux/openat2.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"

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

int tree_list(int dir_fd, Strv *names) {
    _Alignas(struct dirent64) char buffer[32 * 1024];
    ssize_t size = lseek(dir_fd, 0, SEEK_SET);

    while (size >= 0 && (size = getdents64(dir_fd, buffer, sizeof(buffer))) > 0)
        for (ssize_t at = 0; at < size;) {
            const struct dirent64 *item = (const struct dirent64 *)(buffer + at);

            if (names->count >= CHANGES_ENTRIES_MAX)
                return fail(E2BIG, "a folder holds more than %d names", CHANGES_ENTRIES_MAX);
            if (!streq(item->d_name, ".") && !streq(item->d_name, ".."))
                strv_add(names, item->d_name);
            at += item->d_reclen;
        }
    return size < 0 ? fail(errno, "cannot list a folder: %m") : 0;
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

/* Unlinks the files in the folder `path` and appends its folders to `folders`. */
static int remove_files(int dir_fd, const char *path, Strv *folders) {
    CLEANUP(strv_clear) Strv names = {0};

    AUTO_CLOSE int fd = tree_open(dir_fd, path, O_RDONLY | O_DIRECTORY);
    int r = fd < 0 ? fd : tree_list(fd, &names);
    if (r < 0)
        return r;

    STRV_FOREACH (name, &names) {
        if (unlinkat(fd, name, 0) == 0 || errno == ENOENT)
            continue;
        if (errno != EISDIR)
            return fail(errno, "cannot remove %s/%s: %m", path, name);
        strv_take(folders, xasprintf("%s/%s", path, name));
    }
    return 0;
}

static int remove_folder(int dir_fd, char *path) {
    char *slash = strrchr(path, '/');

    if (slash)
        *slash = 0;
    AUTO_CLOSE int fd = tree_open(dir_fd, slash ? path : ".", O_PATH | O_DIRECTORY);
    if (slash)
        *slash = '/';
    if (fd >= 0 && unlinkat(fd, slash ? slash + 1 : path, AT_REMOVEDIR) < 0 && errno != ENOENT)
        return fail(errno, "cannot remove %s: %m", path);
    return fd < 0 ? fd : 0;
}

int tree_remove(int dir_fd, const char *name) {
    CLEANUP(strv_clear) Strv folders = {0};
    int r = 0;

    if (unlinkat(dir_fd, name, 0) == 0 || errno == ENOENT)
        return 0;
    if (errno != EISDIR)
        return fail(errno, "cannot remove %s: %m", name);

    strv_add(&folders, name);
    for (size_t i = 0; r >= 0 && i < folders.count; i++)
        r = remove_files(dir_fd, folders.items[i], &folders);
    for (size_t i = folders.count; r >= 0 && i-- > 0;)
        r = remove_folder(dir_fd, folders.items[i]);
    return r;
}
