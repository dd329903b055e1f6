#pragma once

/* What the processes around a run's scratch space agree on.
 *
 * The scratch space is an ext4 file system in an image file. If the run's changes or its home are kept, the
 * image has a name from just before the command starts until they are sealed, so no crash can take them. The
 * file is then
 *
 *   the file system | a reserve of allocated blocks | the trailer, in JSON | the trailer's offset, 8 bytes
 *
 * A flush of the loop device syncs that whole file, so name and trailer are on disk with the agent's first
 * fsync. The loop device holds the open file, and with it an exclusive lock: whoever gets that lock knows
 * that the image is mounted nowhere, and so that no process of the run is left. */

#include <sys/statvfs.h>

#include "base/quantity.h"
#include "config.h"
#include "run/run.h"

#define SCRATCH_FOLDER "scratch"
#define SCRATCH_DIR STATE_DIR "/" SCRATCH_FOLDER /* INVOCATION */
#define SCRATCH_BLOCK 4096
#define SCRATCH_RESERVE (8 * MIB)

/* What it takes to seal an image when all else about its run is gone. */
typedef struct ScratchTrailer {
    json_t *record; /* as it was at the start */
    Strv hide;
    char *git_folder; /* optional */
    Strv snapshots;   /* optional: the names of the workspace's and the git folder's */
    unsigned owner;   /* of the workspace */
    uint64_t since_usec;
    bool discards_changes; /* optional: it has a name only for its home's sake */
    char *home_generation; /* optional */
    uint64_t home_max;     /* optional */
} ScratchTrailer;

int scratch_trailer_append(int image_fd, const ScratchTrailer *trailer);
/* -ENODATA if the host went down before anything of the image was synced. */
int scratch_trailer_read(int image_fd, ScratchTrailer *ret);
void scratch_trailer_clear(ScratchTrailer *trailer);

bool scratch_exists(const char *invocation);
/* That of a workspace, or a home's generation. */
bool scratch_any_names_snapshot(const char *name);
/* The room that it takes on the disk. */
int scratch_measure(const char *invocation, uint64_t *ret);
int scratch_read_record(const char *invocation, Run **ret);
/* Opens the image once it is mounted nowhere, and keeps it so. -ENOENT if there is none by then. */
int scratch_lock(const char *invocation);
/* Gives the reserve back to the disk, so that a full one can take what the run has yet to write out. */
void scratch_release_reserve(const char *invocation);
/* That there is none is no error. The kernel frees the blocks when the image is unmounted. */
int scratch_remove(const char *invocation);

/* Whether the run has written nothing to an upper layer, which is open for reading. */
bool scratch_layer_is_empty(int upper_fd);

/* Smaller than `wanted` if the host's disk could not take that much, and a copy as well if changes are
 * `kept`.
 */
int scratch_choose_size(uint64_t wanted, bool kept, uint64_t *ret);

/* Unmounting would first write out what is about to be thrown away. The kernel logs a shutdown as an alert,
 * so that is kept for when there is much. */
static inline bool scratch_is_worth_shutting_down(const struct statvfs *scratch) {
    return (scratch->f_blocks - scratch->f_bfree) * scratch->f_frsize > 256 * MIB;
}
