/* unitbox-overlay: a root stage that runs beside init in the agent's unit. It builds the agent's world and
 * checks every boundary. Until it has said so, the supervisor starts no command.
 *
 * The view has two halves: the sandbox's, which needs only the policy, and the caller's: the workspace, the
 * caches and the ReadOnly= paths. In a pool the first is finished before the claim. A cold start makes both
 * while systemd is still setting up init. */

#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "audit/stored.h"
#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/privileges.h"
#include "base/text.h"
#include "network.h"
#include "scratch.h"
#include "systemd/cgroup.h"
#include "verify.h"
#include "view/view.h"

#define SUPERVISOR_FD STDOUT_FILENO

typedef struct Setup {
    Stage stage;
    Agent agent;
    Scratch scratch;
    View view;
    StageReady ready;
    bool init_spoke; /* its failure is its own report */
} Setup;

static int open_agent(Agent *agent) {
    const char *text = getenv("MAINPID");
    uint64_t pid = 0;

    if (!text || parse_number(text, 2, INT32_MAX, &pid) < 0)
        return fail(ESRCH, "systemd could not set up the main process");
    agent->pid = (pid_t)pid;
    agent->pidfd = pidfd_open(agent->pid, 0);
    if (agent->pidfd < 0)
        return fail(ESRCH, "systemd could not set up the main process");
    snprintf(agent->proc, sizeof(agent->proc), "/proc/%d", agent->pid);
    return 0;
}

/* Root stages start inside RootDirectory= too. */
static int enter_host(void) {
    AUTO_CLOSE int host = pidfd_open(1, 0);
    if (host < 0)
        return fail(errno, "cannot open PID 1: %m");
    if (setns(host, CLONE_NEWNS) < 0)
        return fail(errno, "cannot enter the host's mount namespace: %m");
    return 0;
}

static int take_setup(Stage *stage) {
    if (codec_receive(SUPERVISOR_FD, &stage_setup_schema, &stage->setup, MSG_DONTWAIT) < 0)
        return fail(ENOMSG, "no setup on standard output; only `unitbox run` starts this program");
    if (stage->setup.base_fd >= 0)
        stage->paths.base = (ResolvedPath){take_fd(&stage->setup.base_fd), xstrdup(stage->setup.base)};
    return policy_read_fd(stage->setup.settings_fd, &stage->policy);
}

static int make_network(Setup *setup) {
    int r = verify_own_network();
    if (r < 0)
        return r;
    r = network_capture();
    if (r < 0)
        return r;
    return network_listen(&setup->stage.policy->network, &setup->ready.listeners);
}

static int add_trust_files(Setup *setup) {
    CLEANUP(stage_files_clear) StageFiles given = {0};
    AUTO_JSON json_t *files = NULL;

    int r = stage_files_receive(SUPERVISOR_FD, &given);
    if (r < 0)
        return r;
    r = json_read_fd(given.files_fd, &files);
    if (r < 0)
        return r;
    return view_add_files(&setup->view, files);
}

/* All that needs nothing of init. */
static int build(Setup *setup) {
    Stage *stage = &setup->stage;

    int r = make_network(setup);
    if (r < 0)
        return r;
    r = scratch_make(&setup->scratch, stage->policy->limits.scratch_max, stage->setup.keeps_changes);
    if (r < 0)
        return r;
    r = view_init(&setup->view, stage, setup->scratch.mount_fd);
    if (r < 0)
        return r;
    r = view_add_base(&setup->view);
    if (r < 0)
        return r;
    return add_trust_files(setup);
}

/* systemd leaves this stage in the run's group, whose number is the user's too. With that the view can be
 * finished while init is still being set up; verify_agent() then insists on the same. */
static bool foresee_agent(Agent *agent) {
    gid_t group;

    if (getgroups(1, &group) != 1 || !uid_is_dynamic(group) || cgroup_of("/proc/self", &agent->cgroup) < 0)
        return false;
    agent->uid = agent->gid = group;
    return true;
}

static int await_init(Setup *setup) {
    struct pollfd fds[] = {{setup->stage.setup.init_fd, POLLIN}, {setup->agent.pidfd, POLLIN}};
    CLEANUP(message_clear) Message message = {0};
    CLEANUP(failure_clear) Failure failure = {0};
    InitReady ready = {0};

    if (TEMP_FAILURE_RETRY(poll(fds, ELEMENTS(fds), -1)) < 0)
        return fail(errno, "cannot wait for init: %m");
    if (channel_receive(fds[0].fd, &message, MSG_DONTWAIT) <= 0)
        return fail(ESRCH, "systemd could not set up the main process");
    if (message_is(&message, &failure_schema) && failure_decode(&message, &failure) >= 0) {
        setup->init_spoke = true;
        return fail(EIO, "%s", failure.reason);
    }
    if (init_ready_decode(&message, &ready) < 0 || ready.pid != (unsigned)setup->agent.pid)
        return fail(ESRCH, "the main process is not the one that systemd named");
    return 0;
}

static int verify(Setup *setup) {
    int r = await_init(setup);
    if (r < 0)
        return r;
    r = verify_agent(&setup->agent, setup->stage.policy);
    if (r < 0)
        return r;
    return verify_limits(&setup->agent, &setup->stage.policy->limits);
}

static int read_claim(Stage *stage, Message *message) {
    StageClaim *claim = &stage->claim;

    int r = stage_claim_decode(message, claim);
    if (r < 0)
        return r;
    r = run_read_fd(claim->record_fd, &stage->run);
    if (r < 0)
        return r;
    if (stage->run->workspace)
        stage->paths.workspace =
            (ResolvedPath){take_fd(&claim->workspace_fd), xstrdup(stage->run->workspace)};
    stage->layers.since_usec = stage->run->started;

    if (stage->setup.pooled) {
        policy_free(TAKE(stage->policy));
        r = policy_read_fd(claim->settings_fd, &stage->policy);
        if (r < 0)
            return r;
    }
    return view_paths_receive(claim->read_only_fd, &stage->paths);
}

static int take_claim(Setup *setup) {
    CLEANUP(message_clear) Message message = {0};

    int r = channel_await(SUPERVISOR_FD, &message, 0);
    if (r <= 0)
        return r < 0 ? r : fail(EPIPE, "the sandbox was not claimed");
    r = read_claim(&setup->stage, &message);
    if (r < 0)
        return r;
    return view_add_callers(&setup->view, &setup->agent);
}

static int report_ready(Setup *setup) {
    const Agent *agent = &setup->agent;
    AUTO_CLOSE int self = pidfd_open(getpid(), 0), network = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
    int held[] = {setup->view.staging_ns_fd, setup->view.agent_ns_fd, setup->view.etc_copy_fd};
    size_t n_held = ELEMENTS(held) - !view_is_on_host(&setup->view);

    return stage_ready_send(SUPERVISOR_FD, &(StageReady){
                                               .uid = agent->uid,
                                               .gid = agent->gid,
                                               .cgroup = agent->cgroup,
                                               .init_pid = (unsigned)agent->pid,
                                               .init_fd = agent->pidfd,
                                               .stage_pid = (unsigned)getpid(),
                                               .stage_fd = self,
                                               .scratch_fd = setup->scratch.mount_fd,
                                               .loop_fd = setup->scratch.loop_fd,
                                               .network_fd = network,
                                               .listeners = setup->ready.listeners,
                                               .mount_fds = {held, n_held},
                                           });
}

/* The sandbox's half, and on a cold start as much of the caller's as can be made meanwhile. */
static int make_sandbox(Setup *setup) {
    int r = build(setup);
    if (r < 0)
        return r;

    bool foreseen = foresee_agent(&setup->agent);
    r = foreseen ? 0 : verify(setup);
    if (r < 0)
        return r;
    r = view_add_agent(&setup->view, &setup->agent);
    if (r < 0)
        return r;
    r = setup->stage.setup.pooled ? 0 : take_claim(setup);
    if (r < 0)
        return r;
    r = setup->stage.run ? audit_await_stored(setup->stage.run->invocation) : 0;
    if (r < 0)
        return r;
    r = foreseen ? verify(setup) : 0;
    if (r < 0)
        return r;
    r = view_enter(&setup->view, &setup->agent);
    if (r < 0)
        return r;
    return report_ready(setup);
}

static int await_claim(Setup *setup) {
    audit_prepare_check();

    int r = take_claim(setup);
    if (r < 0)
        return r;
    r = setup->stage.claim.new_limits ? verify_limits(&setup->agent, &setup->stage.policy->limits) : 0;
    if (r < 0)
        return r;
    return audit_await_stored(setup->stage.run->invocation);
}

static int run(Setup *setup) {
    int r = take_setup(&setup->stage);
    if (r < 0)
        return r;
    r = enter_host();
    if (r < 0)
        return r;
    r = open_agent(&setup->agent);
    if (r < 0)
        return r;
    r = make_sandbox(setup);
    if (r < 0)
        return r;
    r = setup->stage.setup.pooled ? await_claim(setup) : 0;
    if (r < 0)
        return r;
    r = view_complete(&setup->view);
    if (r < 0)
        return r;
    r = scratch_keep(&setup->scratch, &setup->stage);
    if (r < 0)
        return r;
    return layers_send(SUPERVISOR_FD, &setup->stage.layers);
}

/* Checks of a process that is just dying fail in all sorts of ways. If init has said why it died, that
 * becomes the failure. */
static bool is_symptom(Setup *setup, int error) {
    CLEANUP(failure_clear) Failure failure = {0};
    AUTO_FREE char *own = xstrdup(failure_message());

    if (setup->init_spoke)
        return false;
    if (error != -ESRCH && poll(&(struct pollfd){setup->agent.pidfd, POLLIN}, 1, 200) <= 0)
        return false;
    setup->init_spoke =
        codec_receive(setup->stage.setup.init_fd, &failure_schema, &failure, MSG_DONTWAIT) >= 0;
    fail(EIO, "%s", setup->init_spoke ? failure.reason : own);
    return !setup->init_spoke;
}

int main(void) {
    /* All that it holds lasts until the exit. */
    static Setup setup = {.agent = {.pidfd = -1}, .stage.paths = {.workspace.fd = -1, .base.fd = -1}};

    /* A stop ends the sandbox through the supervisor, and this stage then ends by itself. */
    signal(SIGTERM, SIG_IGN);
    umask(0022);
    /* That one is init's channel, which systemd gives to both. */
    dup2(STDERR_FILENO, STDIN_FILENO);

    int r = run(&setup);
    /* The supervisor has left, as it does when a pool is done with a sandbox. */
    if (r == -EPIPE)
        _exit(EXIT_SUCCESS);
    if (r < 0) {
        failure_report(SUPERVISOR_FD, is_symptom(&setup, r));
        _exit(EXIT_FAILURE);
    }

    /* The supervisor says when to exit. The command may have started by now. */
    close_range(STDERR_FILENO + 1, ~0U, 0);
    privileges_become(&NOBODY, 0);
    recv(SUPERVISOR_FD, &(char){0}, 1, 0);
    /* Tells the supervisor that it was not killed. */
    shutdown(SUPERVISOR_FD, SHUT_WR);
    _exit(EXIT_SUCCESS);
}
