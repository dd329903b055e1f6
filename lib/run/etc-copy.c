#include "run/etc-copy.h"

#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/process.h"
#include "base/quantity.h"
#include "base/text.h"

char *etc_copy_stamp(const char *path) {
    struct stat st = {0};

    lstat(path, &st);
    return xasprintf("%jx.%jx.%lx%s", (uintmax_t)st.st_ino, (uintmax_t)st.st_ctim.tv_sec, st.st_ctim.tv_nsec,
                     path);
}

static bool stamps_hold(char *stamps) {
    const char *expected = ETC_COPY_PROGRAM;

    for (char *state, *line = strtok_r(stamps, "\n", &state); line; line = strtok_r(NULL, "\n", &state)) {
        AUTO_FREE char *now = etc_copy_stamp(expected ?: strchrnul(line, '/'));

        if (!streq(now, line))
            return false;
        expected = NULL;
    }
    return !expected;
}

/* One that has its stamps once the lock is held is whole, and stays so. */
static int open_current(char **ret_stamps) {
    AUTO_CLOSE int fd = open(ETC_COPY_CURRENT, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fd < 0 || flock(fd, LOCK_SH) < 0 || file_read(fd, ETC_COPY_STAMPS, 64 * MIB, ret_stamps, NULL) < 0)
        return fail(ESTALE, "there is no copy of /etc at " ETC_COPY_CURRENT);
    return take_fd(&fd);
}

int etc_copy_open_fresh(void) {
    AUTO_FREE char *stamps = NULL;

    AUTO_CLOSE int fd = open_current(&stamps);
    if (fd < 0)
        return fd;
    if (!stamps_hold(stamps))
        return fail(ESTALE, "the copy of /etc is out of date");
    return take_fd(&fd);
}

static int renew(void) {
    char *const command[] = {(char[]){ETC_COPY_PROGRAM}, NULL}, *const environment[] = {NULL};
    AUTO_FREE char *reason = NULL;

    AUTO_CLOSE int output = memfd_create("reason", MFD_CLOEXEC);
    if (output < 0)
        return fail(errno, "cannot make a file in memory: %m");
    int r = process_run(command[0], command, environment, output);
    if (r <= 0)
        return r;
    r = fd_read_all(output, MIB, &reason, NULL);
    if (r < 0)
        return r;
    return fail(EIO, "cannot copy the packaged files of /etc: %s",
                *reason ? reason : "unitbox-etc was killed");
}

int etc_copy_open(void) {
    int fd = etc_copy_open_fresh();

    /* While packages are being installed, a new copy is out of date at once, and the next may replace it. */
    for (unsigned tries = 0; fd < 0 && tries < 3; tries++) {
        AUTO_FREE char *stamps = NULL;

        int r = renew();
        if (r < 0)
            return r;
        fd = open_current(&stamps);
    }
    return fd;
}
