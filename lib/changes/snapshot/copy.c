/* A copy is whole if the file's change time is the same before and after, provided that every write would
 * have changed it. Two kinds of write do not: one in the same tick of the clock as the last, and one that is
 * under way already or goes through a mapping. So the copy waits for the next tick, and asks whether anyone
 * has the file open for writing. If so, it is compared with the file once more, and is never used for a later
 * run. */

#include "changes/snapshot/copy.h"

#include <linux/fs.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/sendfile.h>
#include <sys/xattr.h>
#include <time.h>

#include "base/fail.h"
#include "base/file.h"
#include "base/quantity.h"
#include "changes/store/content.h"

#define TRIES_MAX 30
#define PAUSE_NSEC 10000000L /* the longest tick */
#define STEP (16 * MIB)

static void pause_for(long nanoseconds) {
    nanosleep(&(struct timespec){.tv_nsec = nanoseconds}, NULL);
}

/* Returns false if the wait would be too long. */
static bool await_next_tick(const struct stat *st) {
    const int64_t changed = file_state(st).ctime;

    for (;;) {
        int64_t age = (int64_t)now_usec(CLOCK_REALTIME_COARSE) * 1000 - changed;

        /* Some file systems count in whole seconds, or in twos. */
        if (st->st_ctim.tv_nsec == 0)
            return age > 200 * PAUSE_NSEC;
        /* If the clock has gone back, the next time will differ too. */
        if (age > 0 || age < -2 * PAUSE_NSEC)
            return true;
        pause_for(PAUSE_NSEC / 20);
    }
}

/* The kernel grants no read lease on a file that is open for writing. Held, it would keep writers waiting. */
static bool may_have_writer(int fd) {
    return fcntl(fd, F_SETLEASE, F_RDLCK) < 0 || fcntl(fd, F_SETLEASE, F_UNLCK) < 0;
}

static int copy_range(Copier *copier, int from_fd, int to_fd, off_t offset, off_t end) {
    if (offset > 0 && lseek(to_fd, offset, SEEK_SET) < 0)
        return fail(errno, "%m");
    while (offset < end) {
        ssize_t n = sendfile(to_fd, from_fd, &offset, MIN((size_t)(end - offset), STEP));
        if (n < 0)
            return fail(errno, "%m");
        /* It has shrunk, which its state will show. */
        if (n == 0)
            return 0;
        int r = copier->advance(copier, (size_t)n);
        if (r < 0)
            return r;
    }
    return 0;
}

int copy_data(Copier *copier, int from_fd, int to_fd, const struct stat *st) {
    if (st->st_size == 0)
        return 0;
    if (!copier->cannot_share) {
        if (ioctl(to_fd, FICLONE, from_fd) == 0)
            return copier->advance(copier, (size_t)st->st_blocks * 512);
        copier->cannot_share = errno == EXDEV || errno == EOPNOTSUPP;
    }
    if (st->st_blocks * 512 >= st->st_size)
        return copy_range(copier, from_fd, to_fd, 0, st->st_size);

    for (off_t end = 0; end < st->st_size;) {
        off_t start = lseek(from_fd, end, SEEK_DATA);
        if (start >= 0)
            end = lseek(from_fd, start, SEEK_HOLE);
        if ((start < 0 || end < 0) && errno == ENXIO)
            break;
        if (start < 0 || end < 0)
            return fail(errno, "%m");
        int r = copy_range(copier, from_fd, to_fd, start, MIN(end, st->st_size));
        if (r < 0)
            return r;
    }
    if (ftruncate(to_fd, st->st_size) < 0)
        return fail(errno, "%m");
    return 0;
}

/* A log that has only grown is as good as one that holds still. */
static bool is_still_its_start(int from_fd, int to_fd, off_t size) {
    char theirs[65536], ours[sizeof(theirs)];

    for (off_t offset = 0; offset < size; offset += (off_t)sizeof(theirs)) {
        size_t length = MIN(sizeof(theirs), (size_t)(size - offset));

        if (read_exactly(from_fd, theirs, length, (uint64_t)offset) < 0 ||
            read_exactly(to_fd, ours, length, (uint64_t)offset) < 0 || memcmp(theirs, ours, length) != 0)
            return false;
    }
    return true;
}

static int start_again(int from_fd, int to_fd, struct stat *st) {
    pause_for(PAUSE_NSEC);
    if (ftruncate(to_fd, 0) < 0 || lseek(to_fd, 0, SEEK_SET) < 0 || fstat(from_fd, st) < 0)
        return fail(errno, "%m");
    return 0;
}

int copy_contents(Copier *copier, int from_fd, int to_fd, struct stat *st) {
    for (unsigned tries = 0; tries < TRIES_MAX; tries++) {
        const bool settled = await_next_tick(st) && !may_have_writer(from_fd);
        struct stat after;

        int r = copy_data(copier, from_fd, to_fd, st);
        if (r < 0)
            return r;
        if (fstat(from_fd, &after) < 0)
            return fail(errno, "%m");
        if (settled && file_state(&after).ctime == file_state(st).ctime && after.st_size == st->st_size)
            return 1;

        /* A shared copy is of the whole file, however much that has grown. */
        if (ftruncate(to_fd, st->st_size) < 0)
            return fail(errno, "%m");
        if (is_still_its_start(from_fd, to_fd, st->st_size))
            return 0;
        r = start_again(from_fd, to_fd, st);
        if (r < 0)
            return r;
    }
    return fail(EBUSY, "it keeps changing while it is copied");
}

static int copy_attributes(int from_fd, int to_fd, bool readable) {
    if (flistxattr(from_fd, NULL, 0) <= 0)
        return 0;
    int r = readable ? xattrs_copy(from_fd, to_fd, "user.") : 0;
    if (r < 0)
        return r;
    return xattrs_copy(from_fd, to_fd, "system.posix_acl_");
}

int copy_metadata(int from_fd, int to_fd, const struct stat *st, bool readable) {
    int r = copy_attributes(from_fd, to_fd, readable);
    if (r < 0)
        return r;
    if (fchown(to_fd, st->st_uid, st->st_gid) < 0)
        return fail(errno, "%m");
    if (fchmod(to_fd, st->st_mode & ALLPERMS) < 0)
        return fail(errno, "%m");
    if (futimens(to_fd, (const struct timespec[]){st->st_atim, st->st_mtim}) < 0)
        return fail(errno, "%m");
    return 0;
}

static int make_node(int from_dir_fd, int to_dir_fd, const char *name, const struct stat *st) {
    char target[PATH_MAX] = "";

    if (!S_ISLNK(st->st_mode))
        return mknodat(to_dir_fd, name, st->st_mode, 0);
    if (readlinkat(from_dir_fd, name, target, sizeof(target) - 1) < 0)
        return -1;
    return symlinkat(target, to_dir_fd, name);
}

int copy_node(int from_dir_fd, int to_dir_fd, const char *name, const struct stat *st) {
    if (make_node(from_dir_fd, to_dir_fd, name, st) < 0)
        return fail(errno, "%m");
    if (fchownat(to_dir_fd, name, st->st_uid, st->st_gid, AT_SYMLINK_NOFOLLOW) < 0)
        return fail(errno, "%m");
    if (!S_ISLNK(st->st_mode) && fchmodat(to_dir_fd, name, st->st_mode & ALLPERMS, 0) < 0)
        return fail(errno, "%m");
    if (utimensat(to_dir_fd, name, (const struct timespec[]){st->st_atim, st->st_mtim}, AT_SYMLINK_NOFOLLOW) <
        0)
        return fail(errno, "%m");
    return 0;
}
