/* Root reads no byte of a saved image. A worker turns it into one tar stream, and sqfstar packs that; neither
 * has a capability or a network, and no file of the image is ever made on the host. */

#include "convert.h"

#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/worker.h"
#include "flatten.h"
#include "image/image.h"
#include "progress.h"
#include "run/disk.h"

#define SQFSTAR "/usr/bin/sqfstar"

/* Debian and systemd both leave this ID unused. Any service that runs as nobody could trace a packer of that
 * user, and so choose what the kernel will mount. */
static const Caller unpacker = {.uid = 65533, .gid = 65533};

typedef struct Packer {
    int tar_fd, image_fd, log_fd;
    uint64_t room;
} Packer;

static int become_packer(const Packer *packer) {
    if (dup2(packer->tar_fd, STDIN_FILENO) < 0 || dup2(packer->log_fd, STDOUT_FILENO) < 0 ||
        dup2(packer->log_fd, STDERR_FILENO) < 0 || fcntl(packer->image_fd, F_SETFD, 0) < 0)
        return fail(errno, "cannot pass descriptors: %m");
    if (setrlimit(RLIMIT_FSIZE, &(struct rlimit){packer->room, packer->room}) < 0)
        return fail(errno, "cannot limit its output: %m");
    if (unshare(CLONE_NEWNET) < 0)
        return fail(errno, "cannot take its network away: %m");
    int r = privileges_become(&unpacker, 0);
    if (r < 0)
        return r;
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
        return fail(errno, "cannot follow its parent: %m");

    /* With that for the root's time, one image always gets one digest. sqfstar 4.5 ignores -root-time, and
     * cannot be given a level for zstd. To find duplicates, it would compare each file with all others of its
     * size. */
    uint32_t newest;
    if (read(STDIN_FILENO, &newest, sizeof(newest)) != sizeof(newest))
        return fail(EPIPE, "it got no input");
    execle(SQFSTAR, "sqfstar", "-force", "-quiet", "-no-progress", "-exit-on-error", "-mem", "128M", "-comp",
           "lz4", "-no-xattrs", "-no-duplicates", "-all-root", "-root-mode", "755",
           fd_path(packer->image_fd).text, NULL, (char *[]){xasprintf("SOURCE_DATE_EPOCH=%u", newest), NULL});
    return fail(errno, "%m");
}

static int start_packer(Packer *packer, pid_t *ret) {
    if (access(SQFSTAR, X_OK) < 0)
        return fail(errno, "a container image needs " SQFSTAR ", of the package squashfs-tools");
    if (fchown(packer->image_fd, unpacker.uid, unpacker.gid) < 0 || fchmod(packer->image_fd, 0600) < 0)
        return fail(errno, "cannot hand over a file: %m");
    int r = disk_available(&packer->room);
    if (r < 0)
        return r;
    packer->room = packer->room > DISK_FLOOR ? packer->room - DISK_FLOOR : 0;

    *ret = fork();
    if (*ret < 0)
        return fail(errno, "cannot start sqfstar: %m");
    if (*ret == 0) {
        become_packer(packer);
        fputs(failure_message(), stderr);
        _exit(EXIT_FAILURE);
    }
    return 0;
}

static int wait_for_packer(const Packer *packer, pid_t pid) {
    char said[512] = "";
    int status;

    if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return fail(errno, "cannot wait for sqfstar: %m");
    if (status == 0)
        return 0;
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGXFSZ)
        return fail(ENOSPC, "that would leave less than %s free on the host's disk",
                    format_size(DISK_FLOOR).text);
    if (pread(packer->log_fd, said, sizeof(said) - 1, 0) < 0)
        return fail(errno, "sqfstar failed: %m");
    return fail(EIO, "sqfstar failed: %s", said + strspn(said, "\n"));
}

static int flatten_job(const void *context, json_t *result) {
    CLEANUP(image_config_clear) ImageConfig config = {0};

    int r = flatten(context, &config);
    STRV_FOREACH (assignment, &config.environment)
        worker_add_name(result, "environment", assignment);
    if (config.folder)
        worker_add_name(result, "folder", config.folder);
    return r;
}

static int append_config(int image_fd, const json_t *result) {
    CLEANUP(strv_clear) Strv environment = {0}, folder = {0};

    int r = worker_get_names(result, "environment", &environment);
    if (r < 0)
        return r;
    r = worker_get_names(result, "folder", &folder);
    if (r < 0)
        return r;
    r = image_config_append(image_fd, &(ImageConfig){environment, folder.count > 0 ? folder.items[0] : NULL});
    if (r < 0)
        return r;
    return lseek(image_fd, 0, SEEK_SET) < 0 ? fail(errno, "%m") : 0;
}

int convert_saved_image(int store_fd, int saved_fd) {
    AUTO_JSON json_t *result = must(json_object());
    AUTO_CLOSE int reader = -1, writer = -1;
    pid_t pid;

    AUTO_CLOSE int image_fd = image_create(store_fd), spool_fd = image_create(store_fd);
    if (image_fd < 0 || spool_fd < 0)
        return image_fd < 0 ? image_fd : spool_fd;
    AUTO_CLOSE int log_fd = memfd_create("sqfstar", MFD_CLOEXEC);
    /* A worker keeps no standard input. */
    AUTO_CLOSE int input_fd = fcntl(saved_fd, F_DUPFD_CLOEXEC, 3);
    if (log_fd < 0 || input_fd < 0)
        return fail(errno, "%m");
    int r = pipe_open(&reader, &writer);
    if (r < 0)
        return r;
    fcntl(writer, F_SETPIPE_SZ, (int)MIB);

    Packer packer = {reader, image_fd, log_fd};
    r = start_packer(&packer, &pid);
    if (r < 0)
        return r;
    closep(&reader);
    signal(SIGPIPE, SIG_IGN);

    const Flattening flattening = {input_fd, spool_fd, writer, progress_show};
    r = worker_run(&(Worker){.user = &unpacker, .more_calls = "uname", .fds = {input_fd, spool_fd, writer}},
                   flatten_job, &flattening, result);
    closep(&writer);
    /* Unless the worker failed because the packer had, it knows better what is wrong. */
    if (r < 0 && r != -EPIPE) {
        kill(pid, SIGKILL);
        TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
        return r;
    }

    int packed = wait_for_packer(&packer, pid);
    if (packed < 0 || r < 0)
        return packed < 0 ? packed : r;
    r = append_config(image_fd, result);
    return r < 0 ? r : take_fd(&image_fd);
}
