#include "changes/store/conflicts.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/quantity.h"
#include "base/text.h"

#define MARKS (ENTRY_RACED | ENTRY_BASE_UNKNOWN)

static char *list_path(uint32_t tree) {
    return xasprintf("../conflicts-%u", tree);
}

int conflicts_save(int upper_fd, uint32_t tree, const Strv *paths) {
    AUTO_FREE char *path = list_path(tree);

    if (paths->count == 0)
        return 0;
    AUTO_CLOSE int fd = openat(upper_fd, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return fail(errno, "cannot note the conflicts: %m");
    STRV_FOREACH (item, paths) {
        int r = fd_write_all(fd, item, strlen(item) + 1);
        if (r < 0)
            return r;
    }
    return fsync(fd) < 0 ? fail(errno, "cannot note the conflicts: %m") : 0;
}

static int mark_tree(int upper_fd, Changes *changes, uint32_t tree) {
    AUTO_FREE char *path = list_path(tree), *list = NULL;
    size_t size = 0;

    int r = file_read(upper_fd, path, GIB, &list, &size);
    if (r < 0)
        return r == -ENOENT ? 0 : r;
    for (size_t at = 0; at < size; at += strlen(list + at) + 1) {
        uint32_t index = entry_find(changes, tree, list + at);

        if (index != NO_ENTRY)
            changes->entries[index].flags |= MARKS;
    }
    return 0;
}

int conflicts_mark(const SealRequest *request, Changes *changes) {
    for (uint32_t tree = 0; tree < changes->header.n_trees; tree++) {
        int r = mark_tree(request->trees[tree].upper_fd, changes, tree);
        if (r < 0)
            return r;
    }
    /* Where the run's change takes a folder of the host's away, it never saw what is in that. */
    for (uint32_t i = changes->header.n_trees; i < changes->header.n_entries; i++) {
        const Entry *parent = &changes->entries[changes->entries[i].parent];

        if ((parent->flags & ENTRY_BASE_UNKNOWN) && !S_ISDIR(parent->new.mode))
            changes->entries[i].flags |= MARKS;
    }
    return 0;
}
