#include "audit/host-key.h"

#include <sodium.h>
#include <sys/utsname.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"

#define KEY_FILE AUDIT_DIR "/key"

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
    key->machine = machine;
    if (sodium_init() < 0 || crypto_sign_keypair(key->public.bytes, key->secret) < 0)
        return fail(EIO, "libsodium cannot make an Ed25519 key");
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

int host_key_sign(const HostKey *key, const Digest *digest, Signature *ret) {
    if (sodium_init() < 0 ||
        crypto_sign_detached(ret->bytes, NULL, digest->bytes, sizeof(*digest), key->secret) < 0)
        return fail(EIO, "libsodium cannot sign the audit");
    return 0;
}

bool signature_is_valid(const PublicKey *key, const Digest *digest, const Signature *signature) {
    return sodium_init() >= 0 &&
           crypto_sign_verify_detached(signature->bytes, digest->bytes, sizeof(*digest), key->bytes) == 0;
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
