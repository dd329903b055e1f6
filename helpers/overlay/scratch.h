#pragma once

/* Makes the scratch space, which lib/run/scratch.h describes. Its image starts without a name. Unless it gets
 * one, the kernel frees it with the last reference, or when it next mounts the host's disk. */

#include <stdbool.h>
#include <stdint.h>

#include "view/stage.h"

typedef struct Scratch {
    int mount_fd; /* its root */
    int loop_fd;
    int image_fd;
    int state_fd;      /* STATE_DIR, which is out of sight by the time the image is named */
    pid_t barrier_pid; /* the child that turns barriers on, or 0 */
} Scratch;

/* The arguments are those of scratch_choose_size(). If changes may be `kept`, it can outlast a power cut. */
int scratch_make(Scratch *scratch, uint64_t size, bool kept);

/* Names the image if the claimed run's changes or its home are kept. The command must not start before. */
int scratch_keep(Scratch *scratch, const Stage *stage);
