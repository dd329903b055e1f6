#include "credentials/jose.h"

#include <openssl/core_names.h>
#include <openssl/ec.h>
#include <openssl/pem.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/sha256.h"
#include "base/text.h"
#include "credentials/encoding.h"

#define COORDINATE_SIZE 32
#define RSA_BITS_MIN 2048
#define RSA_BITS_MAX 16384

DEFINE_CLEANUP(BIO *, BIO_free)
DEFINE_CLEANUP(BIGNUM *, BN_free)
DEFINE_CLEANUP(ECDSA_SIG *, ECDSA_SIG_free)
DEFINE_CLEANUP(EVP_MD_CTX *, EVP_MD_CTX_free)

typedef struct SigningKey {
    EVP_PKEY *key;
    const char *algorithm;
    json_t *members; /* those that RFC 7638 hashes */
    char *id;
} SigningKey;

static void signing_key_clear(SigningKey *key) {
    EVP_PKEY_free(key->key);
    json_decref(key->members);
    free(key->id);
}

static void put_bytes(json_t *object, const char *name, const uint8_t *bytes, size_t size) {
    AUTO_FREE char *encoded = base64url_encode(bytes, size);
    json_put_string(object, name, encoded);
}

/* `size` 0: as few bytes as it takes. */
static void put_number(const SigningKey *key, const char *name, const char *parameter, int size) {
    CLEANUP(BN_freep) BIGNUM *number = NULL;

    EVP_PKEY_get_bn_param(key->key, parameter, &number);
    size = size ? size : BN_num_bytes(must(number));
    AUTO_FREE uint8_t *bytes = xcalloc((size_t)size, 1);
    BN_bn2binpad(must(number), bytes, size);
    put_bytes(key->members, name, bytes, (size_t)size);
}

static int describe_key(SigningKey *key) {
    int bits = EVP_PKEY_get_bits(key->key);
    uint8_t point[COORDINATE_SIZE];
    size_t size = sizeof(point);
    char curve[32];

    if (EVP_PKEY_is_a(key->key, "RSA") && bits >= RSA_BITS_MIN && bits <= RSA_BITS_MAX) {
        key->algorithm = "RS256";
        key->members = must(json_pack("{ss}", "kty", "RSA"));
        put_number(key, "n", OSSL_PKEY_PARAM_RSA_N, 0);
        put_number(key, "e", OSSL_PKEY_PARAM_RSA_E, 0);
    } else if (EVP_PKEY_is_a(key->key, "EC") &&
               EVP_PKEY_get_group_name(key->key, curve, sizeof(curve), NULL) && streq(curve, "prime256v1")) {
        key->algorithm = "ES256";
        key->members = must(json_pack("{ss, ss}", "kty", "EC", "crv", "P-256"));
        put_number(key, "x", OSSL_PKEY_PARAM_EC_PUB_X, COORDINATE_SIZE);
        put_number(key, "y", OSSL_PKEY_PARAM_EC_PUB_Y, COORDINATE_SIZE);
    } else if (EVP_PKEY_is_a(key->key, "ED25519") && EVP_PKEY_get_raw_public_key(key->key, point, &size)) {
        key->algorithm = "EdDSA";
        key->members = must(json_pack("{ss, ss}", "kty", "OKP", "crv", "Ed25519"));
        put_bytes(key->members, "x", point, size);
    } else
        return fail(EINVAL, "the key must be P-256, Ed25519, or RSA of %d to %d bits", RSA_BITS_MIN,
                    RSA_BITS_MAX);
    return 0;
}

static int no_passphrase(char *buffer, int size, int writing, void *userdata) {
    return -1;
}

static int signing_key_load(SigningKey *key, const char *pem, const char *id) {
    CLEANUP(BIO_freep) BIO *input = must(BIO_new_mem_buf(pem, -1));

    key->key = PEM_read_bio_PrivateKey(input, NULL, no_passphrase, NULL);
    if (!key->key)
        return fail(EINVAL, "the secret is not a PEM private key without a passphrase");
    int r = describe_key(key);
    if (r < 0 || !id)
        return r;

    AUTO_FREE char *text = must(json_dumps(key->members, JSON_COMPACT | JSON_SORT_KEYS));
    uint8_t digest[SHA256_SIZE];
    key->id = *id ? xstrdup(id) : base64url_encode(sha256(text, strlen(text), digest), sizeof(digest));
    return 0;
}

static char *encode_json(const json_t *value) {
    AUTO_FREE char *text = json_format(value);
    return base64url_encode(text, strlen(text));
}

/* OpenSSL gives DER; a JWS has the two numbers side by side. */
static size_t flatten_ecdsa(uint8_t *signature, size_t size) {
    const uint8_t *der = signature;
    CLEANUP(ECDSA_SIG_freep) ECDSA_SIG *pair = must(d2i_ECDSA_SIG(NULL, &der, (long)size));

    BN_bn2binpad(ECDSA_SIG_get0_r(pair), signature, COORDINATE_SIZE);
    BN_bn2binpad(ECDSA_SIG_get0_s(pair), signature + COORDINATE_SIZE, COORDINATE_SIZE);
    return 2 * COORDINATE_SIZE;
}

int jose_sign(const char *key_pem, const char *key_id, const json_t *claims, char **ret) {
    CLEANUP(EVP_MD_CTX_freep) EVP_MD_CTX *context = must(EVP_MD_CTX_new());
    CLEANUP(signing_key_clear) SigningKey key = {0};

    int r = signing_key_load(&key, key_pem, key_id);
    if (r < 0)
        return r;

    AUTO_JSON json_t *header =
        must(json_pack("{ss, ss, ss*}", "alg", key.algorithm, "typ", "JWT", "kid", key.id));
    AUTO_FREE char *first = encode_json(header), *second = encode_json(claims);
    AUTO_FREE char *input = xasprintf("%s.%s", first, second);
    size_t size = RSA_BITS_MAX / 8;
    AUTO_FREE uint8_t *signature = xcalloc(size, 1);

    if (EVP_DigestSignInit(context, NULL, streq(key.algorithm, "EdDSA") ? NULL : EVP_sha256(), NULL,
                           key.key) != 1 ||
        EVP_DigestSign(context, signature, &size, (const uint8_t *)input, strlen(input)) != 1)
        return fail(EINVAL, "cannot sign with the key");
    if (streq(key.algorithm, "ES256"))
        size = flatten_ecdsa(signature, size);

    AUTO_FREE char *third = base64url_encode(signature, size);
    *ret = xasprintf("%s.%s", input, third);
    return 0;
}

int jose_public_key(const char *key_pem, const char *key_id, json_t **ret) {
    CLEANUP(signing_key_clear) SigningKey key = {0};

    int r = signing_key_load(&key, key_pem, key_id);
    if (r < 0)
        return r;
    json_object_update_new(key.members,
                           json_pack("{ss, ss, ss*}", "use", "sig", "alg", key.algorithm, "kid", key.id));
    *ret = TAKE(key.members);
    return 0;
}
