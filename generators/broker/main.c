/* unitbox-broker: runs the methods for callers other than root. This process only accepts connections; each
 * gets a process of its own. No run depends on either: its descriptors go to the caller, and its state is on
 * disk. */

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <systemd/sd-daemon.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "connection.h"
#include "keeper.h"
#include "run/warm-up.h"

#define CONNECTIONS_MAX 256 /* of one user */

typedef struct Worker {
    pid_t pid;
    uid_t uid;
} Worker;

typedef struct Broker {
    int listener;
    pid_t keeper;
    Worker *workers;
    size_t count;
} Broker;

static void reap(Broker *broker) {
    for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) > 0;) {
        /* The next connection starts both again. */
        if (pid == broker->keeper)
            exit(EXIT_FAILURE);
        for (size_t i = 0; i < broker->count; i++)
            if (broker->workers[i].pid == pid)
                broker->workers[i] = broker->workers[--broker->count];
    }
}

static int admit(Broker *broker, int fd, const sigset_t *usual) {
    CLEANUP(caller_clear) Caller caller = {0};
    size_t held = 0;

    int r = caller_from_socket(fd, &caller);
    if (r < 0)
        return r;
    for (size_t i = 0; i < broker->count; i++)
        held += broker->workers[i].uid == caller.uid;
    if (held >= CONNECTIONS_MAX)
        return fail(EDQUOT, "user %u has %d connections to the broker already", caller.uid, CONNECTIONS_MAX);

    pid_t pid = fork();
    if (pid < 0)
        return fail(errno, "the broker cannot start a process: %m");
    if (pid == 0) {
        close(broker->listener);
        signal(SIGCHLD, SIG_DFL);
        sigprocmask(SIG_SETMASK, usual, NULL);
        connection_serve(fd, &caller, method_run);
        warm_up_wait();
        _exit(EXIT_SUCCESS);
    }
    *ARRAY_APPEND(broker->workers, broker->count) = (Worker){pid, caller.uid};
    return 0;
}

static pid_t start_keeper(int pool_listener, int other_fd) {
    pid_t parent = getpid(), pid = fork();
    struct rlimit files;

    if (pid != 0) {
        close(pool_listener);
        return pid;
    }
    close(other_fd);
    /* Unlike a call that is under way, it must not outlive the service. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
        _exit(EXIT_FAILURE);
    prctl(PR_SET_NAME, "unitbox-pools");
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    keeper_run(pool_listener);
}

static void interrupt(int number) {
}

int main(void) {
    Broker broker = {SD_LISTEN_FDS_START};
    sigset_t children, usual;

    if (sd_listen_fds(true) != 2) {
        fputs("unitbox-broker is started by unitbox-broker.socket\n", stderr);
        return EXIT_FAILURE;
    }

    broker.keeper = start_keeper(SD_LISTEN_FDS_START + 1, broker.listener);
    if (broker.keeper < 0) {
        perror("cannot start the keeper of the pools");
        return EXIT_FAILURE;
    }

    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigprocmask(SIG_BLOCK, &children, &usual);
    signal(SIGCHLD, interrupt);

    for (;;) {
        int ready = ppoll(&(struct pollfd){broker.listener, POLLIN}, 1, NULL, &usual);
        AUTO_CLOSE int fd = ready > 0 ? accept4(broker.listener, NULL, NULL, SOCK_CLOEXEC) : -1;

        reap(&broker);
        int r = fd < 0 ? 0 : admit(&broker, fd, &usual);
        if (r < 0)
            connection_refuse(fd, r);
    }
}
