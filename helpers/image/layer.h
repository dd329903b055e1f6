#pragma once

/* Reads a stretch of a file that may be compressed: as bytes, or as a tar archive. */

#include <archive.h>
#include <archive_entry.h>
#include <openssl/evp.h>
#include <stdbool.h>

#include "base/quantity.h"

#define UNPACKED_MAX (64 * GIB)

typedef struct Blob {
    int fd;
    uint64_t offset, size;
} Blob;

typedef struct Layer {
    Blob rest;
    struct archive *bytes, *tar;
    EVP_MD_CTX *hash; /* or NULL */
    uint64_t unpacked, unpacked_max;
    char *packed_buffer;
} Layer;

/* `unpacked_max` bounds what is read of it. */
int layer_open_bytes(Layer *layer, Blob blob, uint64_t unpacked_max);
/* Returns the size of the next piece, or 0 at the end. */
ssize_t layer_read_bytes(Layer *layer, const void **ret);
bool layer_is_compressed(const Layer *layer);

int layer_open_tar(Layer *layer, Blob blob, uint64_t unpacked_max, bool hashed);
/* Returns 1, or 0 at the end. */
int layer_next(Layer *layer, struct archive_entry **ret);
/* Fills `buffer` from the entry. Returns how much, which is 0 at its end. */
ssize_t layer_read_entry(Layer *layer, void *buffer, size_t size);
/* Reads what follows the archive's end, and gives "sha256:…" of all the unpacked bytes. */
int layer_digest(Layer *layer, char **ret);

void layer_close(Layer *layer);
