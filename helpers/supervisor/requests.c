/* The supervisor's socket. Only root can reach it, and the broker has checked that the caller owns the run. A
 * request that fails leaves the run as it was. */

#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/quantity.h"
#include "run/live.h"
#include "run/record.h"
#include "supervisor.h"
#include "systemd/cgroup.h"

#define FREEZE_USEC (10 * USEC_PER_SEC)

static int listen_at(struct sockaddr_un address) {
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return fail(errno, "cannot make a socket: %m");
    if (bind(fd, &address, sizeof(address)) < 0)
        return fail(errno, "cannot create %s: %m", address.sun_path);
    if (listen(fd, SOMAXCONN) < 0)
        return fail(errno, "cannot listen on %s: %m", address.sun_path);
    return take_fd(&fd);
}

int requests_listen(Supervisor *supervisor) {
    supervisor->control_fd = listen_at(live_control_address(supervisor->setup.invocation));
    if (supervisor->control_fd < 0)
        return supervisor->control_fd;
    supervisor->requests_fd = listen_at(live_supervisor_address(supervisor->setup.invocation));
    if (supervisor->requests_fd < 0)
        return supervisor->requests_fd;
    return channel_pair(&supervisor->publishers_fd, &supervisor->publish_fd);
}

int supervisor_freeze(const Supervisor *supervisor, bool paused) {
    return cgroup_freeze(supervisor->sandbox.cgroup, paused || captures_hold(supervisor), FREEZE_USEC);
}

int supervisor_set_paused(Supervisor *supervisor, bool paused) {
    if (supervisor->run->paused == paused)
        return 0;
    int r = supervisor_freeze(supervisor, paused);
    if (r < 0)
        return r;
    supervisor->run->paused = paused;
    /* Only for `list` and `status` to show. */
    record_write(supervisor->run);
    return 0;
}

static int hear_exec(Supervisor *supervisor, Message *message) {
    CLEANUP(exec_request_clear) ExecRequest request = {0};

    int r = exec_request_decode(message, &request);
    return r < 0 ? r : exec_start(supervisor, &request);
}

static int hear_attach(Supervisor *supervisor, Message *message) {
    CLEANUP(attach_request_clear) AttachRequest request = {0};

    int r = attach_request_decode(message, &request);
    return r < 0 ? r : terminal_attach(supervisor, &request);
}

static int hear_pause(Supervisor *supervisor, Message *message) {
    PauseRequest request = {0};

    int r = pause_request_decode(message, &request);
    if (r < 0 || request.paused == supervisor->run->paused)
        return r;
    r = supervisor_set_paused(supervisor, request.paused);
    if (r < 0)
        return r;
    return run_audit_access(supervisor->audit, request.caller, request.paused ? "pause" : "resume", NULL);
}

static int hear_publish(Supervisor *supervisor, Message *message) {
    PublishRequest request = {0};

    int r = publish_request_decode(message, &request);
    if (r < 0)
        return r;
    r = run_audit_access(supervisor->audit, request.caller, "publish",
                         format_number(request.inner_port).text);
    if (r < 0)
        return r;
    return ports_publish(supervisor, request.inner_port);
}

static int hear_reload(Supervisor *supervisor, Message *message) {
    const ReloadChannels channels = {supervisor->claim.stage.settings_fd,
                                     supervisor->helpers[HELPER_TOKEN].rotations_fd,
                                     supervisor->helpers[HELPER_SSH].rotations_fd};
    CLEANUP(reload_request_clear) ReloadRequest request = {0};

    int r = reload_request_decode(message, &request);
    return r < 0 ? r : codec_send(request.reply_fd, &reload_channels_schema, &channels, MSG_DONTWAIT);
}

/* Returns the Result's port, or 0. */
static int hear(Supervisor *supervisor, Message *message) {
    static const struct {
        const Schema *schema;
        int (*hear)(Supervisor *supervisor, Message *message);
    } requests[] = {
        {&exec_request_schema, hear_exec},       {&attach_request_schema, hear_attach},
        {&pause_request_schema, hear_pause},     {&publish_request_schema, hear_publish},
        {&capture_request_schema, capture_hear}, {&reload_request_schema, hear_reload},
    };

    if (supervisor->ending.decided.cause != CAUSE_NONE)
        return fail(ESRCH, "it is ending");
    for (size_t i = 0; i < ELEMENTS(requests); i++)
        if (message_is(message, requests[i].schema))
            return requests[i].hear(supervisor, message);
    return fail(ENOTSUP, "it was started by an earlier unitbox, which cannot do that");
}

static int on_connection(sd_event_source *source, int listener, uint32_t events, void *userdata) {
    CLEANUP(message_clear) Message message = {0};
    const struct timeval patience = {.tv_sec = 5};

    AUTO_CLOSE int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) < 0 ||
        channel_receive(fd, &message, 0) <= 0)
        return 0;

    int r = hear(userdata, &message);
    AUTO_FREE char *failure = r < 0 ? xstrdup(failure_message()) : NULL;
    codec_send(fd, &result_schema, &(Result){failure, r > 0 ? (uint64_t)r : NUMBER_UNKNOWN}, MSG_DONTWAIT);
    return idle_review(userdata);
}

int requests_watch(Supervisor *supervisor) {
    return supervisor_watch(supervisor, supervisor->requests_fd, on_connection, supervisor);
}
