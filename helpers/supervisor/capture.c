/* A capture seals the changes of a live run. unitbox-changes does the work and reports to whoever asked; the
 * supervisor only keeps the run still meanwhile, and goes on with its loop.
 *
 * The job sends a Ping when it is ready to read, which freezes the run, and another when it has read all,
 * which thaws it. Each is answered with a Result. If the job dies, its channel closes and the run thaws too.
 * If the run is stopped first, we close the channel, and the job throws away what it has read. */

#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "changes/job.h"
#include "supervisor.h"

struct Capture {
    Supervisor *supervisor;
    Capture *next;
    sd_event_source *source; /* it owns the job's channel */
    bool holds;
};

bool captures_hold(const Supervisor *supervisor) {
    for (const Capture *capture = supervisor->captures; capture; capture = capture->next)
        if (capture->holds)
            return true;
    return false;
}

static int set_hold(Capture *capture, bool holds) {
    capture->holds = holds;
    int r = supervisor_freeze(capture->supervisor, capture->supervisor->run->paused);
    if (r < 0)
        capture->holds = false;
    return r;
}

static int capture_end(Capture *capture) {
    Capture **link = &capture->supervisor->captures;

    sd_event_source_disable_unref(capture->source);
    int r = capture->holds ? set_hold(capture, false) : 0;
    while (*link != capture)
        link = &(*link)->next;
    *link = capture->next;
    free(capture);
    return r;
}

void captures_cancel(Supervisor *supervisor) {
    while (supervisor->captures)
        capture_end(supervisor->captures);
}

static int on_message(sd_event_source *source, int fd, uint32_t events, void *userdata) {
    Capture *capture = userdata;
    Ping ping = {0};

    if (codec_receive(fd, &ping_schema, &ping, MSG_DONTWAIT) < 0)
        return capture_end(capture);
    const bool thaws = capture->holds;
    int r = set_hold(capture, !thaws);
    AUTO_FREE char *failure = r < 0 ? xstrdup(failure_message()) : NULL;
    codec_send(fd, &result_schema, &(Result){failure, NUMBER_UNKNOWN}, MSG_DONTWAIT);
    /* A run that cannot be thawed is ended. */
    return thaws ? r : 0;
}

static int watch(Supervisor *supervisor, int *channel_fd) {
    AUTO_FREE Capture *capture = xcalloc(1, sizeof(Capture));

    *capture = (Capture){supervisor, supervisor->captures};
    int r = sd_event_add_io(supervisor->event, &capture->source, *channel_fd, EPOLLIN, on_message, capture);
    if (r < 0)
        return fail(r, "cannot add to the event loop: %m");
    sd_event_source_set_exit_on_failure(capture->source, true);
    sd_event_source_set_io_fd_own(capture->source, true);
    take_fd(channel_fd);
    supervisor->captures = TAKE(capture);
    return 0;
}

static int start_job(Supervisor *supervisor, const CaptureRequest *request) {
    AUTO_FREE char *id = xasprintf("%s-%08x", supervisor->run->invocation, arc4random());
    AUTO_CLOSE int channel = -1, input = -1;

    AUTO_CLOSE int record = run_to_memfd(supervisor->run);
    if (record < 0)
        return record;
    int r = channel_pair(&channel, &input);
    if (r < 0)
        return r;
    const ChangesJob job = {record, supervisor->claim.stage.settings_fd, supervisor->sandbox.scratch_fd,
                            supervisor->layers, .writes_head_fd = -1};
    r = capture_job_send(channel, &(CaptureJob){job, request->is_fork, request->report_fd});
    if (r < 0)
        return r;
    supervisor->has_captured = true;
    r = changes_job_start(supervisor->run->name, id, input);
    if (r < 0)
        return r;
    return watch(supervisor, &channel);
}

int capture_hear(Supervisor *supervisor, Message *message) {
    CLEANUP(capture_request_clear) CaptureRequest request = {0};

    int r = capture_request_decode(message, &request);
    if (r < 0)
        return r;
    if (!supervisor->claim.keeps_changes)
        return fail(EINVAL, "it keeps no changes, as it has Changes=discard");
    r = run_audit_access(supervisor->audit, request.caller, "capture", request.purpose);
    if (r < 0)
        return r;
    return start_job(supervisor, &request);
}
