/* Takes the place of sha256.c in a program that hashes little and has no other use for OpenSSL. That is
 * several times as fast, but loading it costs 0.4 MB. */

#include <sodium.h>

#include "base/sha256.h"

uint8_t *sha256(const void *data, size_t size, uint8_t digest[SHA256_SIZE]) {
    crypto_hash_sha256(digest, data, size);
    return digest;
}
