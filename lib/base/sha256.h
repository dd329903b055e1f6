#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/text.h"

#define SHA256_SIZE 32

/* Returns `digest`. */
uint8_t *sha256(const void *data, size_t size, uint8_t digest[SHA256_SIZE]);

static inline char *sha256_hex(const void *data, size_t size) {
    uint8_t digest[SHA256_SIZE];
    return hex_encode(sha256(data, size, digest), sizeof(digest));
}
