#include "image/image.h"

#include <endian.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/quantity.h"
#include "base/text.h"
#include "changes/store/tree.h"
#include "policy/filesystem.h"

#define CONFIG_MAGIC "unitbox image configuration 1"
#define CONFIG_MAX (128 * KIB)

static uint64_t little_endian(const unsigned char *bytes, size_t size) {
    uint64_t value = 0;

    memcpy(&value, bytes, size);
    return le64toh(value);
}

/* `ret_size` is that of the file system, which may end before the file does. */
static int read_superblock(int fd, const char **ret_type, uint64_t *ret_size) {
    unsigned char head[1024 + 128] = {0};
    uint64_t size;
    struct stat st;

    if (fstat(fd, &st) < 0 || pread(fd, head, sizeof(head), 0) < 0)
        return fail(errno, "cannot read the image: %m");

    const unsigned char *erofs = head + 1024;
    if (memcmp(head, "hsqs", 4) == 0) {
        *ret_type = "squashfs";
        size = little_endian(head + 40, 8);
    } else if (little_endian(erofs, 4) == 0xe0f5e1e2 && erofs[12] < 32) {
        *ret_type = "erofs";
        size = little_endian(erofs + 36, 4) << erofs[12];
    } else
        return fail(EMEDIUMTYPE, "it is neither a squashfs nor an erofs image");
    *ret_size = size;
    return size > (uint64_t)st.st_size ? fail(ENODATA, "the %s image is cut short", *ret_type) : 0;
}

int image_identify(int fd, const char **ret_type) {
    return read_superblock(fd, ret_type, &(uint64_t){0});
}

/* The configuration starts in the first 4 KiB block after the file system. It is strings that each end in a
 * NUL: CONFIG_MAGIC, the folder, and the variables. */
static int seek_config(int fd) {
    const char *type;
    uint64_t size;

    int r = read_superblock(fd, &type, &size);
    if (r < 0)
        return r;
    return lseek(fd, (off_t)roundup(size, 4 * KIB), SEEK_SET) < 0 ? fail(errno, "cannot read the image: %m")
                                                                  : 0;
}

void image_config_clear(ImageConfig *config) {
    strv_clear(&config->environment);
    free(config->folder);
}

int image_config_append(int fd, const ImageConfig *config) {
    const char *folder = config->folder ?: "";
    size_t size = strlen(folder) + 1;

    STRV_FOREACH (assignment, &config->environment)
        size += strlen(assignment) + 1;
    if (size > CONFIG_MAX)
        return fail(E2BIG, "its variables take more than %s", format_size(CONFIG_MAX).text);

    int r = seek_config(fd);
    if (r >= 0)
        r = fd_write_all(fd, CONFIG_MAGIC, sizeof(CONFIG_MAGIC));
    if (r >= 0)
        r = fd_write_all(fd, folder, strlen(folder) + 1);
    for (size_t i = 0; r >= 0 && i < config->environment.count; i++)
        r = fd_write_all(fd, config->environment.items[i], strlen(config->environment.items[i]) + 1);
    return r;
}

int image_config_read(const char *digest, ImageConfig *ret) {
    char magic[sizeof(CONFIG_MAGIC)] = "";
    AUTO_FREE char *text = NULL;
    size_t size;

    AUTO_CLOSE int fd = image_open(digest);
    if (fd < 0)
        return fd;
    int r = seek_config(fd);
    if (r < 0)
        return r;
    if (read(fd, magic, sizeof(magic)) < 0)
        return fail(errno, "cannot read the image: %m");
    if (memcmp(magic, CONFIG_MAGIC, sizeof(magic)) != 0)
        return 0;
    r = fd_read_rest(fd, CONFIG_MAX, &text, &size);
    if (r < 0)
        return r;

    ret->folder = *text == '/' ? xstrdup(text) : NULL;
    for (size_t at = strlen(text) + 1; at < size; at += strlen(text + at) + 1)
        if (text[at] != '=' && strchr(text + at, '='))
            strv_add(&ret->environment, text + at);
    return 0;
}

int image_resolve(const char *image, char **ret_digest) {
    AUTO_FREE char *path = xasprintf(IMAGES_DIR "/%s", image);
    char target[128] = "";

    if (digest_is_valid(image) ? access(path, F_OK) < 0
                               : !name_is_valid(image) || readlink(path, target, sizeof(target) - 1) < 0 ||
                                     !digest_is_valid(target))
        return fail(ENOENT, "there is no image '%s'; see unitbox image list", image);
    *ret_digest = xstrdup(*target ? target : image);
    return 0;
}

int image_open(const char *digest) {
    AUTO_FREE char *path = xasprintf(IMAGES_DIR "/%s", digest);
    return open_resolved(AT_FDCWD, path, O_RDONLY, 0);
}

static int describe_image(const char *name, Strv *described, json_t *images) {
    AUTO_FREE char *digest = NULL;
    const char *type;
    struct stat st;

    AUTO_CLOSE int fd = image_resolve(name, &digest) < 0 ? -ENOENT : image_open(digest);
    if (fd < 0)
        return fd == -ENOENT ? 0 : fd;
    if (fstat(fd, &st) < 0 || image_identify(fd, &type) < 0)
        type = "damaged";
    strv_add(described, digest);
    json_array_append_new(images,
                          json_pack("{ss?, ss, ss, sI, sI}", "name", streq(name, digest) ? NULL : name,
                                    "digest", digest, "type", type, "bytes", (json_int_t)st.st_size, "added",
                                    (json_int_t)st.st_mtime * 1000000));
    return 0;
}

int image_list(json_t **ret) {
    AUTO_JSON json_t *images = must(json_array());
    CLEANUP(strv_clear) Strv names = {0}, described = {0};

    int r = tree_list_path(IMAGES_DIR, &names);
    for (size_t i = 0; r >= 0 && i < names.count; i++)
        if (name_is_valid(names.items[i]))
            r = describe_image(names.items[i], &described, images);
    for (size_t i = 0; r >= 0 && i < names.count; i++)
        if (digest_is_valid(names.items[i]) && !strv_contains(&described, names.items[i]))
            r = describe_image(names.items[i], &described, images);
    if (r >= 0)
        *ret = TAKE(images);
    return r;
}
