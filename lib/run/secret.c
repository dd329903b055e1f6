#include "run/secret.h"

#include <libgen.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/sha256.h"
#include "base/text.h"
#include "run/paths.h"

/* Its name in $CREDENTIALS_DIRECTORY. systemd decrypts a secret only under the name that it was made with. */
static char *secret_id(const char *secret) {
    if (secret[0] != '/')
        return xstrdup(secret);
    AUTO_FREE char *hex = sha256_hex(secret, strlen(secret));
    return xasprintf("path+%.32s", hex);
}

static bool anyone_can_read(const char *path, mode_t mode) {
    AUTO_FREE char *real = realpath(path, NULL);
    struct stat st;

    if (!(mode & S_IROTH))
        return false;
    for (char *folder = real; folder && !streq(folder, "/");)
        if (stat(folder = dirname(folder), &st) == 0 && !(st.st_mode & S_IXOTH))
            return false;
    return true;
}

static int locate(const char *secret, SecretFile *file) {
    struct stat st;

    for (const char *const *store = credential_stores; secret[0] != '/' && !file->path; store++) {
        if (!*store)
            return fail(ENOENT, "the secret '%s' is in neither /etc/credstore.encrypted nor /etc/credstore",
                        secret);

        AUTO_FREE char *path = xasprintf("%s/%s", *store, secret);
        file->encrypted = text_ends_with(*store, ".encrypted");
        if (lstat(path, &st) == 0 || errno != ENOENT)
            file->path = TAKE(path);
    }
    if (!file->path)
        file->path = xstrdup(secret);

    if (stat(file->path, &st) < 0)
        return fail(errno, "cannot find the secret %s: %m", file->path);
    if (!S_ISREG(st.st_mode))
        return fail(EINVAL, "the secret %s is not a regular file", file->path);
    if (!file->encrypted && anyone_can_read(file->path, st.st_mode))
        return fail(EPERM, "every user of this host can read the secret %s; chmod o-r it", file->path);
    return 0;
}

int secret_locate(const char *secret, bool for_proxy, SecretList *list) {
    AUTO_FREE char *id = secret_id(secret);

    for (size_t i = 0; i < list->count; i++)
        if (streq(list->items[i].id, id) && list->items[i].for_proxy == for_proxy)
            return 0;

    SecretFile *file = ARRAY_APPEND(list->items, list->count);
    *file = (SecretFile){.id = TAKE(id), .for_proxy = for_proxy};
    return locate(secret, file);
}

static int locate_key(const Credential *credential, const char *key, const char *secret, SecretList *list) {
    int r = secret ? secret_locate(secret, false, list) : 0;
    return r < 0 ? fail_context(r, "%s: %s=", credential_key_origin(credential, key), key) : 0;
}

int secrets_locate(const Policy *policy, SecretList *ret) {
    const char *login = policy->network.proxy.secret;
    int r;

    for (size_t i = 0; i < policy->credentials.count; i++) {
        const Credential *credential = &policy->credentials.items[i];

        if ((r = locate_key(credential, "Secret", credential->secret, ret)) < 0 ||
            (r = locate_key(credential, "SubjectToken", credential->subject_token, ret)) < 0)
            return r;
    }
    /* Issuers are reached through the company's proxy too. */
    if (login && ((r = secret_locate(login, true, ret)) < 0 || (r = secret_locate(login, false, ret)) < 0))
        return fail_context(r, "UpstreamProxySecret=");
    return 0;
}

int secret_read(const char *secret, char **ret) {
    const char *folder = getenv("CREDENTIALS_DIRECTORY");
    AUTO_FREE char *id = secret_id(secret), *path = xasprintf("%s/%s", folder ? folder : "/nonexistent", id);
    AUTO_FREE char *text = NULL;
    size_t size;

    int r = file_read(AT_FDCWD, path, SECRET_SIZE_MAX, &text, &size);
    if (r < 0)
        return fail_context(r, "the secret '%s'", secret);

    while (size > 0 && text[size - 1] && strchr(" \t\r\n", text[size - 1]))
        text[--size] = 0;
    if (size == 0 || strlen(text) != size)
        return fail(EINVAL, "the secret '%s' is %s", secret, size == 0 ? "empty" : "not text");
    *ret = TAKE(text);
    return 0;
}

void secret_list_clear(SecretList *list) {
    for (size_t i = 0; i < list->count; i++) {
        free(list->items[i].id);
        free(list->items[i].path);
    }
    free(list->items);
    *list = (SecretList){0};
}
