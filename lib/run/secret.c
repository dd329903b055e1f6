#include "run/secret.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/sha256.h"
#include "base/text.h"

static const Secrets *passed;
static _Thread_local const Secrets *overriding;

/* systemd decrypts a secret only under the name that it was made with. */
char *secret_id(const char *secret) {
    if (secret[0] != '/')
        return xstrdup(secret);
    AUTO_FREE char *hex = sha256_hex(secret, strlen(secret));
    return xasprintf("path+%.32s", hex);
}

char *secret_store_id(const char *secret) {
    AUTO_FREE char *id = secret_id(secret);
    return xasprintf("store+%s", id);
}

void secrets_use(const Secrets *secrets) {
    passed = secrets;
}

void secrets_override(const Secrets *secrets) {
    overriding = secrets;
}

static int find_fd(const Secrets *secrets, const char *id) {
    for (size_t i = 0; secrets && i < secrets->ids.count && i < secrets->fds.count; i++)
        if (streq(secrets->ids.items[i], id))
            return secrets->fds.items[i];
    return -1;
}

int secret_find_fd(const char *id) {
    int fd = find_fd(overriding, id);
    return fd >= 0 ? fd : find_fd(passed, id);
}

static int read_whole(const char *secret, char **ret, size_t *ret_size) {
    AUTO_FREE char *id = secret_id(secret);
    AUTO_FREE char *path = xasprintf("%s/%s", getenv("CREDENTIALS_DIRECTORY") ?: "/nonexistent", id);

    int fd = secret_find_fd(id);
    if (fd >= 0)
        return fd_read_all(fd, SECRET_SIZE_MAX, ret, ret_size);
    return file_read(AT_FDCWD, path, SECRET_SIZE_MAX, ret, ret_size);
}

int secret_read(const char *secret, char **ret) {
    AUTO_FREE char *text = NULL;
    size_t size;

    int r = read_whole(secret, &text, &size);
    if (r < 0)
        return fail_context(r, "the secret '%s'", secret);

    /* Some editors start a file with a byte order mark. */
    if (text_after(text, BYTE_ORDER_MARK)) {
        size -= strlen(BYTE_ORDER_MARK);
        memmove(text, text + strlen(BYTE_ORDER_MARK), size + 1);
    }
    while (size > 0 && text[size - 1] && strchr(" \t\r\n", text[size - 1]))
        text[--size] = 0;
    if (size == 0 || strlen(text) != size)
        return fail(EINVAL, "the secret '%s' is %s", secret, size == 0 ? "empty" : "not text");
    *ret = TAKE(text);
    return 0;
}
