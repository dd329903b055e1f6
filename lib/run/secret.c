#include "run/secret.h"

#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"

const char *const credential_stores[] = {
    "/etc/credstore.encrypted",
    "/run/credstore.encrypted",
    "/usr/lib/credstore.encrypted",
    "/etc/credstore",
    "/run/credstore",
    "/usr/lib/credstore",
    NULL,
};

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
    return S_ISREG(st.st_mode) ? 0 : fail(EINVAL, "the secret %s is not a regular file", file->path);
}

static int add(SecretList *list, const char *secret, const char *name, const char *suffix) {
    if (!secret)
        return 0;

    SecretFile *file = ARRAY_APPEND(list->items, list->count);
    file->id = xasprintf("%s%s", name, suffix);
    return locate(secret, file);
}

int secrets_locate(const Policy *policy, SecretList *ret) {
    for (size_t i = 0; i < policy->credentials.count; i++) {
        const Credential *credential = &policy->credentials.items[i];

        int r = add(ret, credential->secret, credential->name, "");
        if (r < 0 || (r = add(ret, credential->subject_token, credential->name, ":subject")) < 0)
            return fail_context(r, "%s: [Credential %s]", credential->origin, credential->name);
    }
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
