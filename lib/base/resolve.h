#pragma once

/* Opens a path that a policy or a request names, once, so that the descriptor can stand for it from then on.
 *
 * Whoever can write to a folder on the way decides where the rest of the path leads, by a link or by a
 * rename. So from such a folder on, the path may lead only where that user could go and read. Root and the
 * effective user are trusted, and the effective user's rights apply throughout. */

#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>

typedef struct ResolvedPath {
    int fd;     /* O_PATH */
    char *path; /* absolute, and without links */
    struct stat st;
    bool has_other_writers; /* it belongs to another user, or lies where one could replace it */
} ResolvedPath;

#define RESOLVED_PATH_INIT ((ResolvedPath){.fd = -1})

int path_resolve(const char *path, ResolvedPath *ret);

/* For a file that is later opened by its name: also refuses one that another user could change or replace. */
int path_resolve_fixed(const char *path, ResolvedPath *ret);

/* For a path that another user names, while root has taken on that user's rights: fails unless that user
 * could read it too. Through /proc, this process reaches more. */
int resolved_path_check_reachable(const ResolvedPath *resolved);

/* Opens it for reading, and returns the descriptor. */
int resolved_path_open(const ResolvedPath *resolved);

/* As fd_read_all(), but also from a pipe. */
int resolved_path_read(const ResolvedPath *resolved, size_t limit, char **ret_data, size_t *ret_size);

void resolved_path_clear(ResolvedPath *resolved);

/* The same file as `fd`, which is at `path` in another mount namespace, as an O_PATH descriptor in this one.
 */
int path_reopen_here(int fd, const char *path);
