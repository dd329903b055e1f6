#include "launch/secrets.h"

#include <libgen.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/resolve.h"
#include "base/text.h"
#include "launch/encryption.h"
#include "launch/paths.h"
#include "launch/user-secrets.h"

static bool anyone_can_read(const ResolvedPath *file) {
    AUTO_FREE char *path = xstrdup(file->path);
    struct stat st;

    if (!(file->st.st_mode & S_IROTH))
        return false;
    for (char *folder = path; strlen(folder) > 1;)
        if (stat(folder = dirname(folder), &st) == 0 && !(st.st_mode & S_IXOTH))
            return false;
    return true;
}

static int find_in_stores(const char *name, char **ret_path, bool *ret_encrypted) {
    struct stat st;

    for (const char *const *store = credential_stores; *store; store++) {
        AUTO_FREE char *path = xasprintf("%s/%s", *store, name);

        if (lstat(path, &st) < 0 && errno == ENOENT)
            continue;
        *ret_path = TAKE(path);
        *ret_encrypted = text_ends_with(*store, ".encrypted");
        return 0;
    }
    return fail(ENOENT, "the secret '%s' is in neither /etc/credstore.encrypted nor /etc/credstore", name);
}

static int locate(const char *secret, bool is_public, SecretFile *file) {
    CLEANUP(resolved_path_clear) ResolvedPath found = RESOLVED_PATH_INIT;
    AUTO_FREE char *stored = NULL;

    int r = secret[0] == '/' ? 0 : find_in_stores(secret, &stored, &file->encrypted);
    if (r < 0)
        return r;

    const char *path = stored ?: secret;
    /* systemd takes an encrypted one only by its path. */
    r = file->encrypted ? path_resolve_fixed(path, &found) : path_resolve(path, &found);
    if (r < 0)
        return fail_context(r, "cannot find the secret");
    if (!S_ISREG(found.st.st_mode))
        return fail(EINVAL, "the secret %s is not a regular file", path);

    file->path = xstrdup(found.path);
    if (file->encrypted)
        return 0;
    if (!is_public && anyone_can_read(&found))
        return fail(EPERM, "every user of this host can read the secret %s; chmod o-r it", path);
    file->fd = resolved_path_open(&found);
    return file->fd < 0 ? file->fd : 0;
}

static bool has_secret(const SecretList *list, const char *id, SecretReader reader) {
    for (size_t i = 0; i < list->count; i++)
        if (streq(list->items[i].id, id) && list->items[i].reader == reader)
            return true;
    return false;
}

static int add_secret(const char *secret, const Caller *caller, SecretReader reader, bool is_public,
                      SecretList *list) {
    const char *stored = text_after(secret, SECRET_OF_USER);
    AUTO_FREE char *id = secret_id(secret);

    if (has_secret(list, id, reader) || (stored && !caller))
        return 0;

    SecretFile *file = ARRAY_APPEND(list->items, list->count);
    *file = (SecretFile){.id = TAKE(id), .fd = -1, .reader = reader};
    if (!stored)
        return locate(secret, is_public, file);
    file->fd = user_secret_open(caller, stored);
    return file->fd < 0 ? file->fd : 0;
}

int secret_locate(const char *secret, const Caller *caller, SecretReader reader, SecretList *list) {
    return add_secret(secret, caller, reader, false, list);
}

/* A key of a credential that names a secret. */
typedef struct SecretUse {
    const Credential *credential;
    const char *key, *secret;
    bool is_public; /* a certificate without its key */
} SecretUse;

static SecretReader reader_of(const SecretUse *use) {
    return use->credential->type == CREDENTIAL_SSH_KEY ? READER_SSH : READER_TOKEN;
}

/* Ends with a NULL secret. */
static SecretUse *list_uses(const Policy *policy) {
    SecretUse *uses = NULL;
    size_t count = 0;

    for (size_t i = 0; i < policy->credentials.count; i++) {
        const Credential *credential = &policy->credentials.items[i];
        const SecretUse all[] = {
            {credential, "Secret", credential->secret},
            {credential, "SubjectToken", credential->subject_token},
            {credential, "RefreshToken", credential->refresh_token},
            {credential, "ClientKey", credential->client_key},
            {credential, "ClientCertificate", credential->client_certificate, credential->client_key != NULL},
        };

        for (size_t j = 0; j < ELEMENTS(all); j++)
            if (all[j].secret)
                *ARRAY_APPEND(uses, count) = all[j];
    }
    *ARRAY_APPEND(uses, count) = (SecretUse){0};
    return uses;
}

static int locate_uses(const SecretUse *uses, const Caller *caller, bool is_public, SecretList *list) {
    for (const SecretUse *use = uses; use->secret; use++) {
        if (use->is_public != is_public || text_after(use->secret, SECRET_OF_CALLER))
            continue;
        int r = add_secret(use->secret, caller, reader_of(use), is_public, list);
        if (r < 0)
            return fail_context(r, "%s: %s=", credential_key_origin(use->credential, use->key), use->key);
    }
    return 0;
}

/* An argument may be a script or a program's settings, alone or after "--option=". */
static int check_word(const char *word, bool is_program) {
    CLEANUP(resolved_path_clear) ResolvedPath file = RESOLVED_PATH_INIT;
    const char *path = word[0] == '-' && strchr(word, '=') ? strchr(word, '=') + 1 : word;
    struct stat st;

    /* A folder, socket or device is there to be used, not obeyed. */
    if (!is_program && (path[0] != '/' || stat(path, &st) < 0 || !S_ISREG(st.st_mode)))
        return 0;
    return path_resolve_fixed(path, &file);
}

/* The program is given a secret, and runs with the helper's rights. */
static int check_program(const Credential *credential, const char *key, const Strv *command) {
    for (size_t i = 0; i < command->count; i++) {
        int r = check_word(command->items[i], i == 0);
        if (r < 0)
            return fail_context(r, "%s: %s=", credential_key_origin(credential, key), key);
    }
    return 0;
}

int secrets_locate(const Policy *policy, const Caller *caller, SecretList *ret) {
    const char *login = policy->network.proxy.secret;
    AUTO_FREE SecretUse *uses = list_uses(policy);

    int r = locate_uses(uses, caller, false, ret);
    if (r < 0)
        return r;
    for (size_t i = 0; i < policy->credentials.count; i++) {
        const Credential *credential = &policy->credentials.items[i];

        if ((r = check_program(credential, "Command", &credential->command)) < 0 ||
            (r = check_program(credential, "RevokeCommand", &credential->revoke_command)) < 0)
            return r;
    }
    /* Issuers are reached through the company's proxy too. */
    if (login && ((r = secret_locate(login, caller, READER_PROXY, ret)) < 0 ||
                  (r = secret_locate(login, caller, READER_TOKEN, ret)) < 0))
        return fail_context(r, "UpstreamProxySecret=");
    /* Last, since a file is checked only once, and another key may name it as a secret. */
    return locate_uses(uses, caller, true, ret);
}

static int add_given(const char *assignment, const SecretUse *use, SecretList *list) {
    size_t length = strcspn(assignment, "=");
    AUTO_FREE char *id = xasprintf(SECRET_OF_CALLER "%.*s", (int)length, assignment);
    const char *value = assignment + length + !!assignment[length];

    while (use->secret && !streq(use->secret, id))
        use++;
    /* The name is not repeated: it may be a secret without one. */
    if (!use->secret)
        return fail(EINVAL, "--secret: the policy has no " SECRET_OF_CALLER "NAME of that name");
    if (has_secret(list, id, reader_of(use)))
        return fail(EINVAL, "--secret: %s is given twice", id);
    if (text_only(value, " \t\r\n") || strlen(value) > SECRET_SIZE_MAX)
        return fail(EINVAL, "--secret: %s is empty or larger than %s", id, format_size(SECRET_SIZE_MAX).text);

    for (; use->secret; use++) {
        if (!streq(use->secret, id) || has_secret(list, id, reader_of(use)))
            continue;
        int fd = memfd_from(value, strlen(value));
        if (fd < 0)
            return fd;
        *ARRAY_APPEND(list->items, list->count) =
            (SecretFile){.id = xstrdup(id), .fd = fd, .reader = reader_of(use)};
    }
    return 0;
}

int secrets_add_given(const Policy *policy, const Strv *given, SecretList *list) {
    AUTO_FREE SecretUse *uses = list_uses(policy);

    STRV_FOREACH (assignment, given) {
        int r = add_given(assignment, uses, list);
        if (r < 0)
            return r;
    }
    for (const SecretUse *use = uses; use->secret; use++)
        if (text_after(use->secret, SECRET_OF_CALLER) && !has_secret(list, use->secret, reader_of(use)))
            return fail(EINVAL, "policy %s needs a secret from its caller; give it with --secret %s=FILE",
                        policy->name, use->secret + strlen(SECRET_OF_CALLER));
    return 0;
}

int secret_decrypt(SecretFile *file) {
    if (file->fd >= 0)
        return 0;

    AUTO_CLOSE int encrypted = open(file->path, O_RDONLY | O_CLOEXEC);
    if (encrypted < 0)
        return fail(errno, "cannot open %s: %m", file->path);
    int plain = credential_decrypt(file->id, encrypted);
    if (plain < 0)
        return fail_context(plain, "cannot decrypt %s", file->path);
    file->fd = plain;
    return 0;
}

Secrets secrets_take(SecretList *list, SecretReader reader) {
    Secrets secrets = {0};

    for (SecretFile *file = list->items; file < list->items + list->count; file++)
        if (file->reader == reader && !file->encrypted) {
            strv_add(&secrets.ids, file->id);
            fd_list_add(&secrets.fds, take_fd(&file->fd));
        }
    return secrets;
}

void secret_list_clear(SecretList *list) {
    for (size_t i = 0; i < list->count; i++) {
        free(list->items[i].id);
        free(list->items[i].path);
        closep(&list->items[i].fd);
    }
    free(list->items);
    *list = (SecretList){0};
}
