#include "run/live.h"

#include <sys/file.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "ipc/messages.h"

static char *live_path(const char *invocation) {
    return xasprintf(LIVE_DIR "/%s", invocation);
}

int live_create(const char *invocation, const Policy *policy) {
    AUTO_JSON json_t *contents = must(json_pack("{so}", "settings", policy_export(policy, NULL)));
    AUTO_FREE char *path = live_path(invocation), *text = json_format(contents);

    /* It gets its name last, since one that is seen unlocked is taken for a dead run's. */
    AUTO_CLOSE int fd = open(LIVE_DIR, O_RDWR | O_TMPFILE | O_CLOEXEC, 0600);
    if (fd < 0)
        return fail(errno, "cannot create %s: %m", path);
    if (flock(fd, LOCK_EX) < 0)
        return fail(errno, "cannot lock %s: %m", path);
    int r = fd_write_all(fd, text, strlen(text));
    if (r < 0)
        return fail_context(r, "cannot write %s", path);
    if (linkat(AT_FDCWD, fd_path(fd).text, AT_FDCWD, path, AT_SYMLINK_FOLLOW) < 0)
        return fail(errno, "cannot create %s: %m", path);
    return take_fd(&fd);
}

char *live_asks_path(const char *invocation) {
    return xasprintf(LIVE_DIR "/%s" LIVE_ASKS_SUFFIX, invocation);
}

void live_remove(const char *invocation) {
    AUTO_FREE char *path = live_path(invocation), *asks = live_asks_path(invocation);
    AUTO_FREE char *source = xasprintf("%s" LIVE_SOURCE_SUFFIX, path),
                   *reload = xasprintf("%s" LIVE_RELOAD_SUFFIX, path);

    unlink(source);
    unlink(reload);
    unlink(asks);
    unlink(live_control_address(invocation).sun_path);
    unlink(live_supervisor_address(invocation).sun_path);
    unlink(path);
}

static int try_lock(const char *invocation, int flags) {
    AUTO_FREE char *path = live_path(invocation);

    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT ? 0 : fail(errno, "cannot open %s: %m", path);
    if (TEMP_FAILURE_RETRY(flock(fd, LOCK_SH | flags)) == 0)
        return 0;
    return errno == EWOULDBLOCK ? 1 : fail(errno, "cannot lock %s: %m", path);
}

int live_probe(const char *invocation) {
    return try_lock(invocation, LOCK_NB);
}

int live_wait(const char *invocation) {
    return try_lock(invocation, 0);
}

static int read_contents(const char *invocation, json_t **ret) {
    AUTO_FREE char *path = live_path(invocation);

    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fail(errno, "cannot open %s: %m", path);
    return json_read_fd(fd, ret);
}

int live_read_policy(const char *invocation, Policy **ret) {
    AUTO_JSON json_t *contents = NULL;

    int r = read_contents(invocation, &contents);
    if (r < 0)
        return r;
    return policy_import(json_object_get(contents, "settings"), ret);
}

int live_leave_record(const Run *run) {
    AUTO_JSON json_t *contents = must(json_pack("{so}", "record", run_to_json(run)));
    AUTO_FREE char *path = live_path(run->invocation), *text = json_format(contents);

    return file_replace(path, 0600, text, strlen(text), false);
}

int live_read_record(const char *invocation, Run **ret) {
    AUTO_JSON json_t *contents = NULL;

    int r = read_contents(invocation, &contents);
    if (r < 0)
        return r;
    return run_from_json(json_object_get(contents, "record"), ret);
}

static struct sockaddr_un make_address(const char *invocation, const char *suffix) {
    struct sockaddr_un address = {AF_UNIX};

    snprintf(address.sun_path, sizeof(address.sun_path), LIVE_DIR "/%s.%s", invocation, suffix);
    return address;
}

struct sockaddr_un live_control_address(const char *invocation) {
    return make_address(invocation, "control");
}

struct sockaddr_un live_supervisor_address(const char *invocation) {
    return make_address(invocation, "supervisor");
}

int live_ask_supervisor(const Run *run, const Schema *schema, const void *request) {
    struct sockaddr_un address = live_supervisor_address(run->invocation);
    CLEANUP(result_clear) Result result = {0};

    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, &address, sizeof(address)) < 0)
        return fail(
            ESRCH,
            "run %s cannot be reached: it has only just begun, is ending, or was started by unitbox 0.1",
            run->name);
    int r = codec_send(fd, schema, request, 0);
    if (r >= 0)
        r = result_receive(fd, &result);
    if (r == -EPIPE)
        return fail(ESRCH, "run %s has ended", run->name);
    if (r < 0)
        return r;
    if (result.failure)
        return fail(EBUSY, "run %s: %s", run->name, result.failure);
    return result.port == NUMBER_UNKNOWN ? 0 : (int)result.port;
}
