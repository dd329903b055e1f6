#include "scratch.h"

#include <endian.h>
#include <linux/loop.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <systemd/sd-journal.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/process.h"
#include "base/strv.h"
#include "base/text.h"
#include "config.h"
#include "mount/mount.h"
#include "run/scratch.h"

#define BLOCK SCRATCH_BLOCK

/* In ext4's superblock, s_jnl_blocks is a copy of the journal's extent tree. This is its first extent. */
#define JOURNAL_EXTENT_OFFSET (1024 + 0x10c + 12)

typedef struct Ext4Extent {
    uint32_t logical;
    uint16_t length, start_high;
    uint32_t start_low;
} Ext4Extent;

/* Copies only the blocks that are not zero: a dozen, whatever the size. */
static int copy_image(int from, int to) {
    static const char zeroes[BLOCK];
    char block[BLOCK];
    off_t at = 0;

    for (; (at = lseek(from, at, SEEK_DATA)) >= 0; at += BLOCK) {
        ssize_t n = pread(from, block, BLOCK, at);
        if (n == BLOCK && memcmp(block, zeroes, BLOCK) != 0)
            n = pwrite(to, block, BLOCK, at);
        if (n != BLOCK)
            return fail(n < 0 ? errno : EIO, "cannot write the scratch image: %m");
    }
    return errno == ENXIO ? 0 : fail(errno, "cannot read the scratch template: %m");
}

static int format(int image, uint64_t size, bool journal) {
    CLEANUP(strv_clear) Strv command = {0};
    char *const environment[] = {NULL};

    strv_split(&command,
               "/sbin/mke2fs -q -F -t ext4 -T default -b 4096 -i 8192 -I 256 -m 0 "
               "-O ^resize_inode,sparse_super2 "
               "-E lazy_itable_init=1,lazy_journal_init=1,nodiscard,num_backup_sb=0,packed_meta_blocks=1");
    if (journal)
        strv_split(&command, size < GIB ? "-J size=4" : "-J size=16");
    else
        strv_split(&command, "-O ^has_journal");
    strv_take(&command, xasprintf("/proc/%d/fd/%d", getpid(), image));

    AUTO_CLOSE int log = sd_journal_stream_fd("mke2fs", LOG_ERR, false);
    int status = process_run(command.items[0], command.items, environment, log);
    if (status < 0)
        return fail_context(status, "formatting the scratch image needs e2fsprogs");
    if (status != 0)
        return fail(EIO, "mke2fs could not format the scratch image; its reason is in the journal");
    return 0;
}

static int open_nameless(int dir_fd, const char *folder, uint64_t size) {
    AUTO_CLOSE int fd = openat(dir_fd, folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (fd < 0)
        return fail(errno, "cannot create a scratch image: %m");
    if (ftruncate(fd, (off_t)size) < 0)
        return fail(errno, "cannot size the scratch image: %m");
    return take_fd(&fd);
}

static int make_template(uint64_t size, bool journal) {
    int r = mkdir_parents(AT_FDCWD, CACHE_DIR, 0700);
    if (r < 0)
        return r;
    AUTO_CLOSE int template = open_nameless(AT_FDCWD, CACHE_DIR, size);
    if (template <0)
        return template;
    AUTO_CLOSE int image = open_nameless(AT_FDCWD, STATE_DIR, size);
    if (image < 0)
        return image;
    r = format(image, size, journal);
    if (r < 0)
        return r;
    r = copy_image(image, template);
    if (r < 0)
        return r;
    return take_fd(&template);
}

/* mke2fs takes ten times as long as copying its result, so that is kept for each size. */
static int open_template(uint64_t size, bool journal) {
    AUTO_FREE char *path =
        xasprintf(CACHE_DIR "/scratch-1-%s%s", format_number(size).text, journal ? "-journal" : "");

    AUTO_CLOSE int template = open(path, O_RDONLY | O_CLOEXEC);
    if (template >= 0)
        return take_fd(&template);
    template = make_template(size, journal);
    if (template <0)
        return template;

    /* Only round sizes, since a caller may choose any. */
    if (size % GIB != 0 && (size & (size - 1)) != 0)
        return take_fd(&template);
    if (fsync(template) < 0)
        return fail(errno, "cannot store %s: %m", path);
    if (linkat(template, "", AT_FDCWD, path, AT_EMPTY_PATH) < 0 && errno != EEXIST)
        return fail(errno, "cannot store %s: %m", path);
    return take_fd(&template);
}

static int allocate(int image, uint64_t offset, uint64_t size) {
    if (fallocate(image, 0, (off_t)offset, (off_t)size) < 0 && errno != EOPNOTSUPP)
        return fail(errno, "cannot reserve room for the scratch image: %m");
    return 0;
}

/* One write to the journal that finds the host's disk full would stop the whole file system. */
static int reserve_room(int image, uint64_t size) {
    Ext4Extent journal;

    if (pread(image, &journal, sizeof(journal), JOURNAL_EXTENT_OFFSET) != sizeof(journal))
        return fail(errno, "cannot read the scratch image: %m");
    int r = allocate(image, (uint64_t)le32toh(journal.start_low) * BLOCK,
                     (uint64_t)le16toh(journal.length) * BLOCK);
    if (r < 0)
        return r;
    return allocate(image, size, SCRATCH_RESERVE);
}

static int make_image(Scratch *scratch, uint64_t size, bool kept, char **ret_device) {
    AUTO_CLOSE int template = open_template(size, kept);
    if (template <0)
        return template;
    scratch->state_fd = open_resolved(AT_FDCWD, STATE_DIR, O_PATH | O_DIRECTORY, 0);
    if (scratch->state_fd < 0)
        return scratch->state_fd;
    scratch->image_fd = open_nameless(scratch->state_fd, ".", size + (kept ? SCRATCH_RESERVE : 0));
    if (scratch->image_fd < 0)
        return scratch->image_fd;
    if (flock(scratch->image_fd, LOCK_EX) < 0)
        return fail(errno, "cannot lock the scratch image: %m");

    /* Filled after it is attached, because newer kernels sync the file when they attach it. */
    scratch->loop_fd = loop_attach(scratch->image_fd, BLOCK, ret_device);
    if (scratch->loop_fd < 0)
        return scratch->loop_fd;
    int r = copy_image(template, scratch->image_fd);
    if (r < 0)
        return r;
    /* In case udev has looked at the device while it was empty. */
    posix_fadvise(scratch->loop_fd, 0, 0, POSIX_FADV_DONTNEED);
    return kept ? reserve_room(scratch->image_fd, size) : 0;
}

/* Mounting with barriers would sync the image, and turning them on later waits for the kernel. So a child
 * does the second while the sandbox is built. */
static int start_barriers(Scratch *scratch) {
    AUTO_CLOSE int context = fspick(scratch->mount_fd, "", FSPICK_CLOEXEC | FSPICK_EMPTY_PATH);
    if (context < 0)
        return fail(errno, "cannot open the scratch file system: %m");
    if (fsconfig(context, FSCONFIG_SET_FLAG, "barrier", NULL, 0) < 0)
        return fail(errno, "cannot ask for barriers: %m");

    scratch->barrier_pid = fork();
    if (scratch->barrier_pid < 0)
        return fail(errno, "cannot fork: %m");
    if (scratch->barrier_pid == 0)
        _exit(fsconfig(context, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0) < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
    return 0;
}

static int await_barriers(const Scratch *scratch) {
    int status;

    if (TEMP_FAILURE_RETRY(waitpid(scratch->barrier_pid, &status, 0)) < 0)
        return fail(errno, "cannot wait for the scratch space's barriers: %m");
    return status == 0 ? 0 : fail(EIO, "cannot turn on the scratch space's barriers");
}

int scratch_make(Scratch *scratch, uint64_t size, bool kept) {
    AUTO_FREE char *device = NULL;

    int r = scratch_choose_size(size, kept, &size);
    if (r < 0)
        return r;
    r = make_image(scratch, size, kept, &device);
    if (r < 0)
        return r;
    scratch->mount_fd = mount_new("ext4",
                                  OPTIONS("source", device, "nobarrier", NULL, "noinit_itable", NULL,
                                          "no_prefetch_block_bitmaps", NULL, "discard", NULL),
                                  MOUNT_PLAIN);
    if (scratch->mount_fd < 0)
        return fail_context(scratch->mount_fd, "the scratch space");
    return kept ? start_barriers(scratch) : 0;
}

static int append_trailer(const Scratch *scratch, const Stage *stage) {
    AUTO_JSON json_t *record = run_to_json(stage->run);
    struct stat workspace = {0};

    if (stage->run->workspace && fstat(stage->layers.workspace_fd, &workspace) < 0)
        return fail(errno, "cannot inspect the workspace: %m");
    return scratch_trailer_append(
        scratch->image_fd,
        &(ScratchTrailer){
            .record = record,
            .hide = stage->hidden,
            .git_folder = stage->layers.git_folder,
            .snapshots = stage->snapshots,
            .owner = workspace.st_uid,
            .since_usec = stage->layers.since_usec,
            .discards_changes = !stage_keeps_changes(stage),
            .home_generation = stage->home_generation,
            .home_max = stage->run->home ? filesystem_home_max(&stage->policy->filesystem) : NUMBER_UNKNOWN,
        });
}

int scratch_keep(Scratch *scratch, const Stage *stage) {
    AUTO_FREE char *name = xasprintf(SCRATCH_FOLDER "/%s", stage->run->invocation);

    int r = scratch->barrier_pid > 0 ? await_barriers(scratch) : 0;
    if (r < 0 || (!stage_keeps_changes(stage) && !stage->run->home))
        return r;
    r = append_trailer(scratch, stage);
    if (r < 0)
        return fail_context(r, "the scratch image");
    if (mkdirat(scratch->state_fd, SCRATCH_FOLDER, 0700) < 0 && errno != EEXIST)
        return fail(errno, "cannot create " SCRATCH_DIR ": %m");
    if (linkat(scratch->image_fd, "", scratch->state_fd, name, AT_EMPTY_PATH) < 0)
        return fail(errno, "cannot create " STATE_DIR "/%s: %m", name);
    return 0;
}
