/* unitbox-init: the main process of the agent's unit, with the agent's user and confinement. It spawns
 * each command when the supervisor says so, and reports its end. A process forked here inherits the filters
 * and the cgroup, so it pays for neither. Init is not dumpable: the agent cannot trace it or use its channel.
 */

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "filter.h"
#include "run/run.h"
#include "spawn.h"
#include "tree.h"

#define SUPERVISOR_FD STDIN_FILENO

/* Past that, the oldest is closed. */
#define DISCARDS_MAX 256

typedef struct Child {
    pid_t pid;
    unsigned id;
    bool killed;
} Child;

typedef struct Init {
    int signal_fd, score_fd;
    Child *children; /* the commands that are alive */
    size_t n_children;
    unsigned last_id;
    int wait_status; /* of the run's own command */
    int discards[DISCARDS_MAX];
    size_t n_discards;
} Init;

static int confine(Init *init, bool nested_sandbox) {
    sigset_t all;

    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    init->signal_fd = signalfd(-1, &all, SFD_CLOEXEC);
    if (init->signal_fd < 0)
        return fail(errno, "init cannot wait for signals: %m");
    /* Once this process is not dumpable, the file is root's. */
    init->score_fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    if (init->score_fd < 0)
        return fail(errno, "init cannot open its oom_score_adj: %m");
    if (prctl(PR_SET_DUMPABLE, 0) < 0)
        return fail(errno, "init cannot forbid tracing: %m");
    if (prctl(PR_SET_CHILD_SUBREAPER, 1) < 0)
        return fail(errno, "init cannot become a subreaper: %m");
    return filter_verify(nested_sandbox);
}

static int set_up(Init *init) {
    CLEANUP(init_setup_clear) InitSetup setup = {0};

    if (codec_receive(SUPERVISOR_FD, &init_setup_schema, &setup, MSG_DONTWAIT) < 0)
        return fail(ENOMSG, "no setup on standard input; only `unitbox run` starts this program");
    /* That one is the overlay stage's channel, which systemd gives to both. */
    if (dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
        return fail(errno, "init cannot close its standard output: %m");

    int r = confine(init, setup.nested_sandbox);
    if (r < 0) {
        failure_report(setup.stage_fd, false);
        return r;
    }
    r = init_ready_send(setup.stage_fd, &(InitReady){(unsigned)getpid()});
    if (r < 0)
        return r;

    /* While the overlay stage is at work. */
    r = filter_extend(setup.full_ptrace);
    if (r < 0)
        failure_report(SUPERVISOR_FD, false);
    return r;
}

static Child *find_child(const Init *init, pid_t pid) {
    for (size_t i = 0; i < init->n_children; i++)
        if (init->children[i].pid == pid)
            return &init->children[i];
    return NULL;
}

/* Every orphan of the run comes here, so having no child means that nothing is left. */
static bool is_alone(void) {
    siginfo_t info;
    return waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) < 0;
}

static int report_if_idle(const Init *init) {
    return is_alone() ? idle_send(SUPERVISOR_FD, &(Idle){init->last_id}) : 0;
}

/* PTRACE_TRACEME makes init a child's tracer, and each signal then stops that child. The trap is execve()'s.
 */
static void release(pid_t pid, int signal) {
    syscall(SYS_ptrace, PTRACE_DETACH, pid, 0L, signal == SIGTRAP ? 0L : signal);
}

static int reap(Init *init) {
    bool own_ended = false;
    int status;

    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
        if (WIFSTOPPED(status)) {
            release(pid, WSTOPSIG(status));
            continue;
        }
        Child *child = find_child(init, pid);
        if (!child)
            continue;

        unsigned id = child->id;
        *child = init->children[--init->n_children];
        if (id == 0) {
            own_ended = true;
            init->wait_status = status;
            continue;
        }
        int r = exited_send(SUPERVISOR_FD, &(Exited){(unsigned)status, .id = id});
        if (r < 0)
            return r;
    }
    if (own_ended)
        return exited_send(SUPERVISOR_FD, &(Exited){(unsigned)init->wait_status, is_alone()});
    return report_if_idle(init);
}

static int hear_signal(Init *init) {
    struct signalfd_siginfo info;

    if (read(init->signal_fd, &info, sizeof(info)) != sizeof(info))
        return fail(errno, "init cannot read a signal: %m");
    if (info.ssi_signo == SIGCHLD)
        return reap(init);

    /* The kernel vouches for the sender of this kind alone. */
    bool from_root = info.ssi_code == SI_USER && info.ssi_uid == 0;
    /* If the supervisor has gone, the next turn finds the channel's end. */
    if (from_root && info.ssi_signo != SIGCONT)
        signalled_send(SUPERVISOR_FD, &(Signalled){info.ssi_signo});
    return 0;
}

static int hear_command(Init *init, Message *message) {
    CLEANUP(command_clear) Command command = {0};

    int r = command_decode(message, &command);
    if (r < 0)
        return r;
    init->last_id = command.id;

    pid_t pid = spawn(&command, SUPERVISOR_FD, init->score_fd);
    if (pid > 0) {
        *ARRAY_APPEND(init->children, init->n_children) = (Child){pid, command.id};
        return 0;
    }
    AUTO_FREE char *failure = xstrdup(failure_message());
    r = exited_send(SUPERVISOR_FD, &(Exited){.id = command.id, .failure = failure});
    return r < 0 ? r : report_if_idle(init);
}

static void drop_discard(Init *init, size_t index) {
    close(init->discards[index]);
    memmove(init->discards + index, init->discards + index + 1, (--init->n_discards - index) * sizeof(int));
}

/* A tracer can keep a command's end from its parent for ever. The supervisor asks again after a grace. */
static int kill_command(Init *init, pid_t pid) {
    Child *child = find_child(init, pid);

    if (!child)
        return 0;
    kill_tree(pid);
    if (!child->killed) {
        child->killed = true;
        return 0;
    }
    const unsigned id = child->id;
    *child = init->children[--init->n_children];
    return exited_send(SUPERVISOR_FD, &(Exited){W_EXITCODE(0, SIGKILL), .id = id});
}

static int hear_message(Init *init, Message *message) {
    KillTree tree = {0};
    SignalAll all = {0};
    Discard discard = {0};

    if (message_is(message, &ping_schema))
        return ping_send(SUPERVISOR_FD, &(Ping){.reply = true});
    if (message_is(message, &command_schema))
        return hear_command(init, message);
    if (message_is(message, &kill_tree_schema) && kill_tree_decode(message, &tree) >= 0)
        return kill_command(init, (pid_t)tree.pid);
    if (message_is(message, &signal_all_schema) && signal_all_decode(message, &all) >= 0)
        /* The run's user has no process elsewhere. */
        kill(-1, (int)all.signal);
    else if (discard_decode(message, &discard) >= 0) {
        if (init->n_discards == DISCARDS_MAX)
            drop_discard(init, 0);
        init->discards[init->n_discards++] = discard.fd;
    }
    return 0;
}

/* Returns 0 once the supervisor has no more use for this process. */
static int hear_supervisor(Init *init) {
    CLEANUP(message_clear) Message message = {0};

    int r = channel_receive(SUPERVISOR_FD, &message, 0);
    if (r <= 0)
        return r;
    r = hear_message(init, &message);
    return r < 0 ? r : 1;
}

static void read_discards(Init *init, const struct pollfd *fds) {
    static char unwanted[64 * 1024];

    /* The agent could empty the pipe first, so this must not block. */
    for (size_t i = init->n_discards; i-- > 0;)
        if (fds[i].revents &&
            vmsplice(fds[i].fd, &(struct iovec){unwanted, sizeof(unwanted)}, 1, SPLICE_F_NONBLOCK) == 0)
            drop_discard(init, i);
}

static int serve(Init *init) {
    for (;;) {
        struct pollfd fds[2 + DISCARDS_MAX] = {{init->signal_fd, POLLIN}, {SUPERVISOR_FD, POLLIN}};

        for (size_t i = 0; i < init->n_discards; i++)
            fds[2 + i] = (struct pollfd){init->discards[i], POLLIN};
        if (TEMP_FAILURE_RETRY(poll(fds, 2 + init->n_discards, -1)) < 0)
            return fail(errno, "init cannot wait: %m");
        read_discards(init, fds + 2);
        int r = fds[0].revents ? hear_signal(init) : 0;
        if (r < 0)
            return r;
        r = fds[1].revents ? hear_supervisor(init) : 1;
        if (r <= 0)
            return r;
    }
}

/* As the command did, so that systemd's view of the unit is true. _exit(), because a leak checker's exit
 * handler could not work under the filter. */
__attribute__((noreturn)) static void end_like(int wait_status) {
    sigset_t fatal;

    if (WIFSIGNALED(wait_status)) {
        sigemptyset(&fatal);
        sigaddset(&fatal, WTERMSIG(wait_status));
        signal(WTERMSIG(wait_status), SIG_DFL);
        sigprocmask(SIG_UNBLOCK, &fatal, NULL);
        kill(getpid(), WTERMSIG(wait_status));
    }
    _exit(WEXITSTATUS(wait_status));
}

int main(void) {
    static Init init;

    if (set_up(&init) < 0) {
        dprintf(STDERR_FILENO, "unitbox: %s\n", failure_message());
        _exit(EXIT_UNITBOX);
    }
    /* With the supervisor gone, systemd kills what is left once this process has ended. */
    if (serve(&init) < 0)
        _exit(EXIT_UNITBOX);
    end_like(init.wait_status);
}
