#include "run/record.h"

#include <stdarg.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/quantity.h"
#include "base/text.h"
#include "run/outcome.h"

#define INVOCATION_LENGTH 32

static char *record_path(const char *invocation) {
    return xasprintf(RECORDS_DIR "/%s.json", invocation);
}

static char *live_path(const char *invocation) {
    return xasprintf(LIVE_DIR "/%s", invocation);
}

static char *name_path(uint64_t caller, const char *run) {
    return xasprintf(NAMES_DIR "/%ju/%s", (uintmax_t)caller, run);
}

static bool is_invocation(const char *text) {
    return strlen(text) == INVOCATION_LENGTH && text_only(text, ASCII_DIGITS "abcdef");
}

static int read_name(uint64_t caller, const char *run, char ret[INVOCATION_LENGTH + 1]) {
    AUTO_FREE char *path = name_path(caller, run);

    ret[INVOCATION_LENGTH] = 0;
    ssize_t length = readlink(path, ret, INVOCATION_LENGTH);
    return length < 0 ? negative_error(errno) : length == INVOCATION_LENGTH ? 0 : -EBADMSG;
}

bool record_has_kept_changes(const json_t *record) {
    AUTO_FREE char *path = xasprintf(KEPT_DIR "/%s", json_get_string(record, "invocation"));
    return access(path, F_OK) == 0;
}

int record_peek_changes(const json_t *record, ChangesSummary *ret) {
    AUTO_FREE char *path = xasprintf(KEPT_DIR "/%s", json_get_string(record, "invocation"));
    return changes_peek(path, ret);
}

const char *record_state(const json_t *record) {
    return !record_has_ended(record)               ? "running"
           : json_get_boolean(record, "succeeded") ? "succeeded"
                                                   : "failed";
}

int record_write(const json_t *record) {
    AUTO_FREE char *path = record_path(json_get_string(record, "invocation")), *text = json_format(record);
    return file_replace(path, 0600, text, strlen(text),
                        record_has_ended(record) && record_has_kept_changes(record));
}

void record_remove(const json_t *record) {
    const char *invocation = json_get_string(record, "invocation"), *run = json_get_string(record, "run");
    AUTO_FREE char *path = record_path(invocation), *link = name_path(json_get_number(record, "caller"), run);
    char latest[INVOCATION_LENGTH + 1];

    if (read_name(json_get_number(record, "caller"), run, latest) == 0 && streq(latest, invocation))
        unlink(link);
    unlink(path);
}

int record_claim_name(const json_t *record) {
    const char *invocation = json_get_string(record, "invocation");
    AUTO_FREE char *folder = name_path(json_get_number(record, "caller"), "");
    AUTO_FREE char *link = xasprintf("%s%s", folder, json_get_string(record, "run"));
    AUTO_FREE char *temporary = xasprintf("%s.%s", folder, invocation);

    int r = mkdir_parents(AT_FDCWD, folder, 0700);
    if (r >= 0 && (symlink(invocation, temporary) < 0 || rename(temporary, link) < 0))
        return fail(errno, "cannot create %s: %m", link);
    return r;
}

static int load(const char *invocation, json_t **ret) {
    AUTO_FREE char *path = record_path(invocation);
    AUTO_JSON json_t *record = NULL;

    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fail(errno, "cannot open %s: %m", path);
    int r = json_read_fd(fd, &record);
    if (r < 0)
        return fail_context(r, "%s", path);
    if (json_get_number(record, "version") > RECORD_VERSION)
        return fail(ENOTSUP, "%s was written by a newer unitbox", path);
    if (!json_get_string(record, "run") || !json_get_string(record, "invocation") ||
        !json_get_string(record, "policy"))
        return fail(EBADMSG, "%s is not a run's record", path);
    *ret = TAKE(record);
    return 0;
}

/* Returns 1 if the run is alive, or with LOCK_NB left out, waits until it is not. */
static int probe(const char *invocation, int flags) {
    AUTO_FREE char *path = live_path(invocation);

    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT ? 0 : fail(errno, "cannot open %s: %m", path);
    if (TEMP_FAILURE_RETRY(flock(fd, LOCK_SH | flags)) == 0)
        return 0;
    return errno == EWOULDBLOCK ? 1 : fail(errno, "cannot lock %s: %m", path);
}

/* Returns whether the live file holds an ended record, which could not be written to disk at the time. */
static bool recover(const char *invocation, json_t **record) {
    AUTO_FREE char *path = live_path(invocation);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    AUTO_JSON json_t *live = NULL;

    if (fd < 0 || json_read_fd(fd, &live) < 0 || !record_has_ended(json_object_get(live, "record")))
        return false;
    json_decref(*record);
    *record = json_incref(json_object_get(live, "record"));
    if (record_write(*record) >= 0)
        live_file_remove(invocation);
    return true;
}

static int end_as_lost(const char *invocation, json_t **ret) {
    /* So that two readers do not both write the exit entry. */
    AUTO_CLOSE int lock = open(RECORDS_DIR, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock < 0 || flock(lock, LOCK_EX) < 0)
        return fail(errno, "cannot lock " RECORDS_DIR ": %m");

    int r = load(invocation, ret);
    if (r < 0 || record_has_ended(*ret) || recover(invocation, ret))
        return r;

    outcome_set(
        *ret, CAUSE_LOST, EXIT_UNITBOX,
        "it ended without a report: systemd could not run its stages, one was killed, or the host went "
        "down; see journalctl -u unitbox-run-%s",
        json_get_string(*ret, "run"));
    /* The reader has its answer even if it cannot be stored; the next one tries again. */
    CLEANUP(audit_freep) Audit *audit = NULL;
    if (audit_new(*ret, "recovery", &audit) >= 0)
        outcome_publish(*ret, audit);
    return 0;
}

int record_read(const char *invocation, json_t **ret) {
    AUTO_JSON json_t *record = NULL;

    int r = load(invocation, &record);
    if (r >= 0 && !record_has_ended(record) && (r = probe(invocation, LOCK_NB)) == 0)
        return end_as_lost(invocation, ret);
    if (r < 0)
        return r;
    *ret = TAKE(record);
    return 0;
}

int record_refuse_others_name(const char *run, bool only_alive) {
    CLEANUP(closedirp) DIR *dir = opendir(NAMES_DIR);
    char latest[INVOCATION_LENGTH + 1];
    uint64_t uid;

    for (const struct dirent *entry; dir && name_is_valid(run) && (entry = readdir(dir));)
        if (parse_number(entry->d_name, 1, UINT32_MAX, &uid) >= 0 && read_name(uid, run, latest) == 0 &&
            (!only_alive || probe(latest, LOCK_NB) > 0))
            return fail(ENOENT, "run '%s' is user %s's; to mean that one, give its invocation %s", run,
                        entry->d_name, latest);
    return 0;
}

int record_find(uid_t caller, const char *run, json_t **ret) {
    AUTO_JSON json_t *record = NULL;
    char latest[INVOCATION_LENGTH + 1];

    int r = name_is_valid(run) ? read_name(caller, run, latest) : -ENOENT;
    if (r >= 0)
        r = record_read(latest, &record);
    else if (r != -ENOENT)
        return fail(r, "cannot look up run %s in " NAMES_DIR ": %m", run);
    else if (is_invocation(run))
        r = record_read(run, &record);

    if (r == -ENOENT && caller == 0 && record_refuse_others_name(run, false) < 0)
        return r;
    if (r == -ENOENT || (r >= 0 && caller != 0 && json_get_number(record, "caller") != caller))
        return fail(ENOENT, "no run named '%s'; `unitbox list --all` shows them", run);
    if (r >= 0)
        *ret = TAKE(record);
    return r;
}

int record_wait(json_t **record) {
    AUTO_JSON json_t *before = TAKE(*record);
    const char *invocation = json_get_string(before, "invocation");

    int r = probe(invocation, 0);
    return r < 0 ? r : record_read(invocation, record);
}

char *record_invocation_of(const char *file) {
    AUTO_FREE char *invocation = xstrndup(file, INVOCATION_LENGTH);
    const char *suffix = file + strlen(invocation);
    return is_invocation(invocation) && (!*suffix || streq(suffix, ".json")) ? TAKE(invocation) : NULL;
}

static int compare_starts(const void *a, const void *b) {
    uint64_t first = json_get_number(*(json_t *const *)a, "started");
    uint64_t second = json_get_number(*(json_t *const *)b, "started");
    return (first > second) - (first < second);
}

/* What a launcher leaves that is killed before it has written the record, or a finish stage just after. */
static void remove_stale_live_file(const char *invocation) {
    AUTO_JSON json_t *record = NULL;

    if (probe(invocation, LOCK_NB) != 0)
        return;
    int r = load(invocation, &record);
    if (r == -ENOENT || (r >= 0 && record_has_ended(record)))
        live_file_remove(invocation);
}

int record_list(const char *folder, json_t **ret) {
    AUTO_FREE json_t **records = NULL;
    size_t count = 0;

    CLEANUP(closedirp) DIR *dir = opendir(folder);
    if (!dir && errno != ENOENT)
        return fail(errno, "cannot open %s: %m", folder);

    for (const struct dirent *entry; dir && (entry = readdir(dir));) {
        AUTO_FREE char *invocation = record_invocation_of(entry->d_name);
        json_t *record = NULL;

        /* One that a power cut left empty must not hide the others; asked for by name, it gives its error. */
        if (invocation && record_read(invocation, &record) >= 0)
            *ARRAY_APPEND(records, count) = record;
        if (invocation && streq(folder, LIVE_DIR) && (!record || record_has_ended(record)))
            remove_stale_live_file(invocation);
    }

    if (count > 0)
        qsort(records, count, sizeof(json_t *), compare_starts);
    *ret = must(json_array());
    for (size_t i = 0; i < count; i++)
        json_array_append_new(*ret, records[i]);
    return 0;
}

void record_add_note(json_t *record, const char *format, ...) {
    char text[1024];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    AUTO_FREE char *note = text_escape(text);
    if (!json_object_get(record, "notes"))
        json_object_set_new(record, "notes", json_array());
    json_array_append_new(json_object_get(record, "notes"), json_string(note));
}

int live_file_create(const char *invocation, const json_t *contents) {
    AUTO_FREE char *path = live_path(invocation), *text = json_format(contents);

    /* It gets its name last, since one that is seen unlocked is taken for a dead run's. */
    AUTO_CLOSE int fd = open(LIVE_DIR, O_RDWR | O_TMPFILE | O_CLOEXEC, 0600);
    AUTO_FREE char *nameless = xasprintf("/proc/self/fd/%d", fd);
    if (fd < 0 || flock(fd, LOCK_EX) < 0 || fd_write_all(fd, text, strlen(text)) < 0 ||
        linkat(AT_FDCWD, nameless, AT_FDCWD, path, AT_SYMLINK_FOLLOW) < 0)
        return fail(errno, "cannot create %s: %m", path);
    return take_fd(&fd);
}

int live_file_rewrite(const char *invocation, const json_t *contents) {
    AUTO_FREE char *path = live_path(invocation), *text = json_format(contents);

    /* Never shorter than before, and in one write, so that a stage that is only now starting reads a whole
     * one. */
    struct stat st;
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &st) < 0)
        return fail(errno, "cannot open %s: %m", path);

    AUTO_FREE char *padded = xasprintf("%-*s", (int)st.st_size, text);
    int r = fd_write_all(fd, padded, strlen(padded));
    return r < 0 ? fail_context(r, "cannot write %s", path) : 0;
}

int live_file_bequeath(json_t *record) {
    AUTO_JSON json_t *contents = must(json_pack("{sO}", "record", record));
    AUTO_FREE char *path = live_path(json_get_string(record, "invocation")), *text = json_format(contents);

    return file_replace(path, 0600, text, strlen(text), false);
}

void live_file_remove(const char *invocation) {
    AUTO_FREE char *path = live_path(invocation), *control = xasprintf("%s" LIVE_CONTROL_SUFFIX, path);

    unlink(control);
    unlink(path);
}
