#include "launch/refresh-tokens.h"

#include <libgen.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/sha256.h"
#include "base/text.h"
#include "config.h"
#include "launch/paths.h"
#include "launch/user-secrets.h"
#include "run/secret.h"

#define REFRESH_TOKENS_DIR STATE_DIR "/refresh-tokens"

/* A secret in a credential store has one file, whether a policy gives its name or its path. */
static int find_store(const char *secret, const Caller *caller, char **ret) {
    const char *stored = text_after(secret, SECRET_OF_USER);
    if (stored)
        return user_secret_refresh_path(caller, stored, ret);

    for (const char *const *store = credential_stores; *store; store++)
        if (path_is_within(secret, *store) && !streq(secret, *store))
            secret += strlen(*store) + 1;

    AUTO_FREE char *hex = sha256_hex(secret, strlen(secret));
    *ret = xasprintf(REFRESH_TOKENS_DIR "/%s", hex);
    return mkdir_parents(AT_FDCWD, REFRESH_TOKENS_DIR, 0700);
}

static int open_store(const char *secret, const Caller *caller) {
    AUTO_FREE char *path = NULL;
    struct stat st;

    int r = find_store(secret, caller, &path);
    if (r < 0)
        return r;
    AUTO_CLOSE int fd = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0)
        return fail(errno, "cannot open %s: %m", path);
    if (fstat(fd, &st) < 0)
        return fail(errno, "cannot inspect %s: %m", path);
    if (st.st_size > 0)
        return take_fd(&fd);

    /* The file's name must be on the disk before a token is. */
    r = file_sync(dirname(path));
    if (r < 0)
        return r;
    r = file_sync(STATE_DIR);
    return r < 0 ? r : take_fd(&fd);
}

int refresh_tokens_open(const Policy *policy, const Caller *caller, Secrets *secrets) {
    for (size_t i = 0; i < policy->credentials.count; i++) {
        const char *secret = policy->credentials.items[i].refresh_token;
        AUTO_FREE char *id = secret ? secret_store_id(secret) : NULL;

        if (!id || strv_contains(&secrets->ids, id))
            continue;
        int fd = open_store(secret, caller);
        if (fd < 0)
            return fail_context(fd, "RefreshToken=");
        strv_add(&secrets->ids, id);
        fd_list_add(&secrets->fds, fd);
    }
    return 0;
}
