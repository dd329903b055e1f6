#include "keys.h"

#include "base/alloc.h"
#include "base/text.h"
#include "run/secret.h"

static void compute_digest(Keys *keys) {
    const Credential *credential = &keys->credential;
    const char *const secrets[] = {credential->secret, credential->subject_token, credential->refresh_token,
                                   credential->client_certificate, credential->client_key};
    AUTO_FREE char *all = xasprintf("%s\n%s\n%s", credential->key_id ?: "", credential->access_key_id ?: "",
                                    credential->algorithm ?: "");

    for (size_t i = 0; i < ELEMENTS(secrets); i++) {
        AUTO_FREE char *text = NULL;

        /* One that cannot be read is reported by whatever needs it. */
        if (secrets[i] && secret_read(secrets[i], &text) >= 0)
            string_replace(&all, xasprintf("%s\n%zu %s", all, i, text));
    }
    sha256(all, strlen(all), keys->digest);
}

Keys *keys_new(const Credential *credential, Rotation *rotation) {
    Keys *keys = xcalloc(1, sizeof(*keys));

    keys->credential = *credential;
    if (rotation) {
        keys->rotation = *rotation;
        *rotation = (Rotation){.reply_fd = take_fd(&keys->rotation.reply_fd)};
        keys->credential.key_id = keys->rotation.key_id;
        keys->credential.access_key_id = keys->rotation.access_key_id;
        keys->credential.algorithm = keys->rotation.algorithm;
    }
    secrets_override(&keys->rotation.secrets);
    compute_digest(keys);
    return keys;
}

void keys_free(Keys *keys) {
    if (keys)
        rotation_clear(&keys->rotation);
    free(keys);
}
