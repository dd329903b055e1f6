#include "streams.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "base/fail.h"

static int open_terminal(AgentStreams *streams, const json_t *terminal) {
    struct winsize window = {.ws_row = (unsigned short)json_get_number(terminal, "rows"),
                             .ws_col = (unsigned short)json_get_number(terminal, "columns")};
    struct termios modes;

    int master = streams->master_fd = open("/dev/pts/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (master < 0 || unlockpt(master) < 0 || ioctl(master, TIOCSWINSZ, &window) < 0 ||
        tcgetattr(master, &modes) < 0)
        return fail(errno, "cannot make a terminal: %m");

    modes.c_iflag |= IUTF8;
    tcsetattr(master, TCSANOW, &modes);
    for (size_t i = 0; i < ELEMENTS(streams->fds); i++)
        if ((streams->fds[i] = ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC)) < 0)
            return fail(errno, "cannot open the terminal: %m");
    return 0;
}

int streams_open(AgentStreams *streams, const json_t *terminal, Message *orders, const Agent *agent) {
    static const char *const names[] = {"stdin", "stdout", "stderr"};

    int r = terminal ? open_terminal(streams, terminal) : 0;
    for (size_t i = 0; r >= 0 && i < ELEMENTS(names); i++) {
        if (!terminal)
            streams->fds[i] = message_take_fd(orders, names[i]);
        if (fchown(streams->fds[i], agent->uid, agent->gid) < 0)
            r = fail(errno, "cannot give %s to the run's user: %m", names[i]);
    }
    return r;
}

void streams_clear(AgentStreams *streams) {
    for (size_t i = 0; i < ELEMENTS(streams->fds); i++)
        closep(&streams->fds[i]);
    closep(&streams->master_fd);
}
