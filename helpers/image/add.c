#include "add.h"

#include <openssl/evp.h>
#include <sys/file.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "changes/store/content.h"
#include "convert.h"
#include "image/image.h"
#include "policy/filesystem.h"
#include "progress.h"
#include "run/disk.h"

DEFINE_CLEANUP(EVP_MD_CTX *, EVP_MD_CTX_free)

/* Returns a descriptor of the copy. The digest is that of the copy, whatever becomes of the source meanwhile.
 */
static int copy_in(int store_fd, int from, char **ret_digest) {
    CLEANUP(EVP_MD_CTX_freep) EVP_MD_CTX *hash = must(EVP_MD_CTX_new());
    AUTO_FREE char *buffer = xcalloc(MIB, 1);
    unsigned char digest[32];
    struct stat st;
    ssize_t n;

    AUTO_CLOSE int to = image_create(store_fd);
    if (to < 0)
        return to;
    if (fstat(from, &st) < 0 || !EVP_DigestInit_ex(hash, EVP_sha256(), NULL))
        return fail(EIO, "cannot start hashing");

    Appender appender = {.fd = to, .floor = DISK_FLOOR};
    while ((n = read(from, buffer, MIB)) != 0) {
        if (n < 0 || !EVP_DigestUpdate(hash, buffer, (size_t)n))
            return fail(errno, "%m");
        int r = appender_write(&appender, buffer, (size_t)n);
        if (r < 0)
            return r;
        progress_show("Copying and hashing", appender.offset, S_ISREG(st.st_mode) ? (uint64_t)st.st_size : 0);
    }
    if (!EVP_DigestFinal_ex(hash, digest, NULL))
        return fail(EIO, "cannot finish hashing");

    AUTO_FREE char *digits = hex_encode(digest, sizeof(digest));
    string_replace(ret_digest, xasprintf(DIGEST_PREFIX "%s", digits));
    return take_fd(&to);
}

/* Returns a descriptor of a file system image that has no name yet. */
static int take_in(int store_fd, int source_fd, char **ret_digest) {
    AUTO_CLOSE int copy_fd = -1;
    const char *type;
    struct stat st;

    if (fstat(source_fd, &st) < 0)
        return fail(errno, "%m");
    /* Both kinds of input are read out of order. */
    if (!S_ISREG(st.st_mode) && (source_fd = copy_fd = copy_in(store_fd, source_fd, ret_digest)) < 0)
        return source_fd;

    int r = image_identify(source_fd, &type);
    if (r >= 0)
        return copy_fd >= 0 ? take_fd(&copy_fd) : copy_in(store_fd, source_fd, ret_digest);
    if (r != -EMEDIUMTYPE)
        return r;

    AUTO_CLOSE int converted_fd = convert_saved_image(store_fd, source_fd);
    if (converted_fd < 0)
        return converted_fd;
    closep(&copy_fd);
    return copy_in(store_fd, converted_fd, ret_digest);
}

int image_add(const char *name, int fd, bool replace, char **ret_digest) {
    AUTO_FREE char *digest = NULL, *present = NULL;
    const char *type;

    if (!name_is_valid(name) || streq(name, "host"))
        return fail(EINVAL, "'%s' cannot name an image: use " NAME_RULE ", and not 'host'", name);
    AUTO_CLOSE int store_fd = image_open_store();
    if (store_fd < 0)
        return store_fd;
    AUTO_CLOSE int copy_fd = take_in(store_fd, fd, &digest);
    if (copy_fd < 0)
        return copy_fd;
    int r = image_identify(copy_fd, &type);
    if (r < 0)
        return r;
    if (fsync(copy_fd) < 0)
        return fail(errno, "cannot write " IMAGES_DIR ": %m");

    if (flock(store_fd, LOCK_EX) < 0)
        return fail(errno, "cannot lock " IMAGES_DIR ": %m");
    if (!replace && image_resolve(name, &present) >= 0 && !streq(present, digest))
        return fail(EEXIST, "the name %s stands for %s; --replace moves it to this image", name, present);
    unlinkat(store_fd, ".name", 0);
    if ((linkat(copy_fd, "", store_fd, digest, AT_EMPTY_PATH) < 0 && errno != EEXIST) ||
        symlinkat(digest, store_fd, ".name") < 0 || renameat(store_fd, ".name", store_fd, name) < 0 ||
        fsync(store_fd) < 0)
        return fail(errno, "cannot write " IMAGES_DIR ": %m");
    *ret_digest = TAKE(digest);
    return 0;
}
