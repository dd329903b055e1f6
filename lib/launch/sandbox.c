#include "launch/sandbox.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "ipc/messages.h"
#include "run/live.h"
#include "run/record.h"
#include "run/units.h"
#include "trust/trust.h"

#define INPUT "StandardInputFileDescriptor"
#define OUTPUT "StandardOutputFileDescriptor"
#define LINGER_USEC (2 * USEC_PER_SEC)

void sandbox_clear(Sandbox *sandbox) {
    while (sandbox->fds.count > 0)
        closep(&sandbox->fds.items[--sandbox->fds.count]);
    free(TAKE(sandbox->fds.items));
}

/* The sandbox keeps both ends. */
static int make_channel(Sandbox *sandbox, int *ret_near, int *ret_far) {
    int r = channel_pair(ret_near, ret_far);
    if (r < 0)
        return r;
    fd_list_add(&sandbox->fds, *ret_near);
    fd_list_add(&sandbox->fds, *ret_far);
    return 0;
}

/* `unit` is NULL for a helper that the run does not have. */
static int connect_unit(Sandbox *sandbox, Unit *unit, const char *stream, int *ret_near) {
    int far;

    if (!unit)
        return 0;
    int r = make_channel(sandbox, ret_near, &far);
    if (r < 0)
        return r;
    unit_set_fd(unit, stream, far);
    return 0;
}

static int set_up_agent(const Launch *launch, Sandbox *sandbox, SupervisorSetup *supervisor) {
    const ProcessPolicy *process = &launch->policy->process;
    InitSetup init = {
        .nested_sandbox = process->nested_sandbox,
        .full_ptrace = strv_contains(&process->system_calls, "ptrace") ||
                       strv_contains(&process->system_calls, "@debug"),
    };
    StageSetup stage = {
        .pooled = launch->request->pooled,
        .keeps_changes = launch_keeps_changes(launch) || launch->run->home,
        .base = launch->run->base,
        .base_fd = launch->paths.base.fd,
    };

    AUTO_CLOSE int settings = stage.settings_fd = policy_to_memfd(launch->policy, NULL);
    if (settings < 0)
        return settings;
    int r = make_channel(sandbox, &init.stage_fd, &stage.init_fd);
    if (r < 0)
        return r;
    r = connect_unit(sandbox, launch->plan.agent, INPUT, &supervisor->init_fd);
    if (r < 0)
        return r;
    r = connect_unit(sandbox, launch->plan.agent, OUTPUT, &supervisor->stage_fd);
    if (r < 0)
        return r;
    r = init_setup_send(supervisor->init_fd, &init);
    if (r < 0)
        return r;
    return stage_setup_send(supervisor->stage_fd, &stage);
}

static int set_up_helpers(const Launch *launch, Sandbox *sandbox, SupervisorSetup *supervisor) {
    int r = make_channel(sandbox, &supervisor->proxy_fd, &supervisor->proxy_input_fd);
    if (r < 0)
        return r;
    r = connect_unit(sandbox, launch->plan.token, INPUT, &supervisor->token_fd);
    if (r < 0)
        return r;
    r = connect_unit(sandbox, launch->plan.ssh, INPUT, &supervisor->ssh_fd);
    if (r < 0)
        return r;
    return connect_unit(sandbox, launch->plan.cache, INPUT, &supervisor->cache_fd);
}

static int set_up_supervisor(Launch *launch, Sandbox *sandbox, const SupervisorSetup *setup) {
    int far;

    int r = channel_pair(&launch->supervisor_fd, &far);
    if (r < 0)
        return r;
    fd_list_add(&sandbox->fds, far);
    unit_set_fd(launch->plan.supervisor, OUTPUT, far);
    r = supervisor_setup_send(launch->supervisor_fd, setup);
    if (r < 0)
        return r;

    int live = live_create(launch->run->invocation, launch->policy);
    if (live < 0)
        return live;
    fd_list_add(&sandbox->fds, live);
    unit_set_fd(launch->plan.supervisor, INPUT, live);
    return 0;
}

int sandbox_prepare(Launch *launch, Sandbox *sandbox) {
    int r = launch_plan(launch);
    if (r < 0)
        return r;

    AUTO_JSON json_t *proxy_unit = unit_export(launch->plan.egress);
    SupervisorSetup setup = {
        .run = launch->run->name,
        .invocation = launch->run->invocation,
        .pooled = launch->request->pooled,
        .proxy_unit = proxy_unit,
        .start_proxy = launch->request->pooled && policy_has_network(launch->policy),
    };
    r = set_up_agent(launch, sandbox, &setup);
    if (r < 0)
        return r;
    r = set_up_helpers(launch, sandbox, &setup);
    if (r < 0)
        return r;
    sandbox->stage_fd = setup.stage_fd;
    sandbox->proxy_fd = setup.proxy_fd;
    return set_up_supervisor(launch, sandbox, &setup);
}

static bool name_is_in_use(const Run *run) {
    CLEANUP(run_list_clear) RunList alive = {0};

    if (record_list(LIVE_DIR, &alive) < 0)
        return true;
    for (size_t i = 0; i < alive.count; i++) {
        const Run *other = alive.items[i];

        if (streq(other->name, run->name) && !run_has_ended(other) &&
            !streq(other->invocation, run->invocation))
            return true;
    }
    return false;
}

static int start_units(Launch *launch) {
    uint64_t deadline = now_usec(CLOCK_MONOTONIC) + LINGER_USEC;
    int r;

    /* The units of a run that has just ended linger for a moment; systemd signals when they go. */
    while ((r = manager_start(&launch->manager, launch->plan.units, launch->plan.count - 1)) == -EEXIST) {
        AUTO_FREE char *unit = NULL;

        /* The request got through, but a daemon-reexec took the reply. */
        if (run_find_unit(&launch->manager, launch->run, &unit) > 0)
            return 0;
        if (name_is_in_use(launch->run) || now_usec(CLOCK_MONOTONIC) > deadline)
            return fail(r, "the name '%s' is in use by another run", launch->run->name);
        manager_await_news(&launch->manager, 100 * USEC_PER_MSEC);
    }
    return r;
}

/* Even without a rule, since one may be added while the run is alive. */
static int send_authority(const Launch *launch, const Sandbox *sandbox) {
    CLEANUP(authority_clear) Authority authority = {0};
    AUTO_FREE char *roots = NULL;

    int r = trust_public_roots(launch->policy, launch->trust_ca, &roots);
    if (r < 0)
        return r;
    r = trust_make_ca(launch->run->name, &authority.key, &authority.certificate);
    if (r < 0)
        return r;
    r = authority_send(sandbox->proxy_fd, &authority);
    explicit_bzero(authority.key, strlen(authority.key));
    if (r < 0)
        return r;

    AUTO_JSON json_t *files = trust_files(authority.certificate, roots);
    AUTO_CLOSE int files_fd = json_to_memfd(files);
    if (files_fd < 0)
        return files_fd;
    r = stage_files_send(sandbox->stage_fd, &(StageFiles){files_fd});
    /* The unit has failed already, which is the supervisor's to explain. */
    return r == -EPIPE ? 0 : r;
}

int sandbox_start(Launch *launch, Sandbox *sandbox) {
    int r = start_units(launch);
    manager_close(&launch->manager);
    if (r < 0) {
        /* Before the live file, or the run would be found lost. */
        record_remove(launch->run);
        live_remove(launch->run->invocation);
        return r;
    }
    return send_authority(launch, sandbox);
}
