#pragma once

/* The Ed25519 key with which this host signs its audit. It is read for each signature and wiped after it, so
 * no worker that a root process forks has it in its memory.
 *
 * libsodium signs, because OpenSSL would cost each run's supervisor 2 ms and most of a megabyte. */

#include <systemd/sd-id128.h>

#include "audit/digest.h"
#include "config.h"

#define AUDIT_DIR STATE_DIR "/audit"
/* A line of "HOSTNAME KEY" for each key that this host has had. */
#define PUBLIC_KEYS_FILE AUDIT_DIR "/public-keys"
#define PUBLIC_KEYS_MAX ((size_t)16 << 20)

typedef struct PublicKey {
    uint8_t bytes[32];
} PublicKey;

typedef struct Signature {
    uint8_t bytes[64];
} Signature;

/* As it is stored. */
typedef struct HostKey {
    sd_id128_t machine;
    uint8_t secret[64]; /* in libsodium's form */
    PublicKey public;
} HostKey;

/* Makes a key if there is none, or only that of the machine from which this one was cloned. The caller holds
 * the lock of the host's chain. */
int host_key_load(HostKey *ret);
void host_key_wipe(HostKey *key);

int host_key_sign(const HostKey *key, const Digest *digest, Signature *ret);
bool signature_is_valid(const PublicKey *key, const Digest *digest, const Signature *signature);

/* What the next signed entry names as its previous one. It covers the signature too. */
Digest digest_with_signature(const Digest *digest, const Signature *signature);

/* As journald gives it in _HOSTNAME. To be freed. */
char *host_name(void);
