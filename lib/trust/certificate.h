#pragma once

/* The two kinds of certificate that unitbox makes: a run's CA, and what its proxy shows for a host. */

#include <openssl/evp.h>
#include <stdint.h>

#include "base/cleanup.h"

/* A small piece of DER, handled by value. */
typedef struct Der {
    size_t size;
    uint8_t bytes[1024];
} Der;

/* A CA, with the one key that all its leaves share. */
typedef struct Issuer Issuer;

int issuer_new(const char *key_pem, const char *certificate_pem, Issuer **ret);
void issuer_free(Issuer *issuer);
DEFINE_CLEANUP(Issuer *, issuer_free)

EVP_PKEY *issuer_leaf_key(const Issuer *issuer);
/* `host` is a valid host name or an IPv4 address. */
int issuer_sign(const Issuer *issuer, const char *host, Der *ret);

/* The name under which OpenSSL looks for a run's CA in a folder. */
uint32_t certificate_subject_hash(const uint8_t *der, size_t size);
