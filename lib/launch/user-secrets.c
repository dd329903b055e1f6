#include "launch/user-secrets.h"

#include <pwd.h>
#include <sys/stat.h>

#include "audit/audit.h"
#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/lock.h"
#include "base/quantity.h"
#include "base/sha256.h"
#include "base/text.h"
#include "config.h"
#include "credentials/encoding.h"
#include "launch/encryption.h"
#include "run/secret.h"

#define SECRETS_DIR STATE_DIR "/secrets"
#define LOCK_SECONDS 30
#define BLANKS " \t\r\n"

/* Where one of a user's secrets is. Other files in the folder start with a dot, as no name does. */
typedef struct Place {
    char *folder, *path, *refresh_path;
    char *credential; /* the name that it is encrypted under */
} Place;

static void place_clear(Place *place) {
    free(place->folder);
    free(place->path);
    free(place->refresh_path);
    free(place->credential);
}

int user_secret_check_name(const char *name) {
    return name_is_valid(name) ? 0 : fail(EINVAL, "a secret's name has " NAME_RULE);
}

static int place_find_folder(const Caller *caller, Place *ret) {
    if (uid_is_dynamic(caller->uid))
        return fail(EPERM, "user %u is a dynamic user, which can keep no secrets; hand one in with --secret",
                    caller->uid);

    const struct passwd *user = getpwuid(caller->uid);
    const char *login = user ? user->pw_name : "";
    AUTO_FREE char *hash = sha256_hex(login, strlen(login));

    ret->folder = xasprintf(SECRETS_DIR "/%u-%.16s", caller->uid, hash);
    return 0;
}

static int place_find(const Caller *caller, const char *name, Place *ret) {
    int r = user_secret_check_name(name);
    if (r < 0)
        return r;
    r = place_find_folder(caller, ret);
    if (r < 0)
        return r;
    ret->path = xasprintf("%s/%s", ret->folder, name);
    ret->refresh_path = xasprintf("%s/.%s.refresh", ret->folder, name);
    ret->credential = xasprintf("unitbox-%s-%s", ret->folder + strlen(SECRETS_DIR "/"), name);
    return 0;
}

static int is_secret(const struct dirent *entry) {
    return entry->d_name[0] != '.';
}

static int list_folder(const char *folder, json_t *list) {
    AUTO_FREE struct dirent **entries = NULL;
    struct stat st;

    int count = scandir(folder, &entries, is_secret, alphasort);
    if (count < 0)
        return errno == ENOENT ? 0 : fail(errno, "cannot list %s: %m", folder);
    for (int i = 0; i < count; i++) {
        AUTO_FREE struct dirent *entry = entries[i];
        AUTO_FREE char *path = xasprintf("%s/%s", folder, entry->d_name);

        if (stat(path, &st) == 0)
            json_array_append_new(list, json_pack("{ss, sI}", "name", entry->d_name, "written",
                                                  st.st_mtime * (json_int_t)USEC_PER_SEC));
    }
    return 0;
}

int user_secret_list(const Caller *caller, json_t **ret) {
    CLEANUP(place_clear) Place place = {0};
    AUTO_JSON json_t *list = must(json_array());

    int r = place_find_folder(caller, &place);
    if (r < 0)
        return r;
    r = list_folder(place.folder, list);
    if (r < 0)
        return r;
    *ret = TAKE(list);
    return 0;
}

/* Without a byte order mark, the blanks around it, and the carriage returns of its line ends. */
static char *tidy(const char *text) {
    char *copy = xcalloc(strlen(text) + 1, 1);
    size_t size = 0;

    text = text_after(text, BYTE_ORDER_MARK) ?: text;
    for (text += strspn(text, BLANKS); *text; text++)
        if (!text_after(text, "\r\n"))
            copy[size++] = *text;
    while (size > 0 && strchr(BLANKS, copy[size - 1]))
        copy[--size] = 0;
    return copy;
}

static int encrypt_text(const Place *place, const char *text, char **ret, size_t *ret_size) {
    AUTO_WIPE char *secret = tidy(text);

    if (!*secret)
        return fail(EINVAL, "the secret is empty");
    if (strlen(secret) > SECRET_SIZE_MAX)
        return fail(EINVAL, "the secret is larger than %s", format_size(SECRET_SIZE_MAX).text);
    AUTO_CLOSE int plain = memfd_from(secret, strlen(secret));
    if (plain < 0)
        return plain;
    AUTO_CLOSE int encrypted = credential_encrypt(place->credential, plain);
    if (encrypted < 0)
        return fail_context(encrypted, "cannot store the secret; for root, `systemd-creds setup` says why");
    return fd_read_all(encrypted, 2 * SECRET_SIZE_MAX, ret, ret_size);
}

static int lock_folder(const char *folder) {
    int r = mkdir_parents(AT_FDCWD, folder, 0700);
    if (r < 0)
        return r;
    AUTO_CLOSE int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return fail(errno, "cannot open %s: %m", folder);
    r = fd_lock_within(fd, LOCK_SECONDS);
    return r < 0 ? fail_context(r, "cannot lock %s", folder) : take_fd(&fd);
}

static int check_room(const Place *place) {
    AUTO_JSON json_t *list = must(json_array());

    if (access(place->path, F_OK) == 0)
        return 0;
    int r = list_folder(place->folder, list);
    if (r < 0)
        return r;
    if (json_array_size(list) >= USER_SECRETS_MAX)
        return fail(EDQUOT, "a user may keep %d secrets; remove one with `unitbox secret remove`",
                    USER_SECRETS_MAX);
    return 0;
}

/* Under the folder's lock. A start finds the old secret or the new one, and so does the next boot. */
static int replace(const Place *place, const char *data, size_t size) {
    AUTO_FREE char *draft = xasprintf("%s/.new", place->folder);

    int r = file_write(AT_FDCWD, draft, 0600, data, size);
    if (r < 0)
        return r;
    r = file_sync(draft);
    if (r < 0)
        return r;
    if (rename(draft, place->path) < 0)
        return fail(errno, "cannot replace %s: %m", place->path);

    const char *const folders[] = {place->folder, SECRETS_DIR, STATE_DIR};
    for (size_t i = 0; r >= 0 && i < ELEMENTS(folders); i++)
        r = file_sync(folders[i]);
    return r;
}

/* Before the change, so that none is made without an entry. */
static int announce(const Caller *caller, const char *name, const char *result) {
    CLEANUP(audit_freep) Audit *audit = NULL;
    const Formatted by = format_number(caller->uid);

    int r = audit_new(&(AuditSubject){0}, "secret", &audit);
    if (r < 0)
        return r;
    return audit_emit(audit, AUDIT_SECRET,
                      AUDIT_FIELDS({"SECRET", name}, {"CALLER", by.text}, {"RESULT", result}),
                      "User %s has %s its secret %s", by.text, result, name);
}

int user_secret_set(const Caller *caller, const char *name, const char *text) {
    CLEANUP(place_clear) Place place = {0};
    AUTO_FREE char *encrypted = NULL;
    size_t size;

    int r = place_find(caller, name, &place);
    if (r < 0)
        return r;
    r = encrypt_text(&place, text, &encrypted, &size);
    if (r < 0)
        return r;
    AUTO_CLOSE int lock = lock_folder(place.folder);
    if (lock < 0)
        return lock;
    r = check_room(&place);
    if (r < 0)
        return r;
    r = announce(caller, name, "set");
    if (r < 0)
        return r;
    return replace(&place, encrypted, size);
}

int user_secret_remove(const Caller *caller, const char *name) {
    CLEANUP(place_clear) Place place = {0};

    int r = place_find(caller, name, &place);
    if (r < 0)
        return r;
    if (access(place.path, F_OK) < 0 && errno == ENOENT)
        return fail(ENOENT, "you have no secret '%s'; see unitbox secret list", name);
    r = announce(caller, name, "removed");
    if (r < 0)
        return r;
    if (unlink(place.refresh_path) < 0 && errno != ENOENT)
        return fail(errno, "cannot remove %s: %m", place.refresh_path);
    if (unlink(place.path) < 0)
        return fail(errno, "cannot remove %s: %m", place.path);
    return file_sync(place.folder);
}

int user_secret_open(const Caller *caller, const char *name) {
    CLEANUP(place_clear) Place place = {0};
    /* Whoever runs `sudo unitbox run` may have stored it without. */
    const char *sudo = caller->uid == 0 ? "sudo " : "";

    int r = place_find(caller, name, &place);
    if (r < 0)
        return r;
    AUTO_CLOSE int encrypted = open(place.path, O_RDONLY | O_CLOEXEC);
    if (encrypted < 0 && errno == ENOENT)
        return fail(ENOENT, "%s no secret '%s'; store it with: %sunitbox secret set %s",
                    caller->uid == 0 ? "root has" : "you have", name, sudo, name);
    if (encrypted < 0)
        return fail(errno, "cannot open %s: %m", place.path);

    int fd = credential_decrypt(place.credential, encrypted);
    if (fd == -EBADMSG)
        return fail(fd,
                    "the secret '%s' is damaged, or was stored on another host or by another user; store it "
                    "again with: %sunitbox secret set %s",
                    name, sudo, name);
    return fd;
}

int user_secret_refresh_path(const Caller *caller, const char *name, char **ret) {
    CLEANUP(place_clear) Place place = {0};

    int r = place_find(caller, name, &place);
    *ret = TAKE(place.refresh_path);
    return r;
}
