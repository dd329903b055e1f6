#include "spawn.h"

#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <termios.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "copy/copy.h"
#include "run/run.h"

#define STACK_SIZE ((size_t)96 * 1024)

/* It comes from the run's own /dev/pts. Returns the master. */
static int open_terminal(const Command *command, int *ret_peer) {
    struct winsize window = {.ws_row = (unsigned short)command->rows,
                             .ws_col = (unsigned short)command->columns};
    struct termios modes;

    AUTO_CLOSE int master = open("/dev/pts/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (master < 0 || unlockpt(master) < 0 || ioctl(master, TIOCSWINSZ, &window) < 0 ||
        tcgetattr(master, &modes) < 0)
        return fail(errno, "cannot make a terminal: %m");
    modes.c_iflag |= IUTF8;
    tcsetattr(master, TCSANOW, &modes);

    *ret_peer = ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (*ret_peer < 0 || ioctl(*ret_peer, TIOCSCTTY, 0) < 0)
        return fail(errno, "cannot take the terminal: %m");
    return take_fd(&master);
}

static int announce(const Command *command, int supervisor_fd, int streams[3]) {
    CLEANUP(spawned_clear) Spawned spawned = {(unsigned)getpid(), pidfd_open(getpid(), 0), .id = command->id};

    if (spawned.pid_fd < 0 || setsid() < 0 || prctl(PR_SET_CHILD_SUBREAPER, command->keeps_orphans) < 0)
        return fail(errno, "cannot set up the command's process: %m");
    if (command->terminal) {
        spawned.terminal_fd = open_terminal(command, &streams[0]);
        if (spawned.terminal_fd < 0)
            return spawned.terminal_fd;
        streams[1] = streams[2] = streams[0];
    }
    return spawned_send(supervisor_fd, &spawned);
}

/* What the child needs. It shares init's memory until it has run the command, and leaves nothing in it. */
typedef struct Spawning {
    const Command *command;
    int supervisor_fd;
    Strv arguments, assignments;
    int error;          /* of announce() */
    char **environment; /* those of the assignments that no later one overrides */
} Spawning;

static void spawning_clear(Spawning *spawning) {
    strv_clear(&spawning->arguments);
    strv_clear(&spawning->assignments);
    free(spawning->environment);
}

static char **merge(const Strv *assignments) {
    AUTO_JSON json_t *places = must(json_object());
    char **environment = xcalloc(assignments->count + 1, sizeof(char *));

    STRV_FOREACH (assignment, assignments) {
        size_t length = strcspn(assignment, "=");

        if (!json_object_getn(places, assignment, length))
            json_object_setn_new_nocheck(places, assignment, length,
                                         json_integer((json_int_t)json_object_size(places)));
        environment[json_integer_value(json_object_getn(places, assignment, length))] = assignment;
    }
    return environment;
}

static int read_command(Spawning *spawning) {
    int r = strv_read_fd(&spawning->arguments, spawning->command->arguments_fd);
    if (r < 0)
        return r;
    if (spawning->arguments.count == 0)
        return fail(EINVAL, "no command to run");
    r = strv_read_fd(&spawning->assignments, spawning->command->environment_fd);
    if (r < 0)
        return r;
    r = spawning->command->extra_environment_fd < 0
            ? 0
            : strv_read_fd(&spawning->assignments, spawning->command->extra_environment_fd);
    if (r < 0)
        return r;
    STRV_FOREACH (placeholder, &spawning->command->placeholders)
        strv_add(&spawning->assignments, placeholder);
    spawning->environment = merge(&spawning->assignments);
    return 0;
}

static int prepare(const Command *command, const int streams[3]) {
    sigset_t none;

    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (dup2(streams[fd], fd) < 0)
            return fail(errno, "cannot set up a standard stream: %m");
    if (close_range(3, ~0U, CLOSE_RANGE_CLOEXEC) < 0)
        return fail(errno, "cannot close descriptors: %m");
    if (chdir(command->folder) < 0)
        return fail(errno, "cannot enter %s: %m", command->folder);

    umask(command->umask);
    /* The one that systemd sets to be ignored. */
    signal(SIGPIPE, SIG_DFL);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    return 0;
}

/* Returns the exit status. */
static int give_up(const Command *command, int status) {
    AUTO_FREE char *message = text_escape(failure_message());

    signal(SIGPIPE, SIG_IGN);
    dprintf(STDERR_FILENO, "unitbox: %s\n", message);
    fd_write_all(command->exec_fd, "!", 1);
    return status;
}

static int become(void *userdata) {
    Spawning *spawning = userdata;
    const Command *command = spawning->command;
    int streams[] = {command->stdin_fd, command->stdout_fd, command->stderr_fd};
    const char *program = spawning->arguments.items[0];

    spawning->error = announce(command, spawning->supervisor_fd, streams);
    if (spawning->error < 0)
        return EXIT_UNITBOX;
    if (prepare(command, streams) < 0)
        return give_up(command, EXIT_UNITBOX);

    if (command->is_copy) {
        close_range(3, ~0U, 0);
        return copy_main(&spawning->arguments);
    }

    execvp(program, spawning->arguments.items);
    if (errno == ENOENT) {
        fail(errno,
             "%s: not found in the run, which sees its Base= or else /usr, its workspace and what ReadOnly= "
             "names",
             program);
        return give_up(command, EXIT_NOT_FOUND);
    }
    fail(errno, "cannot run %s: %m", program);
    return give_up(command, EXIT_CANNOT_RUN);
}

pid_t spawn(const Command *command, int supervisor_fd, int score_fd) {
    CLEANUP(spawning_clear) Spawning spawning = {command, supervisor_fd};

    int r = read_command(&spawning);
    if (r < 0)
        return r;
    /* The child inherits it, so that the kernel kills one of the agent's processes for memory, and not init.
     */
    if (fd_write_all(score_fd, "500", 3) < 0)
        return fail_context(EIO, "cannot set oom_score_adj");

    /* For a script without "#!", execvp() copies the arguments' addresses to the stack. */
    size_t size = STACK_SIZE + 16 * spawning.arguments.count;
    AUTO_FREE char *stack = must(malloc(size));

    /* execvp() takes PATH from there too. */
    environ = spawning.environment;
    pid_t pid =
        command->is_copy ? fork() : clone(become, stack + size, CLONE_VM | CLONE_VFORK | SIGCHLD, &spawning);
    if (pid == 0)
        _exit(become(&spawning));
    environ = NULL;
    r = pid < 0 ? fail(errno, "cannot start a process, as when the run is at its TasksMax=: %m")
                : spawning.error;
    fd_write_all(score_fd, "0", 1);
    return r < 0 ? r : pid;
}
