#include "relay.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <termios.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/quantity.h"
#include "base/text.h"
#include "closed-ports.h"
#include "input.h"
#include "ipc/channel.h"
#include "notices.h"
#include "terminal-filter.h"

#define ESCAPE_KEY 0x1d /* Ctrl-] three times in a second stops the run, as it leaves systemd-run */
#define CHUNK ((size_t)64 * 1024)
#define LAST_READS_MAX 64 /* more than a full pipe or terminal takes */
#define BACKLOG_MAX MIB   /* of keys that the command has not read; more are dropped */

/* One direction, with a thread of its own: the caller's descriptors are shared with other processes, so they
 * cannot be made non-blocking, and a reader that stalls must hold up neither signals nor the other streams.
 */
typedef struct Pump {
    int from, to;
    bool terminal; /* the run's end is its terminal */
    bool detaches; /* the escape keys leave the command running, so it must not get them */
    int control_fd;
    int ended_fd;        /* if it is not 0, the output is over once this is readable */
    unsigned last_reads; /* since then */
    pthread_t thread;
    bool running, saw_nested_sandbox, saw_tracer;
    bool has_notices; /* they are shown where this output goes */
    ClosedPorts closed_ports;
    _Atomic int error;
    char buffer[CHUNK];
} Pump;

static void send_signal(int control_fd, int number, bool group) {
    AUTO_JSON json_t *body = must(json_pack("{si, sb, sb}", "signal", number, "group", group, "stop",
                                            number == SIGTERM || number == SIGHUP));
    channel_send(control_fd, body, NULL, MSG_DONTWAIT);
}

static void give_up(Pump *pump, int error) {
    pump->error = error;
    send_signal(pump->control_fd, SIGTERM, false);
}

static void wait_for(int fd, short event) {
    poll(&(struct pollfd){fd, event}, 1, -1);
}

/* Returns whether there is something to read. */
static bool await_output(Pump *pump) {
    struct pollfd fds[] = {{pump->from, POLLIN}, {pump->ended_fd, POLLIN}};

    while (poll(fds, ELEMENTS(fds), -1) < 0)
        ;
    if (!fds[1].revents)
        return true;
    /* poll() may have looked at the output before the command's last write. */
    if (pump->last_reads++ == LAST_READS_MAX || poll(fds, 1, 0) <= 0)
        return false;
    return true;
}

static size_t read_output(Pump *pump) {
    ssize_t size;

    if (pump->ended_fd > 0 && !await_output(pump))
        return 0;
    while ((size = read(pump->from, pump->buffer, CHUNK)) < 0 && (errno == EAGAIN || errno == EINTR))
        wait_for(pump->from, POLLIN);
    return (size_t)MAX(size, 0);
}

static bool pump_write(Pump *pump, const char *data, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t n = write(pump->to, data + done, size - done);
        if (n >= 0)
            done += (size_t)n;
        else if (errno == EAGAIN)
            wait_for(pump->to, POLLOUT);
        else if (errno != EINTR) {
            /* Those two mean that the reader has left, which the command learns as it would without us. */
            if (errno != EPIPE && !(errno == EIO && pump->terminal))
                give_up(pump, errno);
            return false;
        }
    }
    return true;
}

typedef struct Escape {
    uint64_t first;
    unsigned count;
} Escape;

/* Returns whether these keys complete it. */
static bool watch_for_escape(const Pump *pump, Escape *escape, size_t size) {
    bool complete = false;

    if (now_usec(CLOCK_MONOTONIC) > escape->first + USEC_PER_SEC)
        escape->count = 0;
    for (size_t i = 0; i < size; i++) {
        if (pump->buffer[i] != ESCAPE_KEY)
            escape->count = 0;
        else if (escape->count++ == 0)
            escape->first = now_usec(CLOCK_MONOTONIC);
        complete = complete || escape->count == 3;
    }
    return complete;
}

/* It goes on reading while the command does not, or the command could put the escape keys out of reach. */
static void *pump_keys(void *userdata) {
    static char backlog[BACKLOG_MAX];
    Pump *pump = userdata;
    Escape escape = {0};

    for (size_t held = 0, ready = 0;;) {
        struct pollfd fds[] = {{pump->from, POLLIN}, {ready > 0 ? pump->to : -1, POLLOUT}};

        poll(fds, ELEMENTS(fds), ready < held ? 100 : -1);
        ssize_t size = fds[0].revents ? input_read(pump->buffer, CHUNK) : 0;
        if (fds[0].revents && size <= 0)
            return NULL;
        if (watch_for_escape(pump, &escape, (size_t)size)) {
            send_signal(pump->control_fd, SIGTERM, false);
            if (pump->detaches)
                return NULL;
            escape.count = 0;
        }
        size_t kept = MIN((size_t)size, sizeof(backlog) - held);
        memcpy(backlog + held, pump->buffer, kept);
        held += kept;
        ready = held - (pump->detaches ? MIN(held, escape.count) : 0);

        size = ready > 0 ? write(pump->to, backlog, ready) : 0;
        if (size > 0) {
            memmove(backlog, backlog + size, held -= (size_t)size);
            ready -= (size_t)size;
        } else if (fds[1].revents & POLLHUP)
            held = ready = 0;
    }
}

/* For a run with a terminal whose caller has none. */
static void *pump_text(void *userdata) {
    Pump *pump = userdata;
    char last = '\n';
    ssize_t size;

    while ((size = input_read(pump->buffer, CHUNK)) > 0 && pump_write(pump, pump->buffer, (size_t)size))
        last = pump->buffer[size - 1];

    /* The command must not take half its input for the whole. The end-of-file key first ends an open line. */
    if (size < 0)
        give_up(pump, (int)-size);
    else
        pump_write(pump, (const char[]){CEOF, CEOF}, last == '\n' ? 1 : 2);
    return NULL;
}

/* Static, because the input's thread may still be reading when the process exits. */
static Pump input, output, errors;
static Input piped_input;

static void *pump_pipe(void *userdata) {
    int r = input_copy(&piped_input);
    if (r < 0)
        give_up(userdata, -r);
    return NULL;
}

static bool write_all(void *pump, const char *data, size_t size) {
    return pump_write(pump, data, size);
}

static bool write_output(Pump *pump, const char *data, size_t size) {
    return pump->has_notices ? notices_write_output(data, size, write_all, pump)
                             : pump_write(pump, data, size);
}

static bool write_filtered(Pump *pump, TerminalFilter *filter, size_t size) {
    /* Both outputs may be one terminal, where a write that is cut short must not let the other in. */
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static char passed[TERMINAL_FILTER_ROOM(CHUNK)];

    pthread_mutex_lock(&lock);
    bool written = write_output(pump, passed, terminal_filter(filter, pump->buffer, size, passed));
    pthread_mutex_unlock(&lock);
    return written;
}

/* What strace prints when the system call filter refuses one of its options. */
static bool is_tracers_complaint(const void *text, size_t size) {
    static const char call[] = "ptrace(PTRACE_SE", error[] = "Function not implemented";

    return memmem(text, size, call, strlen(call)) && memmem(text, size, error, strlen(error));
}

static void *pump_output(void *userdata) {
    static const char *const complaints[] = {"bwrap: ", "unshare: unshare failed", "No usable sandbox!"};
    Pump *pump = userdata;
    TerminalFilter filter = {0};
    bool filtered = isatty(pump->to), reader_left = false;

    pump->has_notices = notices_share(pump->to);
    for (size_t size; (size = read_output(pump)) > 0;) {
        reader_left =
            !(filtered ? write_filtered(pump, &filter, size) : write_output(pump, pump->buffer, size));
        if (reader_left)
            break;
        closed_ports_scan(&pump->closed_ports, pump->buffer, size);
        for (size_t i = 0; i < ELEMENTS(complaints) && size < 4096; i++)
            if (memmem(pump->buffer, size, complaints[i], strlen(complaints[i])))
                pump->saw_nested_sandbox = true;
        pump->saw_tracer |= size < 4096 && is_tracers_complaint(pump->buffer, size);
    }
    if (!pump->terminal)
        close(pump->from);
    /* The supervisor holds the pipe too, and would keep SIGPIPE from the command. */
    if (reader_left && pump->ended_fd > 0) {
        AUTO_JSON json_t *body = must(json_pack("{sb}", "readerLeft", true));
        channel_send(pump->control_fd, body, NULL, MSG_DONTWAIT);
    }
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

/* A piped output gets its thread with its first byte, which spares a short and silent command the cost. */
static void start_output_if_used(Pump *pump, struct pollfd *output_pipe, int to) {
    if (output_pipe->revents & POLLIN)
        pump_start(pump, pump_output, output_pipe->fd, to, false);
    else if (output_pipe->revents)
        close(output_pipe->fd);
    else
        return;
    output_pipe->fd = -1;
}

/* After the command's end. Unless the run goes on, the pipes close soon. */
static void start_last_outputs(struct pollfd pipes[2], bool run_goes_on) {
    do {
        if (poll(pipes, 2, run_goes_on || MAX(pipes[0].fd, pipes[1].fd) < 0 ? 0 : -1) < 0)
            continue;
        start_output_if_used(&output, &pipes[0], STDOUT_FILENO);
        start_output_if_used(&errors, &pipes[1], STDERR_FILENO);
    } while (!run_goes_on && MAX(pipes[0].fd, pipes[1].fd) >= 0);
}

static void signals_to_pass_on(sigset_t *set) {
    static const int numbers[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGTSTP, SIGWINCH};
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

/* The run's terminal, if it has one, and the modes that the caller's had before it was made raw. */
typedef struct Terminal {
    int master_fd;
    int window_fd; /* if it is not 0, the size goes there */
    bool raw;
    struct termios saved;
} Terminal;

static void copy_window(const Terminal *terminal) {
    struct winsize window;

    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) < 0 && ioctl(STDIN_FILENO, TIOCGWINSZ, &window) < 0)
        return;
    if (terminal->window_fd > 0)
        send(terminal->window_fd, &window, sizeof(window), MSG_DONTWAIT | MSG_NOSIGNAL);
    else
        ioctl(terminal->master_fd, TIOCSWINSZ, &window);
}

static void make_raw(const Terminal *terminal) {
    struct termios modes = terminal->saved;

    cfmakeraw(&modes);
    tcsetattr(STDIN_FILENO, TCSADRAIN, &modes);
    copy_window(terminal);
}

/* Stops the command along with this process, and returns when both go on. It takes SIGSTOP: the kernel
 * ignores SIGTSTP in a process group that no shell looks after. */
static void suspend(const Relay *relay, const Terminal *terminal) {
    sigset_t set;

    sigemptyset(&set);
    sigaddset(&set, SIGTSTP);
    send_signal(relay->control_fd, SIGSTOP, true);
    if (terminal->raw)
        tcsetattr(STDIN_FILENO, TCSADRAIN, &terminal->saved);
    raise(SIGTSTP);
    pthread_sigmask(SIG_UNBLOCK, &set, NULL);
    pthread_sigmask(SIG_BLOCK, &set, NULL);
    if (terminal->raw)
        make_raw(terminal);
    send_signal(relay->control_fd, SIGCONT, true);
}

static void pass_on_signal(const Relay *relay, int signal_fd, const Terminal *terminal) {
    struct signalfd_siginfo info;

    if (read(signal_fd, &info, sizeof(info)) != sizeof(info))
        return;
    if (info.ssi_signo == SIGWINCH)
        copy_window(terminal);
    else if (info.ssi_signo == SIGTSTP)
        suspend(relay, terminal);
    else
        /* A key on the terminal is meant for the whole job; kill(1) for the one process. */
        send_signal(relay->control_fd, (int)info.ssi_signo, info.ssi_code == SI_KERNEL);
}

static void start_input(Relay *relay, const Terminal *terminal) {
    if (terminal->master_fd >= 0) {
        pump_start(&input, terminal->raw ? pump_keys : pump_text, STDIN_FILENO, terminal->master_fd, true);
        return;
    }

    int pipe_fd = take_fd(&relay->stdin_fd);
    if (input_is_null()) {
        closep(&pipe_fd);
        return;
    }
    int r = input_open(&piped_input, pipe_fd);
    if (r < 0)
        give_up(&input, -r);
    else
        pump_start(&input, pump_pipe, STDIN_FILENO, pipe_fd, false);
}

/* As a service's main process, says that the command has started. A child of one must not. This is
 * sd_notify(), whose library would slow every start. */
static void notify_ready(void) {
    static const char message[] = "READY=1";
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {AF_UNIX};

    if (!path || strlen(path) >= sizeof(address.sun_path) ||
        !streq(getenv("SYSTEMD_EXEC_PID") ?: "", format_number((uint64_t)getpid()).text))
        return;
    memcpy(address.sun_path, path, strlen(path) + 1);
    if (path[0] == '@')
        address.sun_path[0] = 0;

    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    sendto(fd, message, strlen(message), MSG_NOSIGNAL, &address,
           (socklen_t)(offsetof(struct sockaddr_un, sun_path) + strlen(path)));
}

static void begin(Relay *relay, Message *started, Terminal *terminal) {
    int master = terminal->master_fd =
        relay->terminal_fd > 0 ? relay->terminal_fd : message_take_fd(started, "terminal");

    terminal->raw = master >= 0 && tcgetattr(STDIN_FILENO, &terminal->saved) == 0;
    if (terminal->raw) {
        notices_watch_terminal(master);
        make_raw(terminal);
        fcntl(master, F_SETFL, O_NONBLOCK);
    }

    notify_ready();

    start_input(relay, terminal);
    if (master >= 0)
        pump_start(&output, pump_output, master, STDOUT_FILENO, true);
}

/* Any other message wipes the line. */
static void show_progress(const json_t *body) {
    const json_t *percent = json_object_get(body, "snapshot_percent");
    static bool shown;

    if (percent && isatty(STDERR_FILENO))
        shown = fprintf(stderr, "\runitbox: copying the workspace: %u%%\033[K",
                        (unsigned)json_integer_value(percent)) > 0;
    else if (shown && body) {
        fputs("\r\033[K", stderr);
        shown = false;
    }
}

int relay_run(Relay *relay) {
    Terminal terminal = {.master_fd = -1, .window_fd = relay->window_fd};
    sigset_t set;

    input.control_fd = output.control_fd = errors.control_fd = relay->control_fd;
    input.detaches = relay->window_fd > 0;
    if (relay->run_goes_on)
        output.ended_fd = errors.ended_fd = eventfd(0, EFD_CLOEXEC);
    signals_to_pass_on(&set);
    AUTO_CLOSE int signal_fd = signalfd(-1, &set, SFD_CLOEXEC);
    struct pollfd fds[] = {{relay->control_fd, POLLIN},
                           {signal_fd, POLLIN},
                           {take_fd(&relay->stdout_fd), POLLIN},
                           {take_fd(&relay->stderr_fd), POLLIN}};

    while (!relay->record) {
        CLEANUP(message_clear) Message message = {0};

        if (poll(fds, ELEMENTS(fds), -1) < 0)
            continue;
        start_output_if_used(&output, &fds[2], STDOUT_FILENO);
        start_output_if_used(&errors, &fds[3], STDERR_FILENO);
        if (fds[1].revents)
            pass_on_signal(relay, signal_fd, &terminal);
        if (fds[0].revents && channel_receive(relay->control_fd, &message, 0) <= 0)
            break;
        show_progress(message.body);
        if (json_get_boolean(message.body, "started"))
            begin(relay, &message, &terminal);
        else if (json_get_string(message.body, "refusal"))
            notices_add(json_get_string(message.body, "refusal"));
        else if (message.body)
            relay->record = json_incref(json_object_get(message.body, "ended"));
    }

    if (output.ended_fd > 0)
        eventfd_write(output.ended_fd, 1);
    if (input.running && !input.terminal)
        input_finish(&piped_input);
    /* Nobody is left to pass them to, and a reader that stalls must not make this process deaf. */
    if (!terminal.raw)
        sigprocmask(SIG_UNBLOCK, &set, NULL);
    start_last_outputs(&fds[2], relay->run_goes_on);
    if (output.running)
        pthread_join(output.thread, NULL);
    if (errors.running)
        pthread_join(errors.thread, NULL);
    notices_stop();
    /* Flushed, so that the terminal's answers to the command's queries do not reach the caller's shell. */
    if (terminal.raw)
        tcsetattr(STDIN_FILENO, TCSAFLUSH, &terminal.saved);

    relay->saw_nested_sandbox = output.saw_nested_sandbox || errors.saw_nested_sandbox;
    relay->saw_tracer = output.saw_tracer || errors.saw_tracer;
    relay->sought_port =
        closed_ports_find_on_host(&errors.closed_ports) ?: closed_ports_find_on_host(&output.closed_ports);
    int error = output.error ? output.error : errors.error;
    if (error)
        return fail(error, "cannot write the command's output: %m");
    return input.error ? fail(input.error, "cannot read the command's input: %m") : 0;
}
