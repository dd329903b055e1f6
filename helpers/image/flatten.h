#pragma once

#include "image/image.h"

typedef struct Flattening {
    int saved_fd; /* a regular file */
    int spool_fd; /* an empty one, in case that is compressed */
    int tar_fd;
    void (*progress)(const char *activity, uint64_t done, uint64_t total);
} Flattening;

/* Writes the files that a saved image's layers add up to as one tar stream. Before it comes the time of the
 * newest, as a uint32_t. */
int flatten(const Flattening *flattening, ImageConfig *ret);
