#include "trust/trust.h"

#include <openssl/sha.h>
#include <openssl/x509.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/resolve.h"
#include "base/text.h"
#include "trust/certificate.h"
#include "trust/nss.h"
#include "trust/pem.h"

#define BUNDLE_SIZE_MAX (4 * MIB)
#define BUNDLE "/etc/ssl/certs/ca-certificates.crt"
#define KEY_STORE "/etc/ssl/certs/java/cacerts"

/* Debian's, Red Hat's, SUSE's and Alpine's. */
static const char *const bundles[] = {
    BUNDLE,
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/pki/tls/cert.pem",
    "/etc/ssl/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
};
static const char *const key_stores[] = {"/etc/pki/java/cacerts", "/etc/pki/ca-trust/extracted/java/cacerts"};

/* For programs that bring roots of their own. */
static const char *const variables[] = {
    "SSL_CERT_FILE",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HTTPLIB2_CA_CERTS",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
};

/* Checks the outline only: parsing every key of a bundle would delay the start by 50 ms. The proxy parses the
 * whole. */
static bool is_certificate(const PemBlock *block) {
    const uint8_t *at = block->der, *end = at + block->size;
    static const int tags[] = {V_ASN1_SEQUENCE, V_ASN1_SEQUENCE, V_ASN1_SEQUENCE, V_ASN1_BIT_STRING};
    long length;
    int tag, class;

    for (size_t i = 0; i < ELEMENTS(tags); i++) {
        if (ASN1_get_object(&at, &length, &tag, &class, end - at) & 0x80 || tag != tags[i])
            return false;
        at += i > 0 ? length : 0;
    }
    return at == end;
}

static int read_certificates(const char *path, bool fixed, Strv *found) {
    CLEANUP(pem_block_clear) PemBlock block = {0};
    AUTO_FREE char *text = NULL;
    CLEANUP(resolved_path_clear) ResolvedPath file = RESOLVED_PATH_INIT;
    size_t before = found->count;

    int r = fixed ? path_resolve_fixed(path, &file) : path_resolve(path, &file);
    if (r < 0)
        return r;
    if (!S_ISREG(file.st.st_mode))
        return fail(EINVAL, "%s is not a regular file", path);
    r = resolved_path_read(&file, BUNDLE_SIZE_MAX, &text, NULL);
    if (r < 0)
        return r;
    for (const char *at = text; (r = pem_next(&at, &block)) > 0;) {
        if (!streq(block.label, PEM_CERTIFICATE))
            return fail(EINVAL, "%s holds a %s; it must hold certificates only", path, block.label);
        if (!is_certificate(&block))
            return fail(EBADMSG, "certificate %zu in %s is damaged", found->count - before + 1, path);
        strv_take(found, pem_encode(block.label, block.der, block.size));
    }
    if (r < 0)
        return fail_context(r, "%s", path);
    if (found->count == before)
        return fail(EINVAL, "%s holds no PEM certificate; `openssl x509 -inform der` converts from DER",
                    path);
    return 0;
}

int trust_read_files(const Strv *paths, bool fixed, char **ret_pem) {
    CLEANUP(strv_clear) Strv found = {0};

    STRV_FOREACH (path, paths) {
        int r = read_certificates(path, fixed, &found);
        if (r < 0)
            return fail_context(r, "TrustCA=");
    }
    *ret_pem = strv_join(&found, "");
    return 0;
}

const char *trust_host_bundle(void) {
    for (size_t i = 0; i < ELEMENTS(bundles); i++)
        if (access(bundles[i], R_OK) == 0)
            return bundles[i];
    return NULL;
}

static void put_number(FILE *file, uint64_t number, unsigned size) {
    while (size-- > 0)
        fputc((uint8_t)(number >> 8 * size), file);
}

static void put_text(FILE *file, const char *text) {
    put_number(file, strlen(text), 2);
    fputs(text, file);
}

DEFINE_CLEANUP(EVP_MD_CTX *, EVP_MD_CTX_free)

/* Java's JKS format, which every version reads, under the customary password. */
static char *make_key_store(const char *pem) {
    static const char salt[] = "\0c\0h\0a\0n\0g\0e\0i\0tMighty Aphrodite";
    CLEANUP(pem_block_clear) PemBlock block = {0};
    AUTO_FREE char *bytes = NULL;
    uint8_t digest[SHA_DIGEST_LENGTH];
    uint32_t count = 0;
    size_t size;

    FILE *file = must(open_memstream(&bytes, &size));
    put_number(file, 0xfeedfeed00000002, 8);
    put_number(file, 0, 4);
    while (pem_next(&pem, &block) > 0) {
        put_number(file, 2, 4); /* a trusted certificate: alias, date, type, content */
        put_text(file, format_number(count++).text);
        put_number(file, 0, 8);
        put_text(file, "X.509");
        put_number(file, block.size, 4);
        fwrite(block.der, 1, block.size, file);
    }
    fflush(file);
    memcpy(bytes + 8, &(uint32_t){htobe32(count)}, 4);

    CLEANUP(EVP_MD_CTX_freep) EVP_MD_CTX *context = must(EVP_MD_CTX_new());
    /* Only a lack of memory makes these fail. */
    if (!EVP_DigestInit(context, EVP_sha1()) || !EVP_DigestUpdate(context, salt, sizeof(salt) - 1) ||
        !EVP_DigestUpdate(context, bytes, size) || !EVP_DigestFinal(context, digest, NULL))
        abort();
    fwrite(digest, 1, sizeof(digest), file);
    fclose(file);
    return hex_encode(bytes, size);
}

/* Only through a tunnel does a program see a server's own certificate. */
bool trust_needs_public_roots(const Policy *policy) {
    for (size_t i = 0; i < policy->network.allow.count; i++)
        if (scheme_is_tunnel(policy->network.allow.items[i].scheme))
            return true;
    return policy->network.host_ports.count > 0;
}

static int add_host_roots(Strv *roots) {
    CLEANUP(pem_block_clear) PemBlock block = {0};
    const char *path = trust_host_bundle();
    AUTO_FREE char *text = NULL;

    if (!path)
        return 0;
    int r = file_read(AT_FDCWD, path, BUNDLE_SIZE_MAX, &text, NULL);
    for (const char *at = text; r >= 0 && (r = pem_next(&at, &block)) > 0;)
        if (streq(block.label, PEM_CERTIFICATE))
            strv_take(roots, pem_encode(block.label, block.der, block.size));
    return r < 0 ? fail_context(r, "the host's CA certificates") : 0;
}

static void put_file(json_t *files, const char *path, const char *kind, const char *content) {
    json_object_set_new(files, path, must(json_pack("{ss}", kind, content)));
}

static void put_stores(json_t *files, const char *pem) {
    AUTO_FREE char *key_store = make_key_store(pem);

    put_file(files, BUNDLE, "text", pem);
    for (size_t i = 1; i < ELEMENTS(bundles); i++)
        put_file(files, bundles[i], "link", BUNDLE);
    put_file(files, KEY_STORE, "hex", key_store);
    for (size_t i = 0; i < ELEMENTS(key_stores); i++)
        put_file(files, key_stores[i], "link", KEY_STORE);
}

static void put_hashed(json_t *files, const char *pem) {
    uint32_t hash;

    if (certificate_subject_hash(pem, &hash) >= 0) {
        AUTO_FREE char *path = xasprintf("/etc/ssl/certs/%08x.0", hash);
        put_file(files, path, "text", pem);
    }
}

static void put_nss_database(json_t *files, const char *pem) {
    CLEANUP(pem_block_clear) PemBlock block = {0};
    AUTO_FREE char *database = pem_next(&pem, &block) > 0 ? nss_make_database(block.der, block.size) : NULL;
    AUTO_FREE char *keys = nss_make_key_database();

    if (database)
        put_file(files, NSS_DATABASE, "hex", database);
    put_file(files, NSS_KEY_DATABASE, "hex", keys);
}

int trust_public_roots(const Policy *policy, const char *trust_ca_pem, char **ret_pem) {
    CLEANUP(strv_clear) Strv roots = {0};

    if (trust_needs_public_roots(policy)) {
        strv_add(&roots, trust_ca_pem);
        int r = add_host_roots(&roots);
        if (r < 0)
            return r;
    }
    *ret_pem = strv_join(&roots, "");
    return 0;
}

json_t *trust_files(const char *ca_certificate_pem, const char *public_roots_pem) {
    AUTO_FREE char *pem = xasprintf("%s%s", ca_certificate_pem, public_roots_pem);
    json_t *files = must(json_object());

    put_hashed(files, ca_certificate_pem);
    put_stores(files, pem);
    put_nss_database(files, ca_certificate_pem);
    return files;
}

void trust_add_variables(Strv *environment) {
    for (size_t i = 0; i < ELEMENTS(variables); i++)
        strv_take(environment, xasprintf("%s=" BUNDLE, variables[i]));
}
