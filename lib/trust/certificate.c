/* A CA is made at every start, and OpenSSL's providers, encoders and random generator take several
 * milliseconds to set up. So the DER, whose shape never varies, is written here, randomness comes from the
 * kernel, and the arithmetic from the older functions that need no provider. */
#define OPENSSL_SUPPRESS_DEPRECATED

#include "trust/certificate.h"

#include <ctype.h>
#include <openssl/asn1.h>
#include <openssl/ec.h>
#include <openssl/sha.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/sha256.h"
#include "rules/address.h"
#include "trust/pem.h"
#include "trust/trust.h"

#define DAY ((time_t)24 * 3600)
#define CA_LIFETIME (3650 * DAY)
#define LEAF_LIFETIME (396 * DAY) /* some clients refuse more */
#define POINT_SIZE 65

enum {
    INTEGER = 0x02,
    BIT_STRING = 0x03,
    OCTET_STRING = 0x04,
    UTF8_STRING = 0x0c,
    UTC_TIME = 0x17,
    GENERALIZED_TIME = 0x18,
    SEQUENCE = 0x30,
    SET = 0x31,
};

#define VERSION_3 "\xa0\x03\x02\x01\x02"
#define ECDSA_WITH_SHA256 "\x30\x0a\x06\x08\x2a\x86\x48\xce\x3d\x04\x03\x02"
#define P256_KEY "\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07"
#define COMMON_NAME "\x06\x03\x55\x04\x03"
#define SUBJECT_KEY_ID "\x06\x03\x55\x1d\x0e"
#define AUTHORITY_KEY_ID "\x06\x03\x55\x1d\x23"
#define ALTERNATIVE_NAME "\x06\x03\x55\x1d\x11"
/* Whole extensions. The CA signs certificates and CRLs, with no CA below it; a leaf is a TLS server. */
#define CA_EXTENSIONS                                                                                        \
    "\x30\x12\x06\x03\x55\x1d\x13\x01\x01\xff\x04\x08\x30\x06\x01\x01\xff\x02\x01\x00"                       \
    "\x30\x0e\x06\x03\x55\x1d\x0f\x01\x01\xff\x04\x04\x03\x02\x01\x06"
#define LEAF_EXTENSIONS                                                                                      \
    "\x30\x0c\x06\x03\x55\x1d\x13\x01\x01\xff\x04\x02\x30\x00"                                               \
    "\x30\x0e\x06\x03\x55\x1d\x0f\x01\x01\xff\x04\x04\x03\x02\x07\x80"                                       \
    "\x30\x13\x06\x03\x55\x1d\x25\x04\x0c\x30\x0a\x06\x08\x2b\x06\x01\x05\x05\x07\x03\x01"

struct Issuer {
    EC_KEY *key;
    Der subject;
    EVP_PKEY *leaf_key;
};

DEFINE_CLEANUP(BIGNUM *, BN_clear_free)
DEFINE_CLEANUP(BN_CTX *, BN_CTX_free)
DEFINE_CLEANUP(EC_KEY *, EC_KEY_free)
DEFINE_CLEANUP(ECDSA_SIG *, ECDSA_SIG_free)
DEFINE_CLEANUP(EC_POINT *, EC_POINT_clear_free)

static void append(Der *der, const void *bytes, size_t size) {
    /* Host names, the longest input, have 253 bytes. */
    if (size > sizeof(der->bytes) - der->size)
        abort();
    memcpy(der->bytes + der->size, bytes, size);
    der->size += size;
}

static Der raw(const void *bytes, size_t size) {
    Der der = {0};
    append(&der, bytes, size);
    return der;
}

static Der wrap(uint8_t tag, const Der *parts, size_t count) {
    size_t size = 0;

    for (size_t i = 0; i < count; i++)
        size += parts[i].size;

    Der der = size < 0x80    ? raw((uint8_t[]){tag, (uint8_t)size}, 2)
              : size < 0x100 ? raw((uint8_t[]){tag, 0x81, (uint8_t)size}, 3)
                             : raw((uint8_t[]){tag, 0x82, (uint8_t)(size >> 8), (uint8_t)size}, 4);
    for (size_t i = 0; i < count; i++)
        append(&der, parts[i].bytes, parts[i].size);
    return der;
}

#define LITERAL(text) raw(text, sizeof(text) - 1)
#define WRAP(tag, ...) wrap(tag, (Der[]){__VA_ARGS__}, ELEMENTS(((Der[]){__VA_ARGS__})))

/* In lower case, which makes it the canonical form that OpenSSL hashes. */
static Der encode_name(const char *text) {
    Der name = raw(text, strnlen(text, 64));

    for (size_t i = 0; i < name.size; i++)
        name.bytes[i] = (uint8_t)tolower(name.bytes[i]);
    return WRAP(SEQUENCE, WRAP(SET, WRAP(SEQUENCE, LITERAL(COMMON_NAME), WRAP(UTF8_STRING, name))));
}

static Der encode_time(time_t when) {
    char text[32];
    struct tm parts;

    strftime(text, sizeof(text), "%Y%m%d%H%M%SZ", gmtime_r(&when, &parts));
    return parts.tm_year < 150 ? WRAP(UTC_TIME, raw(text + 2, 13)) : WRAP(GENERALIZED_TIME, raw(text, 15));
}

static Der encode_point(const EC_KEY *key) {
    Der point = {0};

    point.size = EC_POINT_point2oct(EC_KEY_get0_group(key), EC_KEY_get0_public_key(key),
                                    POINT_CONVERSION_UNCOMPRESSED, point.bytes, POINT_SIZE, NULL);
    return point;
}

static Der digest_of(Der data) {
    Der digest = {.size = SHA256_SIZE};

    sha256(data.bytes, data.size, digest.bytes);
    return digest;
}

static Der key_id(const EC_KEY *key) {
    return raw(digest_of(encode_point(key)).bytes, 20);
}

/* 64 bits more than the order has, so that reducing them leaves no bias (FIPS 186-5, A.2.1). */
static EC_KEY *generate_key(void) {
    CLEANUP(EC_KEY_freep) EC_KEY *key = must(EC_KEY_new_by_curve_name(NID_X9_62_prime256v1));
    const EC_GROUP *group = EC_KEY_get0_group(key);
    CLEANUP(EC_POINT_clear_freep) EC_POINT *point = must(EC_POINT_new(group));
    CLEANUP(BN_CTX_freep) BN_CTX *context = must(BN_CTX_new());
    uint8_t seed[40];

    if (getentropy(seed, sizeof(seed)) < 0)
        return NULL;
    CLEANUP(BN_clear_freep) BIGNUM *secret = must(BN_bin2bn(seed, sizeof(seed), NULL));
    explicit_bzero(seed, sizeof(seed));
    BN_set_flags(secret, BN_FLG_CONSTTIME);
    if (!BN_nnmod(secret, secret, EC_GROUP_get0_order(group), context) || BN_is_zero(secret) ||
        !EC_POINT_mul(group, point, secret, NULL, NULL, context) || !EC_KEY_set_private_key(key, secret) ||
        !EC_KEY_set_public_key(key, point))
        return NULL;
    return TAKE(key);
}

/* ECDSA's nonce is a key pair that is used once. Only for the CA's own certificate, before any agent runs. */
static ECDSA_SIG *sign_without_provider(EC_KEY *key, const Der *digest) {
    CLEANUP(EC_KEY_freep) EC_KEY *nonce = generate_key();
    CLEANUP(BN_CTX_freep) BN_CTX *context = must(BN_CTX_new());
    const BIGNUM *order = EC_GROUP_get0_order(EC_KEY_get0_group(key));

    if (!nonce)
        return NULL;
    CLEANUP(BN_clear_freep) BIGNUM *r = must(BN_bin2bn(encode_point(nonce).bytes + 1, 32, NULL));
    CLEANUP(BN_clear_freep)
    BIGNUM *inverse = BN_mod_inverse(NULL, EC_KEY_get0_private_key(nonce), order, context);
    if (!inverse || !BN_nnmod(r, r, order, context))
        return NULL;
    return ECDSA_do_sign_ex(digest->bytes, (int)digest->size, inverse, r, key);
}

static int sign(const Issuer *issuer, const Der *subject, const EC_KEY *key, const Der *extensions,
                Der *ret) {
    bool own = key == issuer->key;
    Der serial = {.size = 16}, encoded = {0};
    time_t now = time(NULL);

    if (getentropy(serial.bytes, serial.size) < 0)
        return fail(errno, "cannot get random bytes: %m");
    serial.bytes[0] = (serial.bytes[0] & 0x3f) | 0x40;

    Der own_id = WRAP(SEQUENCE, LITERAL(SUBJECT_KEY_ID), WRAP(OCTET_STRING, WRAP(OCTET_STRING, key_id(key))));
    Der issuer_id = WRAP(SEQUENCE, LITERAL(AUTHORITY_KEY_ID),
                         WRAP(OCTET_STRING, WRAP(SEQUENCE, WRAP(0x80, key_id(issuer->key)))));
    Der validity =
        WRAP(SEQUENCE, encode_time(now - DAY), encode_time(now + (own ? CA_LIFETIME : LEAF_LIFETIME)));
    Der public = WRAP(SEQUENCE, LITERAL(P256_KEY), WRAP(BIT_STRING, LITERAL("\0"), encode_point(key)));
    Der body =
        WRAP(SEQUENCE, LITERAL(VERSION_3), WRAP(INTEGER, serial), LITERAL(ECDSA_WITH_SHA256), issuer->subject,
             validity, *subject, public, WRAP(0xa3, WRAP(SEQUENCE, *extensions, own_id, issuer_id)));

    Der digest = digest_of(body);
    CLEANUP(ECDSA_SIG_freep)
    ECDSA_SIG *signature = own ? sign_without_provider(issuer->key, &digest)
                               : ECDSA_do_sign(digest.bytes, (int)digest.size, issuer->key);
    if (!signature)
        return fail(EIO, "cannot sign a certificate");
    encoded.size = (size_t)i2d_ECDSA_SIG(signature, &(uint8_t *){encoded.bytes});
    *ret = WRAP(SEQUENCE, body, LITERAL(ECDSA_WITH_SHA256), WRAP(BIT_STRING, LITERAL("\0"), encoded));
    return 0;
}

int trust_make_ca(const char *run, char **ret_key_pem, char **ret_certificate_pem) {
    /* Reading openssl.cnf would take twice as long as all the rest. */
    OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, NULL);

    CLEANUP(EC_KEY_freep) EC_KEY *key = generate_key();
    AUTO_FREE char *name = xasprintf("unitbox run %s", run);
    Issuer issuer = {.key = key, .subject = encode_name(name)};
    Der extensions = LITERAL(CA_EXTENSIONS), certificate;
    uint8_t *secret = NULL;

    if (!key)
        return fail(EIO, "cannot make a key for the run's CA");
    int r = sign(&issuer, &issuer.subject, key, &extensions, &certificate);
    if (r < 0)
        return r;
    int size = i2d_ECPrivateKey(key, &secret);
    if (size <= 0)
        return fail(EIO, "cannot encode the key of the run's CA");
    *ret_key_pem = pem_encode("EC PRIVATE KEY", secret, (size_t)size);
    *ret_certificate_pem = pem_encode(PEM_CERTIFICATE, certificate.bytes, certificate.size);
    OPENSSL_clear_free(secret, (size_t)size);
    return 0;
}

/* The content of the issuer's name, which for a CA of ours is the subject's too. Empty if malformed. */
static Der find_name(const uint8_t *at, size_t size) {
    static const bool enter[] = {true, true, false, false, false, true};
    const uint8_t *end = at + size;
    long length = 0;
    int tag, class;

    for (size_t i = 0; i < ELEMENTS(enter); i++) {
        if (ASN1_get_object(&at, &length, &tag, &class, end - at) & 0x80)
            return (Der){0};
        at += enter[i] ? 0 : length;
    }
    return length < 128 ? raw(at, (size_t)length) : (Der){0};
}

uint32_t certificate_subject_hash(const uint8_t *der, size_t size) {
    Der name = find_name(der, size);
    uint32_t digest[SHA_DIGEST_LENGTH / 4];
    SHA_CTX context;

    SHA1_Init(&context);
    SHA1_Update(&context, name.bytes, name.size);
    SHA1_Final((uint8_t *)digest, &context);
    return le32toh(digest[0]);
}

int issuer_new(const char *key_pem, const char *certificate_pem, Issuer **ret) {
    CLEANUP(pem_block_clear) PemBlock key = {0}, certificate = {0};
    CLEANUP(issuer_freep) Issuer *issuer = xcalloc(1, sizeof(*issuer));

    if (!key_pem || !certificate_pem || pem_next(&key_pem, &key) <= 0 ||
        pem_next(&certificate_pem, &certificate) <= 0 ||
        !d2i_ECPrivateKey(&issuer->key, &(const uint8_t *){key.der}, (long)key.size))
        return fail(EBADMSG, "the run's CA is missing or malformed");
    issuer->subject = WRAP(SEQUENCE, find_name(certificate.der, certificate.size));

    CLEANUP(EC_KEY_freep) EC_KEY *leaf = generate_key();
    issuer->leaf_key = must(EVP_PKEY_new());
    if (!leaf || !EVP_PKEY_set1_EC_KEY(issuer->leaf_key, leaf))
        return fail(EIO, "cannot make a key for the proxy");
    *ret = TAKE(issuer);
    return 0;
}

void issuer_free(Issuer *issuer) {
    if (!issuer)
        return;
    EC_KEY_free(issuer->key);
    EVP_PKEY_free(issuer->leaf_key);
    free(issuer);
}

EVP_PKEY *issuer_leaf_key(const Issuer *issuer) {
    return issuer->leaf_key;
}

int issuer_sign(const Issuer *issuer, const char *host, Der *ret) {
    Address address;
    Der name = address_parse(host, &address) ? WRAP(0x87, raw(address.bytes, 4))
                                             : WRAP(0x82, raw(host, strlen(host)));
    Der subject = encode_name(strlen(host) <= 64 ? host : "unitbox proxy");
    Der extensions = WRAP(SEQUENCE, LITERAL(ALTERNATIVE_NAME), WRAP(OCTET_STRING, WRAP(SEQUENCE, name)));

    append(&extensions, LEAF_EXTENSIONS, sizeof(LEAF_EXTENSIONS) - 1);
    return sign(issuer, &subject, EVP_PKEY_get0_EC_KEY(issuer->leaf_key), &extensions, ret);
}
