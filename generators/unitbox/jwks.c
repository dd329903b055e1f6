#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "credentials/encoding.h"
#include "credentials/jose.h"
#include "launch/secrets.h"
#include "policy/load.h"
#include "report.h"
#include "verb.h"

static int read_key(SecretFile *file, char **ret) {
    int r = secret_decrypt(file);
    return r < 0 ? r : fd_read_all(file->fd, SECRET_SIZE_MAX, ret, NULL);
}

static int add_key(const Credential *credential, json_t *keys) {
    CLEANUP(secret_list_clear) SecretList files = {0};
    AUTO_JSON json_t *key = NULL;
    AUTO_WIPE char *pem = NULL;

    int r = secret_locate(credential->secret, &(Caller){0}, READER_TOKEN, &files);
    if (r >= 0)
        r = read_key(files.items, &pem);
    if (r >= 0) {
        JoseSigner signer = credential_signer(credential, pem);
        r = jose_public_key(&signer, &key);
    }
    if (r < 0)
        return fail_context(r, "%s: Secret=", credential_key_origin(credential, "Secret"));

    for (size_t i = 0; i < json_array_size(keys); i++)
        if (json_equal(json_array_get(keys, i), key))
            return 0;
    json_array_append(keys, key);
    return 0;
}

static int run(Call *call) {
    CLEANUP(policy_freep) Policy *policy = NULL;
    AUTO_JSON json_t *set = must(json_pack("{s[]}", "keys"));
    json_t *keys = json_object_get(set, "keys");
    PolicySource source = {0};

    int r = call_parse(call, (const Option[]){
                                 {"tenant", 0, "NAME", "What ${TENANT} stands for", .text = &source.tenant},
                                 OPTION_JSON(&(bool){0}),
                                 {NULL},
                             });
    if (r < 0)
        return r;

    const char *only = call->arguments.items[1];
    source.policy = call->arguments.items[0];
    r = policy_load(&source, &policy);
    for (size_t i = 0; r >= 0 && i < policy->credentials.count; i++) {
        const Credential *credential = &policy->credentials.items[i];
        /* A client's key is for its issuer, and stays out of the set that an API trusts. */
        bool wanted = only ? streq(only, credential->name) && credential_signs(credential)
                           : credential->type == CREDENTIAL_JWT;
        if (wanted)
            r = add_key(credential, keys);
    }
    if (r < 0)
        return r;
    if (json_array_size(keys) == 0 && only)
        return fail(ENOENT, "the policy %s has no [Credential %s] that signs JWTs", policy->name, only);
    if (json_array_size(keys) == 0)
        return fail(
            ENOENT,
            "the policy %s has no credential of Type=jwt; for an OAuth2 client's key, name its credential",
            policy->name);

    report_json(set);
    return EXIT_SUCCESS;
}

const Verb verb_jwks = {"jwks",
                        "POLICY [CREDENTIAL]",
                        "Print the public keys that verify a policy's JWTs",
                        1,
                        2,
                        .for_root = true,
                        .run = run};
