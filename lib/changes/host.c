#include "changes/host.h"

#include <linux/openat2.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "changes/tree.h"

int host_open(Host *host, const Changes *changes) {
    host->changes = changes;
    for (uint32_t i = 0; i < changes->header.n_trees; i++) {
        const char *path = entry_name(changes, i);
        struct stat st;

        int fd = open_resolved(AT_FDCWD, path, O_PATH | O_DIRECTORY, RESOLVE_NO_SYMLINKS);
        if (fd < 0)
            return fail_context(fd, "the folder that the changes belong to must be where it was");
        host->roots[i] = fd;
        if (fstat(fd, &st) < 0 || st.st_uid != changes->header.owner)
            return fail(EPERM, "%s no longer belongs to user %u, as it did during the run", path,
                        (unsigned)changes->header.owner);
    }
    return 0;
}

void host_adopt(Host *host, const Changes *changes, int fd) {
    host->changes = changes;
    host->roots[0] = fd;
}

void host_close(Host *host) {
    for (size_t i = 0; i < ELEMENTS(host->roots); i++)
        closep(&host->roots[i]);
    host_forget(host);
}

void host_forget(Host *host) {
    closep(&host->open_fd);
}

int host_folder(Host *host, uint32_t index) {
    if (host->open_fd >= 0 && host->open_index == index)
        return host->open_fd;

    AUTO_FREE char *path = entry_path(host->changes, index);
    int fd = tree_open(host->roots[entry_tree(host->changes, index)], path, O_PATH | O_DIRECTORY);
    if (fd >= 0) {
        host_forget(host);
        host->open_index = index;
        host->open_fd = fd;
    }
    return fd;
}

int host_open_entry(Host *host, uint32_t index, int flags) {
    if (index < host->changes->header.n_trees)
        return tree_open(host->roots[index], ".", flags);

    int fd = host_folder(host, host->changes->entries[index].parent);
    return fd < 0 ? fd : tree_open(fd, entry_name(host->changes, index), flags);
}

int host_stat(Host *host, uint32_t index, FileState *ret) {
    if (index < host->changes->header.n_trees)
        return tree_stat(host->roots[index], "", ret);

    int fd = host_folder(host, host->changes->entries[index].parent);
    return fd < 0 && !error_is_absence(fd) ? fd : tree_stat(fd, entry_name(host->changes, index), ret);
}

int host_read(Host *host, uint32_t index, const FileState *state, char **ret, size_t *ret_size) {
    AUTO_CLOSE int fd = host_open_entry(host, index, S_ISLNK(state->mode) ? O_PATH | O_NOFOLLOW : O_RDONLY);
    if (fd < 0)
        return fd;
    if (!S_ISLNK(state->mode))
        return fd_read_all(fd, state->size, ret, ret_size);

    char target[PATH_MAX];
    ssize_t n = readlinkat(fd, "", target, sizeof(target));
    if (n < 0)
        return fail(errno, "%m");
    *ret = xstrndup(target, *ret_size = (size_t)n);
    return 0;
}
