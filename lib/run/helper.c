#include "run/helper.h"

#include <linux/sockios.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "run/secret.h"

/* systemd follows SIGTERM with SIGCONT. If that comes while LeakSanitizer stops the exiting process, it
 * cancels the stop and the check never ends. So a sanitizer build holds the signal, and takes it before it
 * exits. */
static void outwait_sigcont(bool exiting) {
#ifdef __SANITIZE_ADDRESS__
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, SIGCONT);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    if (exiting)
        sigtimedwait(&signals, NULL, &(struct timespec){.tv_nsec = 200000000});
#endif
}

/* journald looks up a sender's unit while it lives, and an entry without one counts as made up. It has done
 * so by the time it reads the greeting that systemd sent on this process's standard error. */
static void await_journald(void) {
    int unread;

    for (unsigned i = 0; i < 10000 && ioctl(STDERR_FILENO, SIOCOUTQ, &unread) == 0 && unread > 0; i++)
        poll(NULL, 0, 1);
}

static int read_setup(Helper *helper, Message *message) {
    HelperSetup *setup = &helper->setup;

    int r = helper_setup_decode(message, setup);
    if (r < 0)
        return r;
    secrets_use(&setup->secrets);
    r = fd_read_all(setup->trust_ca_fd, GIB, &helper->trust_ca, NULL);
    if (r < 0)
        return r;
    return policy_read_fd(setup->settings_fd, &helper->policy);
}

void helper_await(Message *ret, int flags) {
    /* _exit(), since a leak checker would race with systemd's stop. */
    if (channel_await(HELPER_CHANNEL_FD, ret, flags) == 0)
        _exit(EXIT_SUCCESS);
}

int helper_init(Helper *helper, const char *source, int flags) {
    CLEANUP(message_clear) Message message = {0};
    const HelperSetup *setup = &helper->setup;

    *helper = (Helper){0};
    outwait_sigcont(false);
    helper_await(&message, flags);
    if (!message_is(&message, &helper_setup_schema))
        return fail(ENOMSG, "no setup on standard input; only `unitbox run` starts this program");

    int r = read_setup(helper, &message);
    if (r < 0)
        return fail_context(r, "cannot read the setup");
    await_journald();
    return audit_new_for_helper(
        &(AuditSubject){setup->run, setup->invocation, setup->policy, setup->tenant, setup->parameters},
        source, setup->audit_head_fd, &helper->audit);
}

void helper_deinit(Helper *helper) {
    helper_setup_clear(&helper->setup);
    free(TAKE(helper->trust_ca));
    policy_free(TAKE(helper->policy));
    audit_free(TAKE(helper->audit));
    outwait_sigcont(true);
}

int helper_watch_stop(void) {
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    int fd = signalfd(-1, &signals, SFD_CLOEXEC);
    return fd < 0 ? fail(errno, "cannot wait for signals: %m") : fd;
}

bool helper_setup_waits(void) {
    CLEANUP(message_clear) Message message = {0};

    return channel_receive(HELPER_CHANNEL_FD, &message, MSG_PEEK | MSG_DONTWAIT) > 0 &&
           message_is(&message, &helper_setup_schema);
}

int helper_report_ready(const Strv *placeholders) {
    return helper_ready_send(HELPER_CHANNEL_FD, &(HelperReady){placeholders ? *placeholders : (Strv){0}});
}

void helper_report_failure(void) {
    AUTO_FREE char *reason = text_escape(failure_message());

    fprintf(stderr, "%s\n", reason);
    failure_send(HELPER_CHANNEL_FD, &(Failure){reason});
}

/* A channel that is closed with a message unread is reset, and the failure would be lost with it. */
void helper_report_failure_unread(void) {
    helper_report_failure();
    shutdown(HELPER_CHANNEL_FD, SHUT_RD);
    while (recv(HELPER_CHANNEL_FD, &(char){0}, 1, MSG_DONTWAIT) > 0)
        ;
}

int helper_report_done(const Strv *notes) {
    return helper_done_send(HELPER_CHANNEL_FD, &(HelperDone){notes ? *notes : (Strv){0}});
}

void helper_answer_rotation(const Rotation *rotation, int result) {
    AUTO_FREE char *failure = result < 0 ? xstrdup(failure_message()) : NULL;

    codec_send(rotation->reply_fd, &rotation_result_schema, &(RotationResult){result > 0, failure},
               MSG_DONTWAIT);
}
