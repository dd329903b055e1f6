#pragma once

/* What the writer and the verifier of a hash chain share. docs/verify.md has the format. */

#include <stdbool.h>

#include "base/sha256.h"

/* NAME=VALUE, without a NUL. */
typedef struct JournalField {
    const char *data;
    size_t size;
} JournalField;

typedef struct Digest {
    uint8_t bytes[SHA256_SIZE];
} Digest;

/* Where a chain stands. It is stored in files, so it has no padding. */
typedef struct ChainHead {
    uint64_t count;
    uint64_t time, previous_time; /* of the last entry, and of the one before it */
    Digest digest, previous;
    uint64_t unsure; /* the last entry was about to be sent; its writer may have been killed first */
} ChainHead;

/* The journal keeps neither the order of an entry's fields nor their repeats, so this sorts `fields`. */
Digest digest_of_fields(JournalField *fields, size_t count);

bool digest_equal(const Digest *a, const Digest *b);

/* Reads exactly 2 * `size` digits, and returns what follows them, or NULL. */
const char *hex_read(const char *hex, void *ret, size_t size);
