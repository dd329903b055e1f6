/* From the launcher's claim to the command's start. */

#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/quantity.h"
#include "base/text.h"
#include "run/record.h"
#include "run/start-times.h"
#include "supervisor.h"

/* A warm command that ends sooner has the processors to itself: the stage's exit wakes systemd. */
#define STAGE_LINGERS_USEC (50 * USEC_PER_MSEC)

static int audit_start(const Supervisor *supervisor) {
    const Run *run = supervisor->run;
    Formatted caller = format_number(run->caller.uid);

    return audit_emit(supervisor->audit, AUDIT_START,
                      AUDIT_FIELDS({"CALLER", caller.text}, {"POLICY_HASH", run->policy_hash},
                                   {"BASE", run->base ?: "host"}, {"WORKSPACE", run->workspace},
                                   {"PROGRAM", run->program}),
                      "Run %s of %s starts under policy %s, for user %s%s%s", run->name,
                      *run->program ? run->program : "no command", run->policy, caller.text,
                      run->workspace ? ", in " : "", run->workspace ?: "");
}

static int audit_callers_files(const Supervisor *supervisor, const char *action, const Strv *paths) {
    Formatted caller = format_number(supervisor->run->caller.uid);

    STRV_FOREACH (path, paths) {
        int r = audit_emit(supervisor->audit, AUDIT_ACCESS,
                           AUDIT_FIELDS({"CALLER", caller.text}, {"ACTION", action}, {"DETAIL", path}),
                           "The run %s %s of user %s",
                           streq(action, "import") ? "gets a copy of" : "may read", path, caller.text);
        if (r < 0)
            return r;
    }
    return 0;
}

static int begin_audit(Supervisor *supervisor) {
    int r = run_open_audit(supervisor->run, "supervisor", &supervisor->audit);
    if (r < 0)
        return r;
    r = audit_start(supervisor);
    if (r < 0)
        return r;
    r = audit_callers_files(supervisor, "show", &supervisor->run->shown);
    if (r < 0)
        return r;
    return audit_callers_files(supervisor, "import", &supervisor->run->imported);
}

static int take_claim(Supervisor *supervisor, Message *message) {
    Claim *claim = &supervisor->claim;

    int r = claim_decode(message, claim);
    if (r < 0)
        return r;
    r = run_read_fd(claim->stage.record_fd, &supervisor->run);
    if (r < 0)
        return r;
    supervisor->ending.memory_max = claim->memory_max;
    supervisor->ending.tasks_max = claim->tasks_max;
    return begin_audit(supervisor);
}

static int instruct_stage(Supervisor *supervisor) {
    StageClaim *claim = &supervisor->claim.stage;

    claim->cache_fd = supervisor->helpers[HELPER_CACHE].fd;
    claim->ssh_fd = supervisor->helpers[HELPER_SSH].fd;
    int r = stage_claim_send(supervisor->setup.stage_fd, claim);
    claim->cache_fd = claim->ssh_fd = -1;
    closep(&claim->record_fd);
    closep(&claim->read_only_fd);
    closep(&claim->workspace_fd);
    closep(&claim->progress_fd);
    /* Then the stage has failed, and its own message says why. */
    return r == -EPIPE ? 0 : r;
}

static int begin(Supervisor *supervisor, Message *message) {
    supervisor->state = STATE_STARTING;

    int r = take_claim(supervisor, message);
    if (r < 0)
        return r;
    r = helpers_configure(supervisor);
    if (r < 0)
        return r;
    r = caller_relay_progress(supervisor);
    if (r < 0)
        return r;
    r = instruct_stage(supervisor);
    if (r < 0)
        return r;
    return caller_watch(supervisor);
}

static int receive_from_launcher(Message *ret, int flags) {
    int r = channel_receive(LAUNCHER_FD, ret, flags);
    return r == 0 ? fail(EPIPE, "its launcher went away") : r;
}

static int on_launcher(sd_event_source *source, int fd, uint32_t events, void *userdata) {
    CLEANUP(message_clear) Message message = {0};
    Supervisor *supervisor = userdata;

    int r = receive_from_launcher(&message, MSG_DONTWAIT);
    if (r < 0)
        return r;
    if (message_is(&message, &ping_schema))
        return sandbox_ping(supervisor);
    source_stop(source);
    return begin(supervisor, &message);
}

int start_watch(Supervisor *supervisor) {
    CLEANUP(message_clear) Message message = {0};

    if (supervisor->setup.pooled)
        return supervisor_watch(supervisor, LAUNCHER_FD, on_launcher, supervisor);

    /* Before any news of the units: a helper that has failed can say why only once it has its setup. */
    int r = receive_from_launcher(&message, 0);
    if (r < 0)
        return r;
    return begin(supervisor, &message);
}

void start_collect(Supervisor *supervisor) {
    CLEANUP(message_clear) Message message = {0};

    /* A pool's launcher starts cold instead, unless its claim is here by now. A cold one's is on its way. */
    if (supervisor->setup.pooled)
        shutdown(LAUNCHER_FD, SHUT_RDWR);
    while (channel_receive(LAUNCHER_FD, &message, 0) > 0 && !message_is(&message, &claim_schema))
        message_clear(&message);

    if (message.body)
        take_claim(supervisor, &message);
    else if (!supervisor->setup.pooled && record_load(supervisor->setup.invocation, &supervisor->run) >= 0)
        begin_audit(supervisor);
}

static int on_time_limit(sd_event_source *source, uint64_t now, void *userdata) {
    Supervisor *supervisor = userdata;

    return supervisor_stop(supervisor, CAUSE_TIME_LIMIT, EXIT_TIME_LIMIT, SIGTERM,
                           "it reached its time limit (RuntimeMaxSec=%s)",
                           format_duration(supervisor->claim.runtime_max_usec).text);
}

/* With that the agent's unit is active, and systemd's own clock for RuntimeMaxSec= runs behind ours. */
static int release_stage(sd_event_source *source, uint64_t now, void *userdata) {
    const Supervisor *supervisor = userdata;

    shutdown(supervisor->setup.stage_fd, SHUT_WR);
    return 0;
}

static int watch_running(Supervisor *supervisor) {
    bool lingers = supervisor->setup.pooled && !supervisor->run->detached;

    int r = supervisor_after(supervisor, supervisor->claim.runtime_max_usec, on_time_limit);
    if (r < 0)
        return r;
    r = supervisor_after(supervisor, lingers ? STAGE_LINGERS_USEC : 0, release_stage);
    if (r < 0)
        return r;
    r = requests_watch(supervisor);
    if (r < 0)
        return r;
    r = helpers_await_demand(supervisor);
    if (r < 0)
        return r;
    return storage_watch(supervisor);
}

static int audit_home(const Supervisor *supervisor) {
    const Layers *layers = &supervisor->layers;
    const Formatted files = format_number(layers->home_files);

    return audit_emit(supervisor->audit, AUDIT_HOME_READ,
                      AUDIT_FIELDS({"HOME", supervisor->run->home}, {"FILES", files.text},
                                   {"BYTES", format_number(layers->home_bytes).text}),
                      "Home: given %s saved file%s, %s", files.text, layers->home_files == 1 ? "" : "s",
                      format_size(layers->home_bytes).text);
}

int start_proceed(Supervisor *supervisor) {
    if (supervisor->state != STATE_STARTING || !supervisor->view_ready || !helpers_are_ready(supervisor))
        return 0;

    int r = supervisor->claim.publishes ? ports_publish(supervisor, 0) : 0;
    if (r < 0)
        return r;
    r = supervisor->run->home ? audit_home(supervisor) : 0;
    if (r < 0)
        return r;
    r = output_start(supervisor);
    if (r < 0)
        return r;
    r = sandbox_spawn(supervisor);
    if (r < 0)
        return r;
    r = supervisor->run->detached && supervisor->claim.command.terminal ? terminal_start(supervisor) : 0;
    if (r < 0)
        return r;
    r = caller_tell_started(supervisor->claim.control_fd, &supervisor->command);
    if (r < 0)
        return r;
    start_times_add(supervisor->run);
    return watch_running(supervisor);
}
