#include "audit/host-key.h"

#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <sys/random.h>
#include <sys/utsname.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"

#define KEY_FILE AUDIT_DIR "/key"

DEFINE_CLEANUP(EVP_PKEY *, EVP_PKEY_free)
DEFINE_CLEANUP(EVP_PKEY_CTX *, EVP_PKEY_CTX_free)
DEFINE_CLEANUP(EVP_MD_CTX *, EVP_MD_CTX_free)

char *host_name(void) {
    struct utsname names = {0};

    uname(&names);
    return text_escape(*names.nodename && !streq(names.nodename, "(none)") ? names.nodename : "localhost");
}

static int publish(const PublicKey *key) {
    AUTO_FREE char *earlier = NULL, *name = host_name(), *hex = hex_encode(key, sizeof(*key));

    int r = file_read(AT_FDCWD, PUBLIC_KEYS_FILE, PUBLIC_KEYS_MAX, &earlier, NULL);
    if (r < 0 && r != -ENOENT)
        return r;
    AUTO_FREE char *text = xasprintf("%s%s %s\n", earlier ?: "", name, hex);
    return file_replace(PUBLIC_KEYS_FILE, 0600, text, strlen(text), true);
}

static int generate(sd_id128_t machine, HostKey *key) {
    size_t size = sizeof(key->public);

    key->machine = machine;
    if (getentropy(key->secret, sizeof(key->secret)) < 0)
        return fail(errno, "cannot get random bytes: %m");
    CLEANUP(EVP_PKEY_freep)
    EVP_PKEY *pair = EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, NULL, key->secret, sizeof(key->secret));
    if (!pair || EVP_PKEY_get_raw_public_key(pair, key->public.bytes, &size) != 1)
        return fail(EIO, "OpenSSL cannot make an Ed25519 key");
    int r = mkdir_parents(AT_FDCWD, AUDIT_DIR, 0700);
    if (r < 0)
        return r;
    /* First, so that nothing is ever signed with a key that the host does not know as its own. */
    r = publish(&key->public);
    if (r < 0)
        return r;
    return file_replace(KEY_FILE, 0600, key, sizeof(*key), true);
}

int host_key_load(HostKey *ret) {
    sd_id128_t machine;

    int r = sd_id128_get_machine(&machine);
    if (r < 0)
        return fail(r, "cannot read the machine ID: %m");
    AUTO_CLOSE int fd = open(KEY_FILE, O_RDONLY | O_CLOEXEC);
    if (fd < 0 && errno != ENOENT)
        return fail(errno, "cannot open " KEY_FILE ": %m");
    if (fd >= 0 && read(fd, ret, sizeof(*ret)) != sizeof(*ret))
        return fail(EBADMSG, KEY_FILE " is damaged; remove it, and a new key is made");
    if (fd >= 0 && sd_id128_equal(ret->machine, machine))
        return 0;
    r = generate(machine, ret);
    return r < 0 ? fail_context(r, "cannot make the key that signs the audit") : 0;
}

void host_key_wipe(HostKey *key) {
    explicit_bzero(key, sizeof(*key));
}

int host_key_sign(HostKey *key, const Digest *digest, Signature *ret) {
    CLEANUP(EVP_PKEY_CTX_freep) EVP_PKEY_CTX *import = EVP_PKEY_CTX_new_from_name(NULL, "ED25519", NULL);
    CLEANUP(EVP_MD_CTX_freep) EVP_MD_CTX *context = must(EVP_MD_CTX_new());
    CLEANUP(EVP_PKEY_freep) EVP_PKEY *pair = NULL;
    size_t size = sizeof(*ret);
    /* With both halves, since deriving the public one would take as long as the signature. */
    OSSL_PARAM halves[] = {
        OSSL_PARAM_octet_string(OSSL_PKEY_PARAM_PRIV_KEY, key->secret, sizeof(key->secret)),
        OSSL_PARAM_octet_string(OSSL_PKEY_PARAM_PUB_KEY, key->public.bytes, sizeof(key->public)),
        OSSL_PARAM_END,
    };

    if (!import || EVP_PKEY_fromdata_init(import) != 1)
        return fail(EIO, "OpenSSL has no Ed25519, with which the audit is signed");
    if (EVP_PKEY_fromdata(import, &pair, EVP_PKEY_KEYPAIR, halves) != 1)
        return fail(EIO, "OpenSSL does not take the key in " KEY_FILE);
    if (EVP_DigestSignInit(context, NULL, NULL, NULL, pair) != 1 ||
        EVP_DigestSign(context, ret->bytes, &size, digest->bytes, sizeof(*digest)) != 1)
        return fail(EIO, "OpenSSL cannot sign the audit");
    return 0;
}

bool signature_is_valid(const PublicKey *key, const Digest *digest, const Signature *signature) {
    CLEANUP(EVP_MD_CTX_freep) EVP_MD_CTX *context = must(EVP_MD_CTX_new());
    CLEANUP(EVP_PKEY_freep)
    EVP_PKEY *public = EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, NULL, key->bytes, sizeof(*key));

    return public && EVP_DigestVerifyInit(context, NULL, NULL, NULL, public) == 1 &&
           EVP_DigestVerify(context, signature->bytes, sizeof(*signature), digest->bytes, sizeof(*digest)) ==
               1;
}

Digest digest_with_signature(const Digest *digest, const Signature *signature) {
    const struct {
        Digest digest;
        Signature signature;
    } both = {*digest, *signature};
    Digest result;

    sha256(&both, sizeof(both), result.bytes);
    return result;
}
