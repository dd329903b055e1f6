#include "relay.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <systemd/sd-daemon.h>
#include <termios.h>

#include "base/alloc.h"
#include "base/channel.h"
#include "base/fail.h"
#include "base/quantity.h"
#include "base/text.h"

#define ESCAPE_KEY 0x1d /* Ctrl-] three times in a second stops the run, as it leaves systemd-run */

/* One direction, with a thread of its own: the caller's descriptors are shared with other processes, so they
 * cannot be made non-blocking, and a reader that stalls must hold up neither signals nor the other streams.
 */
typedef struct Pump {
    int from, to;
    bool terminal;
    int control_fd;
    pthread_t thread;
    bool running, saw_nested_sandbox;
    int error;
    char buffer[64 * 1024];
} Pump;

static void wait_for(int fd, short event) {
    poll(&(struct pollfd){fd, event}, 1, -1);
}

static ssize_t pump_read(Pump *pump) {
    ssize_t size;

    while ((size = read(pump->from, pump->buffer, sizeof(pump->buffer))) < 0) {
        /* A job in the background may not read its terminal, and nothing tells it when it may again. */
        if (errno == EIO && pump->from == STDIN_FILENO && tcgetpgrp(STDIN_FILENO) > 0 &&
            tcgetpgrp(STDIN_FILENO) != getpgrp())
            poll(NULL, 0, 200);
        else if (errno == EAGAIN)
            wait_for(pump->from, POLLIN);
        else if (errno != EINTR)
            break;
    }
    return size;
}

static bool pump_write(Pump *pump, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t n = write(pump->to, pump->buffer + done, size - done);
        if (n >= 0)
            done += (size_t)n;
        else if (errno == EAGAIN)
            wait_for(pump->to, POLLOUT);
        else if (errno != EINTR) {
            /* Those two mean that the reader has left, which the command learns as it would without us. */
            pump->error = errno == EPIPE || (errno == EIO && pump->terminal) ? 0 : errno;
            return false;
        }
    }
    return true;
}

static void send_signal(int control_fd, int number, bool group) {
    AUTO_JSON json_t *body = must(json_pack("{si, sb, sb}", "signal", number, "group", group, "stop",
                                            number == SIGTERM || number == SIGHUP));
    channel_send(control_fd, body, NULL, MSG_DONTWAIT);
}

static void *pump_input(void *userdata) {
    Pump *pump = userdata;
    uint64_t first_escape = 0;
    unsigned escapes = 0;
    char last = '\n';

    for (ssize_t size; (size = pump_read(pump)) > 0 && pump_write(pump, (size_t)size);) {
        last = pump->buffer[size - 1];
        for (ssize_t i = 0; pump->terminal && i < size; i++) {
            if (pump->buffer[i] != ESCAPE_KEY || now_usec(CLOCK_MONOTONIC) > first_escape + USEC_PER_SEC)
                escapes = 0;
            if (pump->buffer[i] == ESCAPE_KEY && escapes++ == 0)
                first_escape = now_usec(CLOCK_MONOTONIC);
            if (escapes == 3)
                send_signal(pump->control_fd, SIGTERM, false);
        }
    }

    /* On a terminal, the end-of-file key first ends an open line. */
    memset(pump->buffer, CEOF, 2);
    if (pump->terminal)
        pump_write(pump, last == '\n' ? 1 : 2);
    else
        close(pump->to);
    return NULL;
}

static void *pump_output(void *userdata) {
    static const char *const complaints[] = {"bwrap: ", "unshare: unshare failed"};
    Pump *pump = userdata;

    for (ssize_t size; (size = pump_read(pump)) > 0 && pump_write(pump, (size_t)size);)
        for (size_t i = 0; i < ELEMENTS(complaints) && size < 4096; i++)
            if (memmem(pump->buffer, (size_t)size, complaints[i], strlen(complaints[i])))
                pump->saw_nested_sandbox = true;
    if (!pump->terminal)
        close(pump->from);
    return NULL;
}

static void pump_start(Pump *pump, void *(*body)(void *), int from, int to, bool terminal) {
    pump->from = from;
    pump->to = to;
    pump->terminal = terminal;
    if (from < 0 || to < 0)
        return;
    /* Without its thread a stream would hang; dying instead stops the run. */
    if (pthread_create(&pump->thread, NULL, body, pump) != 0)
        must(NULL);
    pump->running = true;
}

static void signals_to_pass_on(sigset_t *set) {
    static const int numbers[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
    struct sigaction action;

    sigemptyset(set);
    /* One that is ignored, as under nohup, stays so. */
    for (size_t i = 0; i < ELEMENTS(numbers); i++)
        if (sigaction(numbers[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(set, numbers[i]);
}

void relay_block_signals(void) {
    sigset_t set;

    signals_to_pass_on(&set);
    sigaddset(&set, SIGPIPE);
    sigaddset(&set, SIGTTIN);
    sigprocmask(SIG_BLOCK, &set, NULL);
}

static void copy_window(int master_fd) {
    struct winsize window;

    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0 || ioctl(STDIN_FILENO, TIOCGWINSZ, &window) == 0)
        ioctl(master_fd, TIOCSWINSZ, &window);
}

static void pass_on_signal(const Relay *relay, int signal_fd, int master_fd) {
    struct signalfd_siginfo info;

    if (read(signal_fd, &info, sizeof(info)) != sizeof(info))
        return;
    if (info.ssi_signo == SIGWINCH)
        copy_window(master_fd);
    else
        /* A key on the terminal is meant for the whole job; kill(1) for the one process. */
        send_signal(relay->control_fd, (int)info.ssi_signo, info.ssi_code == SI_KERNEL);
}

/* Static, because the input's thread may still be reading when the process exits. */
static Pump input, output, errors;

/* Returns the terminal's master, if the run has one. */
static int begin(Relay *relay, Message *started, struct termios *saved, bool *raw) {
    int master = message_take_fd(started, "terminal");

    *raw = master >= 0 && tcgetattr(STDIN_FILENO, saved) == 0;
    if (*raw) {
        struct termios modes = *saved;
        cfmakeraw(&modes);
        tcsetattr(STDIN_FILENO, TCSADRAIN, &modes);
        copy_window(master);
    }

    /* As a service's main process, say that the command has started. A child of one must not. */
    if (streq(getenv("SYSTEMD_EXEC_PID") ?: "", format_number((uint64_t)getpid()).text))
        sd_notify(0, "READY=1");

    input.control_fd = relay->control_fd;
    pump_start(&input, pump_input, STDIN_FILENO, master >= 0 ? master : take_fd(&relay->stdin_fd),
               master >= 0);
    pump_start(&output, pump_output, master >= 0 ? master : take_fd(&relay->stdout_fd), STDOUT_FILENO,
               master >= 0);
    pump_start(&errors, pump_output, take_fd(&relay->stderr_fd), STDERR_FILENO, false);
    return master;
}

int relay_run(Relay *relay) {
    struct termios saved;
    sigset_t set;
    bool raw = false;
    int master = -1;

    signals_to_pass_on(&set);
    AUTO_CLOSE int signal_fd = signalfd(-1, &set, SFD_CLOEXEC);
    struct pollfd fds[] = {{relay->control_fd, POLLIN}, {signal_fd, POLLIN}};

    while (!relay->record) {
        CLEANUP(message_clear) Message message = {0};

        if (poll(fds, ELEMENTS(fds), -1) < 0)
            continue;
        if (fds[1].revents)
            pass_on_signal(relay, signal_fd, master);
        if (fds[0].revents && channel_receive(relay->control_fd, &message, 0) <= 0)
            break;
        if (json_get_boolean(message.body, "started"))
            master = begin(relay, &message, &saved, &raw);
        else if (message.body)
            relay->record = json_incref(json_object_get(message.body, "ended"));
    }

    /* Nobody is left to pass them to, and a reader that stalls must not make this process deaf. */
    if (!raw)
        sigprocmask(SIG_UNBLOCK, &set, NULL);
    if (output.running)
        pthread_join(output.thread, NULL);
    if (errors.running)
        pthread_join(errors.thread, NULL);
    if (raw)
        tcsetattr(STDIN_FILENO, TCSADRAIN, &saved);

    relay->saw_nested_sandbox = output.saw_nested_sandbox || errors.saw_nested_sandbox;
    int error = output.error ? output.error : errors.error;
    return error ? fail(error, "cannot write the command's output: %m") : 0;
}
