#pragma once

/* Turns the upper layers of a run's overlays into a store. The layers are hostile, but their run has ended or
 * is frozen; the host's folders are live. A worker does it, with the capabilities to read them. */

#include <stddef.h>

#include "base/strv.h"
#include "base/user.h"
#include "changes/store/store.h"

typedef struct SealTree {
    int upper_fd;     /* its mode started as that of the host's folder */
    int host_fd;      /* the real folder, without an ID map. Either descriptor may be O_PATH */
    const char *path; /* of the host's folder */
    const Strv *hide; /* the Hide= patterns that were in force, or NULL */
    int base_fd;      /* the snapshot that the run saw (manifest.h), if positive; else it saw `host_fd` */
} SealTree;

/* The tree that the run started on. */
static inline int seal_tree_start(const SealTree *tree) {
    return tree->base_fd > 0 ? tree->base_fd : tree->host_fd;
}

#define SEAL_EARLIER_MAX 2

typedef struct SealRequest {
    SealTree trees[CHANGES_TREES_MAX]; /* the workspace first */
    size_t n_trees;
    uint64_t started_usec; /* CLOCK_REALTIME, from before the overlay was mounted */
    const Caller *caller;  /* the store says nothing of the host's files that this user could not find out */
    int store_fd;          /* positioned at its end */
    uint64_t floor;        /* the room to leave on its disk, unless the store is small */
    bool all_agents;       /* for a scan of a cache or a home: no file is closed to the agent for good */
    bool is_capture;       /* of a live run, so it is stored even if nothing waits */
    uint64_t earlier[SEAL_EARLIER_MAX]; /* the positions of stores in the file, to share contents with */
    size_t n_earlier;
    bool follows_review; /* the first of those is the run's own capture, which says what has been applied */
} SealRequest;

typedef enum SealResult {
    SEAL_NOTHING,     /* nothing waits, and there is no store */
    SEAL_STORED,      /* the store is whole and on disk */
    SEAL_AS_REVIEWED, /* the same, and all that waits in it did so in the capture that it follows */
} SealResult;

/* Returns a SealResult. A file that the layer's file system has lost becomes an entry without contents. */
int changes_seal(const SealRequest *request);
