#pragma once

/* The file tree that an image's layers add up to, without the contents of its files.
 *
 * The entries of all layers are numbered in order. A node remembers the last entry that touched it, and a
 * folder the number below which nothing in it counts any more. So a whiteout or a replacement costs one step,
 * however much it hides, and spares what its own layer has added. */

#include <archive_entry.h>
#include <stdbool.h>

#include "base/cleanup.h"

#define ENTRIES_MAX 2000000

/* Hard links share one. */
typedef struct Inode {
    uint32_t entry; /* that holds its contents */
    mode_t mode;    /* 0 for what a run cannot use, such as a device */
    int64_t uid, gid, size, mtime;
    const char *target; /* of a symbolic link */
} Inode;

typedef struct Node {
    struct Node *parent;
    const char *name;
    uint32_t touched, hides_below;
    uint32_t number, path_length;
    Inode inode;
    char *own_target;
} Node;

/* All zeroes is an empty tree. */
typedef struct Merged {
    Node root;
    Node **nodes; /* a folder comes before what is in it */
    size_t n_nodes;
    void *index; /* by parent and name */
    uint32_t entry, layer_start;
    uint64_t name_bytes;
} Merged;

void merged_start_layer(Merged *merged);
/* Gives the node that now has the entry's contents, or NULL. */
int merged_add(Merged *merged, struct archive_entry *entry, const Node **ret);
/* Like mkdir -p. */
int merged_add_folder(Merged *merged, const char *path);

/* Ends the adding. Moves what is there at the end to the front of `nodes`, and returns how many those are. */
size_t merged_finish(Merged *merged);
void merged_clear(Merged *merged);

/* Without a leading slash. `buffer` has PATH_MAX bytes. */
const char *node_path(const Node *node, char *buffer);
