/* The supervisor's side of lib/run/helper.h. A helper may have been taken over, so what it can say is
 * bounded.
 */

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/quantity.h"
#include "run/helper.h"
#include "supervisor.h"
#include "systemd/manager.h"

/* A run that may use the network gets its proxy by then even unasked, so that its first request need not
 * wait. */
#define PROXY_AHEAD_USEC (100 * USEC_PER_MSEC)
/* Longer than systemd gives a helper to stop and to run its own last stage. */
#define PATIENCE_MSEC (300 * 1000)
#define PARTING_MSEC 3000
#define MESSAGES_MAX 16
#define NOTES_MAX 32

static const struct {
    const char *unit, *title;
} kinds[N_HELPERS] = {
    [HELPER_PROXY] = {"egress", "proxy"},
    [HELPER_TOKEN] = {"token", "token helper"},
    [HELPER_SSH] = {"ssh", "SSH helper"},
    [HELPER_CACHE] = {"cache", "cache helper"},
};

static void set_died(HelperLink *link) {
    link->over = true;
    link->failure = xasprintf("its %s died; see journalctl -u unitbox-%s-%s", kinds[link->role].title,
                              kinds[link->role].unit, link->supervisor->setup.run);
}

static int hear_ready(HelperLink *link, Message *message) {
    CLEANUP(helper_ready_clear) HelperReady ready = {0};

    int r = helper_ready_decode(message, &ready);
    if (r < 0)
        return r;
    link->ready = true;
    if (link->role == HELPER_TOKEN)
        STRV_FOREACH (placeholder, &ready.placeholders)
            strv_add(&link->supervisor->claim.command.placeholders, placeholder);
    return 0;
}

static int hear_done(HelperLink *link, Message *message) {
    CLEANUP(helper_done_clear) HelperDone done = {0};

    int r = helper_done_decode(message, &done);
    if (r < 0)
        return r;
    link->over = true;
    for (size_t i = 0; i < done.notes.count && i < NOTES_MAX; i++)
        strv_add(&link->notes, done.notes.items[i]);
    return 0;
}

static int hear_failure(HelperLink *link, Message *message) {
    CLEANUP(failure_clear) Failure failure = {0};

    int r = failure_decode(message, &failure);
    if (r < 0)
        return r;
    link->over = true;
    if (link->supervisor->ending.started)
        link->failure = xasprintf("its %s failed: %s", kinds[link->role].title, failure.reason);
    else
        link->failure = TAKE(failure.reason);
    return 0;
}

/* Reads one message. Returns whether it was a Ping. */
static bool hear(HelperLink *link) {
    CLEANUP(message_clear) Message message = {0};
    int r = -EBADMSG;

    bool heard = channel_receive(link->fd, &message, MSG_DONTWAIT) > 0;
    if (heard && link->role == HELPER_SSH && message_is(&message, &refusal_notice_schema)) {
        if (++link->n_notices <= SSH_NOTICES_MAX)
            r = refusal_pass_on(link->supervisor, &message);
    } else if (heard && ++link->n_messages <= MESSAGES_MAX) {
        if (message_is(&message, &ping_schema))
            return true;
        if (message_is(&message, &helper_ready_schema))
            r = hear_ready(link, &message);
        else if (message_is(&message, &helper_done_schema))
            r = hear_done(link, &message);
        else if (message_is(&message, &failure_schema))
            r = hear_failure(link, &message);
    }
    if (r < 0)
        set_died(link);
    return false;
}

static int on_helper(sd_event_source *source, int fd, uint32_t events, void *userdata) {
    HelperLink *link = userdata;
    Supervisor *supervisor = link->supervisor;

    if (hear(link))
        return sandbox_hear_ping(supervisor);
    if (!link->over)
        return start_proceed(supervisor);

    /* If it has failed, that will be the cause. Otherwise systemd has stopped it. */
    source_stop(source);
    supervisor->ending.decided_on_symptom = supervisor->ending.decided.cause == CAUSE_NONE;
    return supervisor_hear_stop(supervisor);
}

static int launch_proxy(Supervisor *supervisor) {
    CLEANUP(unit_clear) Unit unit;
    AUTO_MANAGER manager = {0};

    supervisor->helpers[HELPER_PROXY].launched = true;
    unit_import(&unit, supervisor->setup.proxy_unit);
    unit_set_fd(&unit, "StandardInputFileDescriptor", supervisor->setup.proxy_input_fd);
    int r = manager_start(&manager, (Unit *[]){&unit}, 1);
    unit_clear(&unit);
    json_decref(TAKE(supervisor->setup.proxy_unit));
    closep(&supervisor->setup.proxy_input_fd);
    /* The request got through, but a daemon-reexec took the reply. */
    return r == -EEXIST ? 0 : r;
}

int helpers_watch(Supervisor *supervisor) {
    const SupervisorSetup *setup = &supervisor->setup;
    const int fds[N_HELPERS] = {setup->proxy_fd, setup->token_fd, setup->ssh_fd, setup->cache_fd};

    for (HelperRole role = 0; role < N_HELPERS; role++)
        supervisor->helpers[role] =
            (HelperLink){supervisor, role, fds[role], .launched = role != HELPER_PROXY && fds[role] >= 0};
    for (HelperLink *link = supervisor->helpers; link < supervisor->helpers + N_HELPERS; link++) {
        int r = link->fd < 0 ? 0 : supervisor_watch(supervisor, link->fd, on_helper, link);
        if (r < 0)
            return r;
    }
    return setup->start_proxy ? launch_proxy(supervisor) : 0;
}

/* `secrets` is the claim's, and is cleared: only the helper keeps them open. */
static int configure(HelperLink *link, Secrets *secrets, int tokens_fd, int revocations_fd) {
    const Supervisor *supervisor = link->supervisor;
    const Run *run = supervisor->run;
    AUTO_CLOSE int rotations = -1;

    int r = link->role == HELPER_TOKEN || link->role == HELPER_SSH
                ? channel_pair(&link->rotations_fd, &rotations)
                : 0;
    if (r < 0)
        return r;

    int audit_head_fd = audit_add_helper(supervisor->audit, kinds[link->role].unit);
    if (audit_head_fd < 0)
        return audit_head_fd;

    const HelperSetup setup = {
        .run = run->name,
        .invocation = run->invocation,
        .policy = run->policy,
        .tenant = run->tenant,
        .parameters = run->parameters,
        .settings_fd = supervisor->claim.helper_settings_fd,
        .trust_ca_fd = supervisor->claim.trust_ca_fd,
        .audit_head_fd = audit_head_fd,
        .secrets = *secrets,
        .tokens_fd = tokens_fd,
        .revocations_fd = revocations_fd,
        .rotations_fd = rotations,
    };

    link->configured = true;
    r = helper_setup_send(link->fd, &setup);
    secrets_clear(secrets);
    /* It is gone, which the end of its channel tells. */
    return r == -EPIPE ? 0 : r;
}

static int configure_token(Supervisor *supervisor) {
    AUTO_CLOSE int tokens = -1, revocations = memfd_create("revocations", MFD_CLOEXEC);

    if (revocations < 0)
        return fail(errno, "cannot make a file in memory: %m");
    int r = channel_pair(&tokens, &supervisor->tokens_fd);
    if (r < 0)
        return r;
    return configure(&supervisor->helpers[HELPER_TOKEN], &supervisor->claim.token_secrets, tokens,
                     revocations);
}

int helpers_configure(Supervisor *supervisor) {
    int r = supervisor->helpers[HELPER_TOKEN].launched ? configure_token(supervisor) : 0;
    if (r >= 0 && supervisor->helpers[HELPER_SSH].launched)
        r = configure(&supervisor->helpers[HELPER_SSH], &supervisor->claim.ssh_secrets, -1, -1);
    if (r < 0 || !supervisor->helpers[HELPER_CACHE].launched)
        return r;
    return configure(&supervisor->helpers[HELPER_CACHE], &(Secrets){0}, -1, -1);
}

bool helpers_are_ready(const Supervisor *supervisor) {
    for (HelperRole role = HELPER_TOKEN; role < N_HELPERS; role++)
        if (supervisor->helpers[role].launched && !supervisor->helpers[role].ready)
            return false;
    return true;
}

static int start_proxy(Supervisor *supervisor) {
    HelperLink *link = &supervisor->helpers[HELPER_PROXY];
    AUTO_CLOSE int budgets = -1, questions = -1, refusals = -1;

    if (link->configured || link->over)
        return 0;
    int r = budgets_watch(supervisor, &budgets);
    if (r < 0)
        return r;
    r = refusals_watch(supervisor, &refusals);
    if (r < 0)
        return r;
    r = questions_watch(supervisor, &questions);
    if (r < 0)
        return r;

    const ProxySockets sockets = {supervisor->sandbox.listeners,
                                  supervisor->control_fd,
                                  supervisor->publish_fd,
                                  budgets,
                                  questions,
                                  refusals};
    r = configure(link, &supervisor->claim.proxy_secrets, supervisor->tokens_fd, -1);
    closep(&supervisor->tokens_fd);
    if (r < 0)
        return r;
    r = proxy_sockets_send(link->fd, &sockets);
    if (r < 0 && r != -EPIPE)
        return r;
    return link->launched ? 0 : launch_proxy(supervisor);
}

static int on_demand(sd_event_source *source, int fd, uint32_t events, void *userdata) {
    source_stop(source);
    return start_proxy(userdata);
}

static int on_proxy_due(sd_event_source *source, uint64_t now, void *userdata) {
    return start_proxy(userdata);
}

int helpers_await_demand(Supervisor *supervisor) {
    const FdList *listeners = &supervisor->sandbox.listeners;

    int r = supervisor_watch(supervisor, supervisor->control_fd, on_demand, supervisor);
    for (size_t i = 0; r >= 0 && i < listeners->count; i++)
        r = supervisor_watch(supervisor, listeners->items[i], on_demand, supervisor);
    if (r >= 0)
        r = supervisor_watch(supervisor, supervisor->publish_fd, on_demand, supervisor);
    if (r < 0 || !supervisor->claim.has_network)
        return r;
    return supervisor_after(supervisor, PROXY_AHEAD_USEC, on_proxy_due);
}

/* What the command sent just before it ended must still be passed on, or be audited as refused. */
static bool traffic_waits(const Supervisor *supervisor) {
    const FdList *listeners = &supervisor->sandbox.listeners;
    AUTO_FREE struct pollfd *fds = xcalloc(listeners->count + 1, sizeof(*fds));

    for (size_t i = 0; i < listeners->count; i++)
        fds[i] = (struct pollfd){listeners->items[i], POLLIN};
    fds[listeners->count] = (struct pollfd){supervisor->publish_fd, POLLIN};
    return poll(fds, listeners->count + 1, 0) > 0;
}

static bool await_end(HelperLink *link, int patience_msec) {
    while (link->configured && !link->over) {
        if (TEMP_FAILURE_RETRY(poll(&(struct pollfd){link->fd, POLLIN}, 1, patience_msec)) <= 0)
            return false;
        hear(link);
    }
    return true;
}

char *helpers_finish(Supervisor *supervisor) {
    HelperLink *proxy = &supervisor->helpers[HELPER_PROXY];
    char *failure = NULL;

    if (supervisor->ending.started && traffic_waits(supervisor) && start_proxy(supervisor) < 0)
        failure = xstrdup(failure_message());
    /* What the proxy still sends needs the tokens, but one that hangs must not keep them alive. */
    if (proxy->configured)
        shutdown(proxy->fd, SHUT_WR);
    await_end(proxy, PARTING_MSEC);
    for (HelperLink *link = supervisor->helpers; link < supervisor->helpers + N_HELPERS; link++)
        if (link->configured)
            shutdown(link->fd, SHUT_WR);

    for (HelperLink *link = supervisor->helpers; link < supervisor->helpers + N_HELPERS; link++) {
        if (!await_end(link, PATIENCE_MSEC))
            set_died(link);

        STRV_FOREACH (note, &link->notes)
            run_add_note(supervisor->run, "%s", note);
        /* A stop may reach a proxy before that can answer it. */
        bool only_stopped = link->role == HELPER_PROXY && supervisor->systemd_stopped && !link->ready;
        if (!failure && !only_stopped)
            failure = TAKE(link->failure);
    }
    return failure;
}
