#pragma once

/* Changes to a generation that no run sees. It shares its files with others as hard links, so nothing here
 * writes into a file. Only workers call these. Paths are relative, and no link in them is followed. */

#include <stdint.h>
#include <sys/stat.h>

#include "base/strv.h"

typedef struct DiskUsage {
    uint64_t files, bytes;
} DiskUsage;

typedef struct Edit {
    int fd;          /* the next generation, which starts equal to the current one */
    int current_fd;  /* -1 if there is none */
    DiskUsage usage; /* of the current one */
    Strv paths;      /* all at which the two may differ */
} Edit;

/* The room that a file counts for: at least a block, so that names are not free. 0 for none. */
uint64_t file_charge(const struct stat *st);

/* Gives a mode of 0 if there is no such file, or if `root_fd` is negative. */
int generation_stat(int root_fd, const char *path, struct stat *ret);
int generation_measure(int root_fd, DiskUsage *ret);
/* Makes a spare generation equal to the current one at `paths`, and syncs it. */
int generation_catch_up(int current_fd, int spare_fd, Strv *paths);
int generation_list(int root_fd, Strv *paths);
/* Puts what has changed at `paths` on the disk. */
int generation_sync(int root_fd, const Strv *paths);

/* Notes that `path` is about to change, and opens the folder that holds it. */
int edit_open_parent(Edit *edit, const char *path, const char **ret_name);
/* With all below it. That there is none is no error. */
int edit_remove(Edit *edit, const char *path);
/* Where nothing is. */
int edit_make_folder(Edit *edit, const char *path, mode_t mode);
int edit_link(Edit *edit, int from_fd, const char *from, const char *path);
/* Makes the folders above `to`, and replaces whatever is in their way. */
int edit_move(Edit *edit, const char *path, const char *to);

/* What the current and the next generation have at `path`. */
int edit_compare(const Edit *edit, const char *path, struct stat *ret_before, struct stat *ret_after);
/* The usage of the next generation. It costs what has changed, and sorts the paths. */
int edit_measure(Edit *edit, DiskUsage *ret);
