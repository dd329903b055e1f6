/* The terminal of `run --pty --detach`. A worker without privileges holds its master, remembers the screen,
 * and relays to whoever is attached. A new attachment takes the place of the last. */

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/privileges.h"
#include "screen.h"
#include "supervisor.h"

#define MASTER_FD STDOUT_FILENO
#define CHUNK (16 * 1024)
/* A caller who reads nothing for this long is detached, so that the command can go on. */
#define STALL_SECONDS 10
/* This worker is outside the run's limits, so unwatched output is read no faster than CHUNK in this time. */
#define UNWATCHED_MSEC 2

typedef struct Holder {
    Screen screen;
    int stream_fd, window_fd;
    bool must_redraw;
    char keys[CHUNK]; /* read from the caller, and not yet taken by the terminal */
    size_t n_keys;
} Holder;

static void let_go(Holder *holder) {
    closep(&holder->stream_fd);
    closep(&holder->window_fd);
    holder->n_keys = 0;
}

static void show(Holder *holder, const char *bytes, size_t size) {
    if (fd_write_all(holder->stream_fd, bytes, size) < 0)
        let_go(holder);
}

static bool take_attachment(Holder *holder) {
    CLEANUP(attach_request_clear) AttachRequest request = {0};
    const struct timeval patience = {.tv_sec = STALL_SECONDS};
    size_t size;

    if (attach_request_receive(STDIN_FILENO, &request) < 0)
        return false;
    let_go(holder);
    holder->stream_fd = take_fd(&request.stream_fd);
    holder->window_fd = take_fd(&request.window_fd);
    holder->must_redraw = true;
    setsockopt(holder->stream_fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));

    AUTO_FREE char *redraw = screen_redraw(&holder->screen, &size);
    show(holder, redraw, size);
    return true;
}

static void resize(Holder *holder) {
    struct winsize window, before;

    if (recv(holder->window_fd, &window, sizeof(window), MSG_DONTWAIT) != sizeof(window)) {
        closep(&holder->window_fd);
        return;
    }
    /* A full-screen program draws itself anew only for another size. */
    if (holder->must_redraw && ioctl(MASTER_FD, TIOCGWINSZ, &before) == 0 && before.ws_row == window.ws_row &&
        before.ws_col == window.ws_col) {
        before.ws_row++;
        ioctl(MASTER_FD, TIOCSWINSZ, &before);
        poll(NULL, 0, 50);
    }
    holder->must_redraw = false;
    ioctl(MASTER_FD, TIOCSWINSZ, &window);
}

/* Returns whether the terminal is still open. */
static bool relay_output(Holder *holder) {
    char output[CHUNK];

    ssize_t size = read(MASTER_FD, output, sizeof(output));
    if (size <= 0)
        return size < 0 && errno == EAGAIN;
    screen_add(&holder->screen, output, (size_t)size);
    if (holder->stream_fd >= 0)
        show(holder, output, (size_t)size);
    else
        poll(NULL, 0, UNWATCHED_MSEC);
    return true;
}

static void relay_keys(Holder *holder) {
    if (holder->n_keys == 0) {
        ssize_t size = recv(holder->stream_fd, holder->keys, sizeof(holder->keys), MSG_DONTWAIT);
        if (size <= 0) {
            let_go(holder);
            return;
        }
        holder->n_keys = (size_t)size;
    }

    ssize_t taken = write(MASTER_FD, holder->keys, holder->n_keys);
    if (taken > 0)
        memmove(holder->keys, holder->keys + taken, holder->n_keys -= (size_t)taken);
}

/* Returns when the terminal is closed, or the supervisor has gone. */
static void hold(Holder *holder) {
    for (;;) {
        bool keys_wait = holder->n_keys > 0;
        struct pollfd fds[] = {{STDIN_FILENO, POLLIN},
                               {MASTER_FD, keys_wait ? POLLIN | POLLOUT : POLLIN},
                               {keys_wait ? -1 : holder->stream_fd, POLLIN},
                               {holder->window_fd, POLLIN}};

        if (poll(fds, ELEMENTS(fds), -1) < 0)
            continue;
        if ((fds[1].revents & ~POLLOUT) && !relay_output(holder))
            return;
        if (fds[3].revents && holder->window_fd >= 0)
            resize(holder);
        if (holder->stream_fd >= 0 && (fds[2].revents || (fds[1].revents & POLLOUT)))
            relay_keys(holder);
        if (fds[0].revents && !take_attachment(holder))
            return;
    }
}

__attribute__((noreturn)) static void work(int channel, int master) {
    if (dup2(channel, STDIN_FILENO) < 0 || dup2(master, MASTER_FD) < 0 ||
        close_range(STDERR_FILENO, ~0U, 0) < 0 || fcntl(MASTER_FD, F_SETFL, O_NONBLOCK) < 0 ||
        privileges_become(&NOBODY, 0) < 0)
        _exit(EXIT_FAILURE);
    prctl(PR_SET_NAME, "unitbox-tty");

    Holder *holder = xcalloc(1, sizeof(*holder));
    holder->stream_fd = holder->window_fd = -1;
    hold(holder);
    _exit(EXIT_SUCCESS);
}

int terminal_start(Supervisor *supervisor) {
    AUTO_CLOSE int master = take_fd(&supervisor->command.terminal_fd), far = -1;

    int r = channel_pair(&supervisor->terminal_fd, &far);
    if (r < 0)
        return r;
    pid_t pid = fork();
    if (pid < 0)
        return fail(errno, "cannot start the process that holds the terminal: %m");
    if (pid == 0)
        work(far, master);
    return 0;
}

static void detach(Supervisor *supervisor) {
    if (supervisor->attached)
        shutdown(sd_event_source_get_io_fd(supervisor->attached), SHUT_RDWR);
    supervisor->attached = sd_event_source_disable_unref(supervisor->attached);
}

/* Whatever an attached caller asks for, a signal too, only detaches it. */
static int on_attached(sd_event_source *source, int fd, uint32_t events, void *userdata) {
    detach(userdata);
    return 0;
}

int terminal_attach(Supervisor *supervisor, AttachRequest *request) {
    if (supervisor->terminal_fd < 0)
        return fail(ENOTTY,
                    "it was not started with --pty --detach; `unitbox logs` and `unitbox exec` may serve");
    int r = run_audit_access(supervisor->audit, request->caller, "attach", NULL);
    if (r < 0)
        return r;
    if (codec_send(supervisor->terminal_fd, &attach_request_schema, request, MSG_DONTWAIT) < 0)
        return fail(EIO, "its command has closed the terminal");

    detach(supervisor);
    supervisor->told_refusals.count = 0;
    r = sd_event_add_io(supervisor->event, &supervisor->attached, request->control_fd, EPOLLIN, on_attached,
                        supervisor);
    if (r < 0)
        return fail(r, "cannot add to the event loop: %m");
    sd_event_source_set_io_fd_own(supervisor->attached, true);
    return caller_tell_started(take_fd(&request->control_fd), &(Spawned){0});
}

void terminal_tell_ended(const Supervisor *supervisor) {
    if (!supervisor->attached)
        return;
    /* The worker exits once it has relayed the last output. */
    TEMP_FAILURE_RETRY(poll(&(struct pollfd){supervisor->terminal_fd, POLLIN}, 1, STALL_SECONDS * 1000));
    caller_tell(sd_event_source_get_io_fd(supervisor->attached), run_to_json(supervisor->run));
}
