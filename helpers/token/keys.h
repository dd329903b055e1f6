#pragma once

/* The secrets of one credential, which a reload can replace. */

#include "base/sha256.h"
#include "ipc/messages.h"
#include "policy/credential.h"

typedef struct Keys {
    Credential credential; /* borrows from the policy's, and from `rotation` */
    Rotation rotation;     /* all zeroes until the first */
    uint8_t
        digest[SHA256_SIZE]; /* of the secrets' text when they were taken, since a file can change in place */
} Keys;

/* Takes `rotation`, which may be NULL, but for its reply channel. This thread then reads the new secrets. */
Keys *keys_new(const Credential *credential, Rotation *rotation);
/* Takes NULL. */
void keys_free(Keys *keys);
