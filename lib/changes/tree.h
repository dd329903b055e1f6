#pragma once

/* Looking into trees that others control: nothing here follows a link, crosses a mount or leaves the tree. */

#include "base/strv.h"
#include "changes/store.h"

/* Like openat(), for a relative path of any length. It never waits for a pipe. */
int tree_open(int root_fd, const char *path, int flags);

/* Whether the error of tree_open() only says that no such folder is there. */
static inline bool error_is_absence(int error) {
    return error == -ENOENT || error == -ENOTDIR || error == -ELOOP;
}

/* A mode of 0 if there is no such file, or if `dir_fd` is negative. */
int tree_stat(int dir_fd, const char *name, FileState *ret);

/* Appends the names in a folder, which is open for reading; -E2BIG once the list holds CHANGES_ENTRIES_MAX.
 */
int tree_list(int dir_fd, Strv *names);
/* Sorts by bytes and drops repeats. */
void names_sort(Strv *names);

/* Removes `name` and all below it, however deep. That there is none is no error. */
int tree_remove(int dir_fd, const char *name);
