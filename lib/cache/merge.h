#pragma once

/* Puts what a run wrote to a cache or a home on top of whatever other runs have stored since its start.
 *
 * Three trees meet: the generation that the run saw (the base), the run's upper layer, and the next
 * generation. A file of that one is still the base's if it has the same inode. Any other is another run's
 * work, which a deletion leaves alone and a write displaces. Only workers call these. */

#include "base/json.h"
#include "base/quantity.h"
#include "cache/edit.h"
#include "changes/store/store.h"

/* In a home: where displaced files go. */
#define CONFLICTS_FOLDER ".unitbox-conflicts"

/* What a run's reads of one cache, and then its writes, may put in the journal. */
#define CACHE_AUDIT_MAX (256 * MIB)

static inline uint64_t cache_audit_cost(size_t path_length) {
    return 512 + 2 * (uint64_t)path_length;
}

typedef struct MergeRequest {
    int upper_fd, base_fd;
    int provided_fd;   /* if positive, a layer above the base. What is written over its files is left out */
    uint64_t floor;    /* the room to leave on the disk, unless the writes are small */
    const char *aside; /* the folder for displaced files; NULL drops them */
} MergeRequest;

typedef struct Merge {
    const MergeRequest *request;
    Edit *edit;
    Changes *changes;
    uint8_t *progress; /* of each entry */
    uint64_t copied, next_check;
    Strv displaced;
    Strv lost; /* the first few of `n_lost` paths that are damaged, too long or too many */
    uint64_t n_lost;
} Merge;

enum {
    MERGE_PENDING,
    MERGE_SKIPPED,
    MERGE_PLACED, /* a folder exists; a file is the run's own version, so its hard links can lead to it */
};

/* Reads the upper layer. */
int merge_begin(Merge *merge, const MergeRequest *request, Edit *edit);
/* Makes all changes that are still pending. */
int merge_finish(Merge *merge);
void merge_clear(Merge *merge);

/* For those who settle some conflicts in between. */
/* Makes sure that an entry's folder exists. */
int merge_make_parent(Merge *merge, uint32_t index);
/* Frees a path: what is there is removed if it is the base's, and displaced if not. */
int merge_vacate(Merge *merge, const char *path);
/* Opens the run's version of a regular file. */
int merge_open(const Merge *merge, uint32_t index);
/* A new regular file where nothing is. Returns its descriptor. */
int merge_create(Merge *merge, const char *path, mode_t mode);
