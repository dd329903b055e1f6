#pragma once

#include <sys/statvfs.h>

#include "base/fail.h"
#include "base/quantity.h"
#include "config.h"

/* Runs leave this much of the disk to the host. */
#define DISK_FLOOR GIB
/* What is kept of a scratch image may use most of that, since the image goes afterwards. The rest is for what
 * live runs have yet to write out. */
#define SEAL_FLOOR (DISK_FLOOR / 8)

static inline int disk_available(uint64_t *ret) {
    struct statvfs fs;

    if (statvfs(STATE_DIR, &fs) < 0)
        return fail(errno, "cannot measure the disk of " STATE_DIR ": %m");
    *ret = (uint64_t)fs.f_bavail * fs.f_frsize;
    return 0;
}
