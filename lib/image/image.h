#pragma once

/* Base images lie in IMAGES_DIR, each named for its digest. A name is a link to one of them. */

#include <stdint.h>

#include "base/json.h"
#include "base/strv.h"
#include "config.h"

#define IMAGES_DIR STATE_DIR "/images"
/* By digest: a link to the loop device that last had an image. */
#define IMAGE_DEVICE_LINK RUNTIME_DIR "/%s"

/* "squashfs" or "erofs", as mount(2) calls them. -EMEDIUMTYPE for anything else, and -ENODATA for an image
 * that is cut short.
 */
int image_identify(int fd, const char **ret_type);

/* Takes a name or a digest. */
int image_resolve(const char *image, char **ret_digest);
/* Returns a descriptor. */
int image_open(const char *digest);

/* Return descriptors: of IMAGES_DIR, and of a new file in it that has no name. */
int image_open_store(void);
int image_create(int store_fd);

/* What a container image says beside its files. It follows the file system, so the digest covers it. */
typedef struct ImageConfig {
    Strv environment; /* NAME=VALUE */
    char *folder;     /* or NULL */
} ImageConfig;

void image_config_clear(ImageConfig *config);
/* Refuses one that no run could use. */
int image_config_append(int fd, const ImageConfig *config);
/* Leaves `ret` empty if the image has none. */
int image_config_read(const char *digest, ImageConfig *ret);

/* A name goes, and its image if it has no other; a digest goes with all its names. Runs that use it go on. */
int image_remove(const char *image);

/* An array of {"name", "digest", "type", "bytes", "added"}, by name; an image without one has a null name. */
int image_list(json_t **ret);
