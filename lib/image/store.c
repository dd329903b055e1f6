/* The folder of images, and removing one. */

#include <sys/file.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "changes/store/tree.h"
#include "image/image.h"
#include "policy/filesystem.h"

int image_open_store(void) {
    int r = mkdir_parents(AT_FDCWD, IMAGES_DIR, 0700);
    return r < 0 ? r : open_resolved(AT_FDCWD, IMAGES_DIR, O_RDONLY | O_DIRECTORY, 0);
}

int image_create(int store_fd) {
    int fd = openat(store_fd, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0400);
    return fd < 0 ? fail(errno, "cannot write " IMAGES_DIR ": %m") : fd;
}

/* Removes an image together with its names, or else only if it has none. */
static int remove_image(int store_fd, const char *digest, bool with_names) {
    CLEANUP(strv_clear) Strv names = {0};

    int r = tree_list(store_fd, &names);
    for (size_t i = 0; r >= 0 && i < names.count; i++) {
        AUTO_FREE char *target = NULL;

        if (!name_is_valid(names.items[i]) || image_resolve(names.items[i], &target) < 0 ||
            !streq(target, digest))
            continue;
        if (!with_names)
            return 0;
        r = tree_remove(store_fd, names.items[i]);
    }

    AUTO_FREE char *link = xasprintf(IMAGE_DEVICE_LINK, digest);
    unlink(link);
    return r < 0 ? r : tree_remove(store_fd, digest);
}

int image_remove(const char *image) {
    AUTO_FREE char *digest = NULL;

    AUTO_CLOSE int store_fd = image_open_store();
    if (store_fd < 0)
        return store_fd;
    if (flock(store_fd, LOCK_EX) < 0)
        return fail(errno, "cannot lock " IMAGES_DIR ": %m");

    int r = image_resolve(image, &digest);
    if (r >= 0 && !streq(image, digest))
        r = tree_remove(store_fd, image);
    return r < 0 ? r : remove_image(store_fd, digest, streq(image, digest));
}
