#pragma once

/* Copies of single files, which the host may be writing meanwhile. */

#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>

typedef struct Copier {
    bool cannot_share; /* a file system has refused to share blocks */
    /* Called as the bytes are copied. An error ends the copy. */
    int (*advance)(struct Copier *copier, size_t bytes);
} Copier;

/* Fills an empty file from one that holds still. Holes stay holes. */
int copy_data(Copier *copier, int from_fd, int to_fd, const struct stat *st);

/* Fills an empty file with what another held at one moment, and updates `st`, that one's state, to the
 * moment. Returns 1 if a later change is sure to give it a new state, else 0. -EBUSY if it never holds still.
 */
int copy_contents(Copier *copier, int from_fd, int to_fd, struct stat *st);

/* The owner, mode, times and ACL, and the "user." attributes if it is `readable`. */
int copy_metadata(int from_fd, int to_fd, const struct stat *st, bool readable);

/* A link, pipe or socket. */
int copy_node(int from_dir_fd, int to_dir_fd, const char *name, const struct stat *st);
