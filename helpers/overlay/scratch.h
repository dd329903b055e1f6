#pragma once

/* The scratch space: an ext4 file system of a fixed size, in a file that has no name. The kernel frees it
 * with the last reference, or when it next mounts the host's disk, so no crash can leave one behind. */

#include <stdbool.h>
#include <stdint.h>

typedef struct Scratch {
    int mount_fd; /* its root */
    int loop_fd;
    uint64_t size;
} Scratch;

/* Smaller than `size` if the host's disk could not take that much, and a copy as well if changes are `kept`.
 * One that was made before stays if it has the size that would be chosen now. */
int scratch_provide(Scratch *scratch, uint64_t size, bool kept);
void scratch_clear(Scratch *scratch);

/* Stops caching the image on top of the files in it. Not done at the start, where it would mean disk reads.
 */
void scratch_bypass_cache(const Scratch *scratch);
