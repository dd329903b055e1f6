#pragma once

/* Looking into trees that others control: nothing here follows a link, crosses a mount or leaves the tree. */

#include "base/strv.h"
#include "changes/store/store.h"

/* Like openat(), for a relative path of any length. It never waits for a pipe. */
int tree_open(int root_fd, const char *path, int flags);

/* Whether the error of tree_open() only says that no such folder is there. */
static inline bool error_is_absence(int error) {
    return error == -ENOENT || error == -ENOTDIR || error == -ELOOP;
}

/* A mode of 0 if there is no such file, or if `dir_fd` is negative. */
int tree_stat(int dir_fd, const char *name, FileState *ret);

/* Like file_read(), for a regular file. */
int tree_read_file(int dir_fd, const char *name, size_t limit, char **ret, size_t *ret_size);

/* Appends the names in a folder, which is open for reading; -E2BIG once the list holds CHANGES_ENTRIES_MAX.
 */
int tree_list(int dir_fd, Strv *names);

/* Visits all below a folder, parents first. `path` is relative to the root. The visitor returns whether to go
 * into a folder, or an error. */
typedef int (*TreeVisitor)(void *context, int dir_fd, const char *path, const char *name, bool is_folder);
int tree_walk(int root_fd, TreeVisitor visit, void *context);
/* The same, but it goes on past a folder that cannot be opened, if `blocked` returns 0. */
typedef int (*TreeObstacle)(void *context, const char *path, int error);
int tree_walk_past(int root_fd, TreeVisitor visit, TreeObstacle blocked, void *context);

/* Makes a folder at `path` in a layer with the owner, mode, times and attributes of `model` in a lower one.
 */
int tree_mirror_folder(int lower_fd, const char *model, int layer_fd, const char *path);

/* Opens the folder that holds `path`, as O_PATH, and finds the last name. */
int tree_open_parent(int root_fd, const char *path, const char **ret_name);

/* The sorted names in a folder of our own, which need not exist. */
int tree_list_path(const char *path, Strv *names);

/* Sorts by bytes and drops repeats. */
void names_sort(Strv *names);

/* Removes `name` and all below it, however deep. That there is none is no error. */
int tree_remove(int dir_fd, const char *name);
