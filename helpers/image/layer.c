#include "layer.h"

#include <sys/param.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/sha256.h"
#include "base/text.h"
#include "policy/filesystem.h"

#define BLOCK (256 * KIB)

static int fail_to_read(struct archive *archive) {
    return fail(EBADMSG, "%s", archive_error_string(archive) ?: "it is cut short");
}

static la_ssize_t read_packed(struct archive *archive, void *userdata, const void **ret) {
    Layer *layer = userdata;

    ssize_t n =
        pread(layer->rest.fd, layer->packed_buffer, MIN(layer->rest.size, BLOCK), (off_t)layer->rest.offset);
    if (n < 0) {
        archive_set_error(archive, errno, "%s", strerror(errno));
        return -1;
    }
    layer->rest.offset += (uint64_t)n;
    layer->rest.size -= (uint64_t)n;
    *ret = layer->packed_buffer;
    return n;
}

int layer_open_bytes(Layer *layer, Blob blob, uint64_t unpacked_max) {
    struct archive_entry *entry;

    *layer = (Layer){blob, must(archive_read_new()), .unpacked_max = unpacked_max,
                     .packed_buffer = must(malloc(BLOCK))};
    archive_read_support_filter_gzip(layer->bytes);
    archive_read_support_filter_zstd(layer->bytes);
    archive_read_support_filter_xz(layer->bytes);
    archive_read_support_filter_bzip2(layer->bytes);
    archive_read_support_format_raw(layer->bytes);
    if (blob.size == 0)
        return fail(EBADMSG, "it is empty");
    if (archive_read_open(layer->bytes, layer, NULL, read_packed, NULL) != ARCHIVE_OK ||
        archive_read_next_header(layer->bytes, &entry) != ARCHIVE_OK)
        return fail_to_read(layer->bytes);
    return 0;
}

ssize_t layer_read_bytes(Layer *layer, const void **ret) {
    la_int64_t offset;
    size_t size;

    int r = archive_read_data_block(layer->bytes, ret, &size, &offset);
    if (r == ARCHIVE_EOF)
        return 0;
    if (r != ARCHIVE_OK)
        return fail_to_read(layer->bytes);
    layer->unpacked += size;
    if (layer->unpacked > layer->unpacked_max)
        return fail(EFBIG, "the image unpacks to more than %s", format_size(UNPACKED_MAX).text);
    if (layer->hash && !EVP_DigestUpdate(layer->hash, *ret, size))
        return fail(EIO, "cannot hash it");
    return (ssize_t)size;
}

bool layer_is_compressed(const Layer *layer) {
    return archive_filter_count(layer->bytes) > 1;
}

static la_ssize_t read_unpacked(struct archive *archive, void *layer, const void **ret) {
    ssize_t n = layer_read_bytes(layer, ret);

    if (n < 0)
        archive_set_error(archive, (int)-n, "%s", failure_message());
    return MAX(n, -1);
}

int layer_open_tar(Layer *layer, Blob blob, uint64_t unpacked_max, bool hashed) {
    int r = layer_open_bytes(layer, blob, unpacked_max);
    if (r < 0)
        return r;
    if (hashed && !EVP_DigestInit_ex(layer->hash = must(EVP_MD_CTX_new()), EVP_sha256(), NULL))
        return fail(EIO, "cannot start hashing");
    layer->tar = must(archive_read_new());
    archive_read_support_format_tar(layer->tar);
    if (archive_read_open(layer->tar, layer, NULL, read_unpacked, NULL) != ARCHIVE_OK)
        return fail_to_read(layer->tar);
    return 0;
}

int layer_next(Layer *layer, struct archive_entry **ret) {
    int r = archive_read_next_header(layer->tar, ret);
    if (r == ARCHIVE_EOF)
        return 0;
    /* It warns of a name that is not ASCII, and gives its bytes unchanged. */
    if (r != ARCHIVE_OK && r != ARCHIVE_WARN)
        return fail_to_read(layer->tar);
    return archive_entry_pathname(*ret) ? 1 : fail(EBADMSG, "an entry has no name");
}

ssize_t layer_read_entry(Layer *layer, void *buffer, size_t size) {
    ssize_t n = archive_read_data(layer->tar, buffer, size);
    return n < 0 ? fail_to_read(layer->tar) : n;
}

int layer_digest(Layer *layer, char **ret) {
    uint8_t digest[SHA256_SIZE];
    const void *piece;
    ssize_t n;

    while ((n = layer_read_bytes(layer, &piece)) != 0)
        if (n < 0)
            return (int)n;
    if (!EVP_DigestFinal_ex(layer->hash, digest, NULL))
        return fail(EIO, "cannot hash it");

    AUTO_FREE char *digits = hex_encode(digest, sizeof(digest));
    *ret = xasprintf(DIGEST_PREFIX "%s", digits);
    return 0;
}

void layer_close(Layer *layer) {
    archive_read_free(layer->tar);
    archive_read_free(layer->bytes);
    EVP_MD_CTX_free(layer->hash);
    free(layer->packed_buffer);
}
