#pragma once

#include "changes/diff/review.h"

typedef struct ApplyOptions {
    bool force; /* the run's version wins each conflict */
} ApplyOptions;

/* Carries out a review, with the rights of the calling process, and marks in review->changes->applied what is
 * now on disk. -EEXIST if there are conflicts. After any failure or a kill, each file is old or new, and a
 * new review and apply go on from there. */
int changes_apply(Review *review, const ApplyOptions *options);
