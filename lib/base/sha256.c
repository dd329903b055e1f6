#include "base/sha256.h"

/* The newer functions set up a provider, which costs a process a millisecond and a third of a megabyte. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>

uint8_t *sha256(const void *data, size_t size, uint8_t digest[SHA256_SIZE]) {
    SHA256_CTX context;

    SHA256_Init(&context);
    SHA256_Update(&context, data, size);
    SHA256_Final(digest, &context);
    return digest;
}
