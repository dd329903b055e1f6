#pragma once

/* Apply first builds every new file in a private folder beside its place, under its entry's number. Being
 * there, it is on the right file system and inherits what a file made in place would. */

#include "base/quantity.h"
#include "changes/diff/review.h"

typedef struct Staging {
    Review *review;
    bool sync_each;  /* else the caller syncs the file system */
    uint32_t anchor; /* whose folder is open */
    int fd;
    uid_t owner; /* for new files in that folder */
    gid_t group;
} Staging;

static inline Formatted staged_name(uint32_t index) {
    return format_number(index);
}

/* The folder in which an entry is prepared, made if need be. It is lent until the next call. */
int staging_folder(Staging *staging, uint32_t index);
void staging_close(Staging *staging);

int staging_prepare(Staging *staging, uint32_t index);

/* Fills an empty file with the run's version, or with the merge if there is one. */
int staging_fill(const Review *review, uint32_t index, int fd);
int staging_set_mode(const Review *review, uint32_t index, int fd);

/* Removes the private folders. It spares a moved file that has no other name left, and then fails. */
int staging_sweep(Review *review);
