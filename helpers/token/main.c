/* unitbox-token: the only process of a run that can read its long-lived secrets. It has a user of its own and
 * the host's network, and takes no input from the agent.
 *
 * With --revoke it is its unit's stop stage, which has work only if the helper did not end by itself. */

#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "lifecycle.h"

/* What systemd exits with, in the helper's place, if it cannot load a credential. */
#define EXIT_CREDENTIALS "243"
#define SETUP_MSEC 5000

static void shared_state_clear(SharedState *shared) {
    json_decref(shared->environment);
    for (size_t i = 0; i < ELEMENTS(shared->unsent); i++)
        token_update_clear(&shared->unsent[i]);
    for (size_t i = 0; i < CREDENTIALS_MAX; i++)
        if (shared->rotation_fds[i] > 0)
            close(shared->rotation_fds[i]);
    json_decref(shared->notes);
    free(shared->failure);
    closep(&shared->revocations_fd);
    closep(&shared->stop_fd);
    closep(&shared->wake_fd);
    helper_deinit(&shared->helper);
}

static int shared_state_init(SharedState *shared, const char *name) {
    *shared = (SharedState){
        .revocations_fd = -1,
        .stop_fd = eventfd(0, EFD_CLOEXEC),
        .wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .environment = must(json_object()),
        .notes = must(json_object()),
    };

    int r = helper_init(&shared->helper, name, MSG_PEEK);
    if (r < 0)
        return r;
    shared->revocations_fd = take_fd(&shared->helper.setup.revocations_fd);
    if (shared->revocations_fd < 0 || shared->stop_fd < 0 || shared->wake_fd < 0)
        return fail(EBADF, "the token helper lacks a descriptor");
    return 0;
}

/* Dropping one that no lifecycle takes closes its reply channel. */
static int pass_rotation(const SharedState *shared) {
    const CredentialList *credentials = &shared->helper.policy->credentials;
    CLEANUP(rotation_clear) Rotation rotation = {0};

    int r = rotation_receive(shared->helper.setup.rotations_fd, &rotation);
    for (size_t i = 0; r >= 0 && i < credentials->count; i++)
        if (streq(credentials->items[i].name, rotation.credential))
            codec_send(shared->rotation_fds[i], &rotation_schema, &rotation, MSG_DONTWAIT);
    return r;
}

static int report_ready(const SharedState *shared) {
    CLEANUP(strv_clear) Strv placeholders = {0};
    const char *name;
    json_t *value;

    json_object_foreach (shared->environment, name, value)
        strv_take(&placeholders, xasprintf("%s=%s", name, json_string_value(value)));
    return helper_report_ready(&placeholders);
}

/* Until the run's end, SIGTERM or a failure. The proxy gets no token before it asks: it starts late or never,
 * and a queue would fill with stale ones. */
static int serve(SharedState *shared, const sigset_t *signals) {
    AUTO_CLOSE int signal_fd = signalfd(-1, signals, SFD_CLOEXEC);
    struct pollfd fds[] = {{signal_fd, POLLIN},
                           {shared->wake_fd, POLLIN},
                           {shared->helper.setup.tokens_fd, POLLIN},
                           {HELPER_CHANNEL_FD, POLLRDHUP},
                           {shared->helper.setup.rotations_fd, POLLIN}};
    bool asked = false, ready = false;
    int r = 0;

    while (r >= 0) {
        if (signal_fd < 0 || TEMP_FAILURE_RETRY(poll(fds, ELEMENTS(fds), -1)) < 0)
            return fail(errno, "cannot wait: %m");
        if (fds[0].revents || fds[3].revents)
            return 0;
        eventfd_read(shared->wake_fd, &(eventfd_t){0});
        if (fds[4].revents && pass_rotation(shared) == -EPIPE)
            fds[4].fd = -1;
        if (!asked && fds[2].revents) {
            /* If the proxy has gone instead, the supervisor ends the run. */
            if (token_request_receive(fds[2].fd, &(TokenRequest){0}) == -EBADMSG)
                return fail_context(EBADMSG, "the proxy's request");
            asked = true;
        }

        pthread_mutex_lock(&shared->lock);
        shared->asked = asked;
        if (shared->failure)
            r = fail(EIO, "%s", shared->failure);
        else if (!ready && (ready = shared->n_ready == shared->helper.policy->credentials.count))
            r = report_ready(shared);
        if (asked)
            fds[2] = (struct pollfd){shared_state_send_tokens(shared) ? -1 : shared->helper.setup.tokens_fd,
                                     POLLOUT};
        pthread_mutex_unlock(&shared->lock);
        malloc_trim(0);
    }
    return r;
}

static int explain_death(void) {
    const char *how = getenv("EXIT_CODE"), *status = getenv("EXIT_STATUS");

    if (!how || !status)
        return fail(EIO, "the token helper could not be started");
    if (streq(status, EXIT_CREDENTIALS))
        return fail(EIO,
                    "systemd could not load a secret; an encrypted one must have been made on this host, "
                    "under the name of its file");
    return fail(EIO, "the token helper %s %s%s", streq(how, "exited") ? "ended with status" : "was killed by",
                streq(how, "exited") ? "" : "SIG", status);
}

/* Returns when every token is revoked, or audited as not. */
static int run_lifecycles(SharedState *shared, bool recovering, const sigset_t *signals) {
    Lifecycle lifecycles[CREDENTIALS_MAX];
    pthread_t threads[CREDENTIALS_MAX];
    size_t started = 0;
    int r = 0;

    while (r >= 0 && started < shared->helper.policy->credentials.count) {
        r = lifecycle_init(&lifecycles[started], shared, started);
        if (r < 0)
            break;
        int error = pthread_create(&threads[started], NULL, recovering ? lifecycle_recover : lifecycle_run,
                                   &lifecycles[started]);
        if (error)
            r = fail(error, "cannot start a thread: %m");
        else
            started++;
    }
    if (r >= 0)
        r = recovering ? explain_death() : serve(shared, signals);

    eventfd_write(shared->stop_fd, 1);
    while (started > 0)
        pthread_join(threads[--started], NULL);
    return r;
}

static int report(SharedState *shared, int result) {
    CLEANUP(strv_clear) Strv lines = {0};
    const char *key;
    json_t *note;

    json_object_foreach (shared->notes, key, note) {
        strv_add(&lines, json_string_value(note));
        if (result < 0)
            fail(result, "%s. %s", failure_message(), json_string_value(note));
    }
    if (result >= 0)
        return helper_report_done(&lines);
    helper_report_failure();
    return result;
}

int main(int argc, char **argv) {
    bool recovering = argc == 2 && streq(argv[1], "--revoke");
    sigset_t signals;

    /* systemd can fail at a secret before the supervisor has sent the setup. */
    if (recovering && streq(getenv("EXIT_STATUS") ?: "", EXIT_CREDENTIALS))
        poll(&(struct pollfd){HELPER_CHANNEL_FD, POLLIN}, 1, SETUP_MSEC);
    if (recovering && !helper_setup_waits())
        return EXIT_SUCCESS;

    /* No core dump, and no way in for a program of Type=exec, which has the same user. */
    prctl(PR_SET_DUMPABLE, 0);
    signal(SIGPIPE, SIG_IGN);
    /* Only the main arena's end can be given back. */
    mallopt(M_ARENA_MAX, 1);

    CLEANUP(shared_state_clear) SharedState shared;
    int r = shared_state_init(&shared, recovering ? "token-stop" : "token");

    /* Not earlier: a pooled helper may be stopped while it waits for its setup. */
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    if (r >= 0)
        r = run_lifecycles(&shared, recovering, &signals);
    r = report(&shared, r);

    /* Drops the setup, so that the stop stage finds nothing to do. */
    recv(STDIN_FILENO, &(char){0}, 1, MSG_DONTWAIT);
    return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
