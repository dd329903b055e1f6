/* The view's root: an overlay of the made-up files on the base, or on the copy of the host's /etc. Its upper
 * layer takes the mount points, so a base needs none, and is thrown away. */

#include <linux/loop.h>
#include <sys/ioctl.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "changes/store/tree.h"
#include "image/image.h"
#include "image/mount.h"
#include "layer.h"
#include "mount/mount.h"
#include "run/etc-copy.h"

/* Runs that mount one device share its file system, and so its cache. A link says which device had the image.
 */
static int attach_image(const char *digest, int image_fd, char **ret_device) {
    AUTO_FREE char *link = xasprintf(IMAGE_DEVICE_LINK, digest), *device = realpath(link, NULL);
    struct loop_info64 info;
    struct stat st;

    AUTO_CLOSE int fd = device ? open(device, O_RDONLY | O_CLOEXEC) : -1;
    if (fd >= 0 && ioctl(fd, LOOP_GET_STATUS64, &info) == 0 && fstat(image_fd, &st) == 0 &&
        info.lo_device == st.st_dev && info.lo_inode == st.st_ino) {
        *ret_device = TAKE(device);
        return take_fd(&fd);
    }

    int loop_fd = loop_attach(image_fd, 512, ret_device);
    unlink(link);
    if (loop_fd >= 0 && symlink(*ret_device, link) < 0 && errno != EEXIST) {
        closep(&loop_fd);
        return fail(errno, "cannot create %s: %m", link);
    }
    return loop_fd;
}

static int mount_image(View *view, const char *digest) {
    AUTO_FREE char *device = NULL, *folder = xasprintf("%s/image", fd_path(view->staging_fd).text);
    const char *type;

    AUTO_CLOSE int image_fd = image_open(digest);
    if (image_fd < 0)
        return image_fd;
    int r = image_identify(image_fd, &type);
    if (r < 0)
        return r;
    AUTO_CLOSE int loop_fd = attach_image(digest, image_fd, &device);
    if (loop_fd < 0)
        return loop_fd;
    if (mkdir(folder, 0700) < 0)
        return fail(errno, "cannot create a mount point: %m");
    return image_mount(device, type, folder);
}

static int mount_folder(const ResolvedPath *folder, struct stat *ret_stat) {
    AUTO_CLOSE int fd = path_reopen_here(folder->fd, folder->path);

    if (fd >= 0 && fstat(fd, ret_stat) < 0)
        return fail(errno, "cannot inspect %s: %m", folder->path);
    return fd < 0 ? fd : mount_clone(fd, "", false, MOUNT_READ_ONLY);
}

typedef struct FolderCopier {
    int layer_fd;
    const Agent *agent;
} FolderCopier;

static int give_folder(void *context, int dir_fd, const char *path, const char *name, bool is_folder) {
    const FolderCopier *copier = context;
    struct stat st;

    if (!is_folder || fstatat(dir_fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0 ||
        (~st.st_mode & (S_IROTH | S_IXOTH)))
        return 0;
    if ((mkdirat(copier->layer_fd, path, 0755) < 0 && errno != EEXIST) ||
        fchownat(copier->layer_fd, path, copier->agent->uid, copier->agent->gid, AT_SYMLINK_NOFOLLOW) < 0)
        return fail(errno, "cannot make %s writable: %m", path);
    return 1;
}

/* A layer with a copy, owned by the agent, of each folder that anyone may read. The agent can then add,
 * replace and delete files there, and still cannot read what it could not before. */
static int make_open_layer(View *view, int lower_fd, const Agent *agent) {
    AUTO_CLOSE int layer = mount_new("tmpfs", OPTIONS("mode", "755"), MOUNT_PLAIN);

    int r = layer;
    if (r < 0 || (r = view_stage(view, layer)) < 0 ||
        (r = tree_walk(lower_fd, give_folder, &(FolderCopier){layer, agent})) < 0)
        return r;
    return take_fd(&layer);
}

int view_make_writable(View *view, int folder_fd, const Agent *agent) {
    AUTO_CLOSE int alone = mount_clone(folder_fd, "", false, MOUNT_READ_ONLY);
    AUTO_CLOSE int opened = alone < 0 ? alone : make_open_layer(view, alone, agent);
    AUTO_CLOSE int upper =
        opened < 0 ? opened : layer_make_upper(view, NULL, &(struct stat){.st_mode = 0755}, agent);

    return upper < 0 ? upper : layer_mount(view, upper, (const int[]){opened, folder_fd}, 2);
}

static int open_base(View *view, const char *base, const Agent *writer, int *ret_fd, int *ret_opened_fd) {
    struct stat owner = {0};

    if (!base)
        *ret_fd = mount_clone(view->etc_copy_fd, ETC_COPY_ROOT, false, MOUNT_READ_ONLY);
    else if (*base == '/')
        *ret_fd = mount_folder(&view->stage->paths.base, &owner);
    else
        *ret_fd = mount_image(view, base);

    int r = *ret_fd;
    /* squashfs takes an ID map only from Linux 6.2 on. */
    if (r >= 0 && writer && layer_map_owner(*ret_fd, &owner, writer) < 0)
        r = *ret_opened_fd = make_open_layer(view, *ret_fd, writer);
    return r < 0 ? r : view_stage(view, *ret_fd);
}

static int make_staged_folder(View *view, const char *name) {
    if (mkdirat(view->staging_fd, name, 0755) < 0)
        return fail(errno, "cannot create a layer: %m");
    return open_resolved(view->staging_fd, name, O_PATH, 0);
}

/* The usual case. Only this stage writes to it, so the upper layer can be in memory, which is faster. */
static int make_host_root(View *view) {
    AUTO_FREE char *lower =
        xasprintf("%s:%s/" ETC_COPY_ROOT, fd_path(view->root_fd).text, fd_path(view->etc_copy_fd).text);

    int r = view_stage(view, view->root_fd);
    if (r < 0)
        return r;
    AUTO_CLOSE int upper = make_staged_folder(view, "upper");
    if (upper < 0)
        return upper;
    AUTO_CLOSE int work = make_staged_folder(view, "work");
    if (work < 0)
        return work;
    r = mount_new("overlay",
                  OPTIONS("source", "overlay", "lowerdir", lower, "upperdir", fd_path(upper).text, "workdir",
                          fd_path(work).text, "index", "off", "xino", "off"),
                  MOUNT_PLAIN);
    if (r < 0)
        return r;
    closep(&view->root_fd);
    view->root_fd = r;
    return 0;
}

int view_make_root(View *view, const Agent *agent) {
    const char *base = view->stage->setup.base;
    const Agent *writer = view->stage->policy->filesystem.writable_base ? agent : NULL;
    AUTO_CLOSE int base_fd = -1, opened = -1;

    if (!base && !writer)
        return make_host_root(view);

    int r = open_base(view, base, writer, &base_fd, &opened);
    if (r >= 0 && writer)
        r = tree_walk(view->root_fd, give_folder, &(FolderCopier){view->root_fd, writer});
    if (r >= 0)
        r = view_stage(view, view->root_fd);

    AUTO_CLOSE int upper = r < 0 ? r : layer_make_upper(view, NULL, &(struct stat){.st_mode = 0755}, writer);
    r = upper < 0 ? upper : layer_mount(view, upper, (const int[]){view->root_fd, opened, base_fd}, 3);
    if (r < 0)
        return fail_context(r, "the base %s", base ?: "host");
    closep(&view->root_fd);
    view->root_fd = r;
    return 0;
}
