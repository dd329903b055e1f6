#include "run/scratch.h"

#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/lock.h"
#include "base/text.h"
#include "run/disk.h"

#define SMALLEST (16 * MIB)
#define LARGEST (4096 * GIB)
/* For the last processes of a run to die, and for the kernel to write out what they left. */
#define LOCK_PATIENCE_SECONDS 120

int scratch_choose_size(uint64_t wanted, bool kept, uint64_t *ret) {
    uint64_t available;

    int r = disk_available(&available);
    if (r < 0)
        return r;

    /* The margin above the floor is for what the host itself writes meanwhile. */
    uint64_t room = (available - MIN(available, DISK_FLOOR + DISK_FLOOR / 4)) / (kept ? 2 : 1);
    if (room < SMALLEST)
        return fail(ENOSPC,
                    "the disk of " STATE_DIR " has %s free, too close to the %s that runs leave to the host",
                    format_size(available).text, format_size(DISK_FLOOR).text);

    /* A power of two when it is the disk that decides, so that few templates are needed. */
    *ret = wanted <= MIN(room, LARGEST) ? wanted / MIB * MIB
                                        : UINT64_C(1) << (63 - __builtin_clzll(MIN(room, LARGEST)));
    return 0;
}

static const Schema trailer_schema =
    SCHEMA(ScratchTrailer, FIELD(ScratchTrailer, record, REQUIRED), FIELD(ScratchTrailer, hide, REQUIRED),
           FIELD(ScratchTrailer, git_folder, OPTIONAL), FIELD(ScratchTrailer, snapshots, OPTIONAL),
           FIELD(ScratchTrailer, owner, REQUIRED), FIELD(ScratchTrailer, since_usec, REQUIRED),
           FIELD(ScratchTrailer, discards_changes, OPTIONAL),
           FIELD(ScratchTrailer, home_generation, OPTIONAL), FIELD(ScratchTrailer, home_max, OPTIONAL));

int scratch_trailer_append(int image_fd, const ScratchTrailer *trailer) {
    AUTO_JSON json_t *body = must(json_object());

    int r = codec_encode(&trailer_schema, trailer, &(Message){body});
    if (r < 0)
        return r;
    const int64_t offset = lseek(image_fd, 0, SEEK_END);
    if (offset < 0)
        return fail(errno, "cannot find the end of the scratch image: %m");

    AUTO_FREE char *text = json_format(body);
    r = fd_write_all(image_fd, text, strlen(text));
    if (r < 0)
        return r;
    return fd_write_all(image_fd, &offset, sizeof(offset));
}

/* Returns where it ends. */
static off_t find_trailer(int image_fd, int64_t *ret_offset) {
    struct stat st;

    if (fstat(image_fd, &st) < 0)
        return fail(errno, "cannot inspect the scratch image: %m");
    off_t end = st.st_size - (off_t)sizeof(*ret_offset);
    *ret_offset = 0;
    if (end > 0 && pread(image_fd, ret_offset, sizeof(*ret_offset), end) < 0)
        return fail(errno, "cannot read the scratch image: %m");
    if (*ret_offset == 0)
        return fail(ENODATA, "nothing of the scratch image had reached the disk");
    if (*ret_offset < 0 || *ret_offset >= end || end - *ret_offset > (off_t)(64 * MIB))
        return fail(EBADMSG, "the scratch image's trailer is damaged");
    return end;
}

int scratch_trailer_read(int image_fd, ScratchTrailer *ret) {
    CLEANUP(message_clear) Message message = {0};
    int64_t offset = 0;

    off_t end = find_trailer(image_fd, &offset);
    if (end < 0)
        return (int)end;
    size_t size = (size_t)(end - offset);
    AUTO_FREE char *text = xcalloc(size + 1, 1);
    if (pread(image_fd, text, size, offset) < 0)
        return fail(errno, "cannot read the scratch image: %m");
    int r = json_parse(text, size, &message.body);
    if (r < 0)
        return fail_context(r, "the scratch image's trailer");
    return codec_decode(&trailer_schema, &message, ret);
}

void scratch_trailer_clear(ScratchTrailer *trailer) {
    codec_clear(&trailer_schema, trailer);
}

static char *image_path(const char *invocation) {
    return xasprintf(SCRATCH_DIR "/%s", invocation);
}

static int open_image(const char *invocation, int flags) {
    AUTO_FREE char *path = image_path(invocation);
    return open_resolved(AT_FDCWD, path, flags, 0);
}

bool scratch_exists(const char *invocation) {
    AUTO_FREE char *path = image_path(invocation);
    return access(path, F_OK) == 0;
}

bool scratch_any_names_snapshot(const char *name) {
    CLEANUP(closedirp) DIR *dir = opendir(SCRATCH_DIR);

    for (const struct dirent *entry; dir && (entry = readdir(dir));) {
        CLEANUP(scratch_trailer_clear) ScratchTrailer trailer = {0};

        AUTO_CLOSE int fd = entry->d_name[0] == '.' ? -1 : open_image(entry->d_name, O_RDONLY);
        if (fd >= 0 && scratch_trailer_read(fd, &trailer) >= 0 &&
            (strv_contains(&trailer.snapshots, name) || streq(trailer.home_generation ?: "", name)))
            return true;
    }
    return false;
}

int scratch_measure(const char *invocation, uint64_t *ret) {
    AUTO_FREE char *path = image_path(invocation);
    struct stat st;

    if (stat(path, &st) < 0)
        return fail(errno, "cannot inspect %s: %m", path);
    *ret = (uint64_t)st.st_blocks * 512;
    return 0;
}

int scratch_read_record(const char *invocation, Run **ret) {
    CLEANUP(scratch_trailer_clear) ScratchTrailer trailer = {0};

    AUTO_CLOSE int fd = open_image(invocation, O_RDONLY);
    if (fd < 0)
        return fd;
    int r = scratch_trailer_read(fd, &trailer);
    if (r < 0)
        return r;
    return run_from_json(trailer.record, ret);
}

int scratch_lock(const char *invocation) {
    struct stat st;

    AUTO_CLOSE int fd = open_image(invocation, O_RDWR);
    if (fd < 0)
        return fd;
    int r = fd_lock_within(fd, LOCK_PATIENCE_SECONDS);
    if (r == -EBUSY)
        return fail(EBUSY, "its scratch space is still in use; try again later");
    if (r < 0)
        return fail(r, "cannot lock the scratch image: %m");
    if (fstat(fd, &st) < 0)
        return fail(errno, "cannot inspect the scratch image: %m");
    if (st.st_nlink == 0)
        return fail(ENOENT, "the scratch image was removed meanwhile");
    return take_fd(&fd);
}

void scratch_release_reserve(const char *invocation) {
    int64_t offset = 0;

    AUTO_CLOSE int fd = open_image(invocation, O_RDWR);
    if (fd < 0 || find_trailer(fd, &offset) < 0)
        return;
    fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset - (off_t)SCRATCH_RESERVE,
              SCRATCH_RESERVE);
    /* Freed blocks can be used again only once that is on disk. */
    fsync(fd);
}

int scratch_remove(const char *invocation) {
    AUTO_FREE char *path = image_path(invocation);

    if (unlink(path) < 0 && errno != ENOENT)
        return fail(errno, "cannot remove %s: %m", path);
    return 0;
}

bool scratch_layer_is_empty(int upper_fd) {
    /* Room for "." and "..", which may come in any order, and for one more. */
    char names[3 * sizeof(struct dirent64)] __attribute__((aligned(8)));
    const ssize_t dots_size = 2 * 24;

    return lseek(upper_fd, 0, SEEK_SET) == 0 && getdents64(upper_fd, names, sizeof(names)) == dots_size;
}
