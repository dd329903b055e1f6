/* A notice is printed as a line only in a gap: at the start of a line, while no program draws on the screen.
 * A program that fills the screen, or redraws its last lines, knows nothing of other writers, so any text
 * would spoil it. Until it is done, the notice goes into the window's title for a while.
 *
 * In a file or a pipe a notice first waits, so that a short run's standard error ends with one list, as a
 * whole.
 *
 * Writing can block, so it is done by a thread of its own and by those that copy the output, under one lock.
 */

#include "notices.h"

#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <termios.h>

#include "base/alloc.h"
#include "base/quantity.h"
#include "base/text.h"
#include "ipc/messages.h"
#include "terminal-state.h"

#define FILE_DELAY (5 * USEC_PER_SEC)
#define TITLE_DELAY (200 * USEC_PER_MSEC)
#define TITLE_TIME (30 * USEC_PER_SEC)
#define TICK_MSEC 100

#define TITLE_SAVE "\033[22;2t"
#define TITLE_RESTORE "\033[23;2t"

typedef struct Notice {
    char *text;
    uint64_t came;
} Notice;

static struct {
    char *run;
    bool is_terminal;
    int wake_fd;
    _Atomic int modes_fd;
    Notice items[REFUSAL_KINDS_MAX + 1];
    _Atomic size_t count; /* only the main thread adds */

    pthread_mutex_t lock; /* for writing, and the rest */
    TerminalState screen;
    size_t n_printed, n_titled;
    uint64_t title_until; /* 0: the title is the command's */
    bool stopped;
} notices = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void put(const char *text) {
    for (size_t left = strlen(text); left > 0;) {
        ssize_t size = write(STDERR_FILENO, text, left);

        if (size >= 0) {
            text += size;
            left -= (size_t)size;
        } else if (errno == EAGAIN)
            poll(&(struct pollfd){STDERR_FILENO, POLLOUT}, 1, -1);
        else if (errno != EINTR)
            return;
    }
}

static void print_next(void) {
    AUTO_FREE char *line =
        xasprintf("%sunitbox: run %s: %s%s\n", notices.is_terminal ? "\r" : "", notices.run,
                  notices.items[notices.n_printed++].text, notices.is_terminal ? "\r" : "");
    put(line);
}

static void put_title(void) {
    size_t others = notices.n_titled - notices.n_printed - 1;
    AUTO_FREE char *more = others ? xasprintf(" (and %zu more)", others) : xstrdup("");
    AUTO_FREE char *title = xasprintf("\033]2;%s%s\a", notices.items[notices.n_titled - 1].text, more);

    /* Some terminals take a byte of a wide character for the title's end. */
    for (char *c = title; *c; c++)
        if ((uint8_t)*c >= 0x80)
            *c = '?';
    put(title);
    notices.screen.title_set = false;
}

static void restore_title(void) {
    if (notices.title_until == 0)
        return;
    notices.title_until = 0;
    put(TITLE_RESTORE);
    put(notices.screen.title);
}

static void update_title(size_t count, uint64_t now) {
    if (notices.n_printed == count || now >= notices.title_until)
        restore_title();
    if (notices.n_printed == count)
        return;
    if (notices.n_titled < count && now >= notices.items[notices.n_printed].came + TITLE_DELAY) {
        if (notices.title_until == 0) {
            put(TITLE_SAVE);
            notices.screen.title[0] = 0;
        }
        notices.title_until = now + TITLE_TIME;
        notices.n_titled = count;
        put_title();
    } else if (notices.title_until && notices.screen.title_set)
        put_title();
}

/* After a prompt the modes say nothing, since the shell may have got to its next one by now. */
static bool reads_keys(void) {
    struct termios modes;

    return !notices.screen.left_prompt && tcgetattr(notices.modes_fd, &modes) == 0 &&
           !(modes.c_lflag & ICANON);
}

/* With the lock. Returns whether time alone may bring more to do. */
static bool show(void) {
    size_t count = notices.count;

    if (notices.stopped || (notices.n_printed == count && notices.title_until == 0))
        return false;
    uint64_t now = now_usec(CLOCK_MONOTONIC), delay = notices.is_terminal ? 0 : FILE_DELAY;
    if (terminal_state_has_gap(&notices.screen, now) && !(notices.is_terminal && reads_keys()))
        while (notices.n_printed < count && now >= notices.items[notices.n_printed].came + delay)
            print_next();
    if (notices.is_terminal && !streq(getenv("TERM") ?: "", "dumb"))
        update_title(count, now);
    return notices.n_printed < count;
}

static void *keep_showing(void *userdata) {
    for (;;) {
        pthread_mutex_lock(&notices.lock);
        bool waits = show();
        pthread_mutex_unlock(&notices.lock);

        if (poll(&(struct pollfd){notices.wake_fd, POLLIN}, 1, waits ? TICK_MSEC : -1) > 0)
            eventfd_read(notices.wake_fd, &(eventfd_t){0});
    }
    return NULL;
}

void notices_enable(const char *run) {
    notices.run = text_escape(run);
    notices.is_terminal = isatty(STDERR_FILENO);
    notices.modes_fd = STDERR_FILENO;
}

void notices_watch_terminal(int master_fd) {
    notices.modes_fd = master_fd;
}

void notices_add(const char *text) {
    pthread_t thread;

    if (!notices.run || notices.count == ELEMENTS(notices.items))
        return;
    notices.items[notices.count] = (Notice){text_escape(text), now_usec(CLOCK_MONOTONIC)};
    if (notices.count++ > 0) {
        eventfd_write(notices.wake_fd, 1);
        return;
    }
    /* Without the thread, they are shown along with output, or at the end. */
    notices.wake_fd = eventfd(0, EFD_CLOEXEC);
    if (notices.wake_fd >= 0 && pthread_create(&thread, NULL, keep_showing, NULL) == 0)
        pthread_detach(thread);
}

bool notices_share(int fd) {
    struct stat own, other;

    if (!notices.run)
        return false;
    /* One terminal can have two names, as /dev/tty does. */
    if (notices.is_terminal)
        return isatty(fd);
    return fstat(STDERR_FILENO, &own) == 0 && fstat(fd, &other) == 0 && own.st_dev == other.st_dev &&
           own.st_ino == other.st_ino;
}

static size_t follow(const char *data, size_t size, bool to_gap) {
    if (notices.is_terminal)
        return terminal_state_add(&notices.screen, data, size, now_usec(CLOCK_MONOTONIC), to_gap);
    if (size > 0)
        notices.screen.within_line = data[size - 1] != '\n';
    return size;
}

bool notices_write_output(const char *data, size_t size, WriteAll *write_all, void *userdata) {
    pthread_mutex_lock(&notices.lock);
    show();
    size_t first = follow(data, size, notices.n_printed < notices.count);
    bool written = write_all(userdata, data, first);
    show();
    if (written && first < size) {
        written = write_all(userdata, data + first, follow(data + first, size - first, false));
        show();
    }
    pthread_mutex_unlock(&notices.lock);
    return written;
}

void notices_stop(void) {
    pthread_mutex_lock(&notices.lock);
    notices.stopped = true;
    restore_title();
    pthread_mutex_unlock(&notices.lock);
}

void notices_flush(void) {
    if (notices.n_printed < notices.count && notices.screen.within_line)
        put("\r\n");
    while (notices.n_printed < notices.count)
        print_next();
}

bool notices_have_shown(const char *note) {
    for (size_t i = 0; i < notices.n_printed; i++) {
        const char *rest = text_after(note, notices.items[i].text);

        /* A log keeps the count of repeats. */
        if (rest &&
            (!*rest || (notices.is_terminal && text_after(rest, " (") && text_ends_with(rest, " times)"))))
            return true;
    }
    return false;
}
