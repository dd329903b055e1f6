/* A client certificate reaches the proxy through this helper, so that a bad one stops the run before its
 * command starts, however late the proxy does. */

#include "certificate.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "base/sha256.h"
#include "base/text.h"
#include "run/secret.h"
#include "trust/client-certificate.h"

static Formatted format_bound(const ASN1_TIME *bound) {
    struct tm parts = {0};

    ASN1_TIME_to_tm(bound, &parts);
    return format_expiry((uint64_t)timegm(&parts) * USEC_PER_SEC);
}

static int check_validity(const X509 *leaf) {
    const ASN1_TIME *from = X509_get0_notBefore(leaf), *until = X509_get0_notAfter(leaf);

    if (X509_cmp_current_time(until) <= 0)
        return fail(EKEYEXPIRED, "its client certificate expired at %s", format_bound(until).text);
    if (X509_cmp_current_time(from) >= 0)
        return fail(EKEYREJECTED, "its client certificate is not valid before %s; check this host's clock",
                    format_bound(from).text);
    return 0;
}

/* Under the lock. */
static int record(Audit *audit, const Credential *credential, const X509 *leaf, bool rotated) {
    Formatted expiry = format_bound(X509_get0_notAfter(leaf));
    uint8_t digest[SHA256_SIZE];

    if (!X509_digest(leaf, EVP_sha256(), digest, NULL))
        return fail_openssl("cannot hash the client certificate");
    AUTO_FREE char *fingerprint = hex_encode(digest, sizeof(digest));
    return audit_emit(audit, AUDIT_TOKEN_ISSUE,
                      AUDIT_FIELDS({"CREDENTIAL", credential->name},
                                   {"TYPE", credential_type_name(CREDENTIAL_CLIENT_CERTIFICATE)},
                                   {"RESULT", rotated ? "rotated" : "issued"}, {"EXPIRES", expiry.text},
                                   {"FINGERPRINT", fingerprint}),
                      "Loaded the client certificate of credential '%s', valid until %s", credential->name,
                      expiry.text);
}

static int read_pem(const char *secret, char **ret) {
    int r = secret_read(secret, ret);

    if (r == -EINVAL)
        return fail_context(r, "PEM is needed, to which `openssl pkcs12 -in FILE -noenc` converts PKCS #12");
    return r;
}

int certificate_load(SharedState *shared, const Credential *credential, bool rotated, TokenUpdate *ret) {
    CLEANUP(client_certificate_freep) ClientCertificate *client = NULL;
    AUTO_FREE char *certificates = NULL, *key = NULL;

    int r = read_pem(credential->client_certificate, &certificates);
    if (r < 0)
        return r;
    r = credential->client_key ? read_pem(credential->client_key, &key) : 0;
    if (r < 0)
        return r;
    r = client_certificate_parse(certificates, key ?: certificates, &client);
    if (r < 0)
        return r;
    r = check_validity(client->leaf);
    if (r < 0)
        return r;

    pthread_mutex_lock(&shared->lock);
    r = record(shared->helper.audit, credential, client->leaf, rotated);
    if (r >= 0 && !credential->expose)
        *ret = (TokenUpdate){
            .credential = xstrdup(credential->name),
            .certificate = client_certificate_format(client),
            .private_key = xstrdup(key ?: certificates),
        };
    pthread_mutex_unlock(&shared->lock);
    return r;
}
