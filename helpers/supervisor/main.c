/* unitbox-supervisor: see supervisor.h. */

#include <signal.h>
#include <sys/socket.h>
#include <systemd/sd-journal.h>

#include "audit/host-chain.h"
#include "base/fail.h"
#include "base/text.h"
#include "supervisor.h"

static int on_sigterm(sd_event_source *source, const struct signalfd_siginfo *info, void *userdata) {
    return supervisor_hear_stop(userdata);
}

static int supervise(Supervisor *supervisor) {
    int r = sd_event_new(&supervisor->event);
    if (r < 0)
        return fail(r, "cannot make an event loop: %m");
    r = sd_event_add_signal(supervisor->event, NULL, SIGTERM, on_sigterm, supervisor);
    if (r < 0)
        return fail(r, "cannot wait for signals: %m");
    r = host_chain_open();
    if (r < 0)
        return r;
    r = confine();
    if (r < 0)
        return fail_context(r, "the supervisor");
    r = sandbox_watch(supervisor);
    if (r < 0)
        return r;
    r = helpers_watch(supervisor);
    if (r < 0)
        return r;
    r = requests_listen(supervisor);
    if (r < 0)
        return r;
    /* If this fails, so will the `start` entry, and the caller learns why. */
    host_chain_prepare();
    r = start_watch(supervisor);
    if (r < 0)
        return r;
    return sd_event_loop(supervisor->event);
}

static int run(Supervisor *supervisor) {
    if (codec_receive(LAUNCHER_FD, &supervisor_setup_schema, &supervisor->setup, MSG_DONTWAIT) < 0)
        return fail(ENOMSG, "no setup on standard output; only `unitbox run` starts this program");

    int r = supervise(supervisor);
    supervisor->state = STATE_ENDING;
    if (r < 0)
        supervisor_stop(supervisor, CAUSE_HELPER_FAILED, EXIT_UNITBOX, SIGKILL, "%s", failure_message());
    return end(supervisor);
}

int main(void) {
    /* All that it holds lasts until the exit, which is when the kernel takes the sandbox down. */
    static Supervisor supervisor = {
        .ending = {.supervised = true},
        .control_fd = -1,
        .requests_fd = -1,
        .tokens_fd = -1,
        .publish_fd = -1,
        .journal_fd = -1,
        .terminal_fd = -1,
    };
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    if (run(&supervisor) >= 0)
        return EXIT_SUCCESS;

    AUTO_FREE char *message = text_escape(failure_message());
    sd_journal_print(LOG_ERR, "%s", message);
    return EXIT_FAILURE;
}
