#include "launch/command.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"

void caller_ends_clear(CallerEnds *ends) {
    closep(&ends->control_fd);
    closep(&ends->stdin_fd);
    closep(&ends->stdout_fd);
    closep(&ends->stderr_fd);
    closep(&ends->exec_fd);
}

/* Never the caller's own descriptors: through /proc a file's could be opened anew, with other rights. */
static int make_pipes(Streams streams, Command *command, CallerEnds *ends) {
    int r = pipe_open(&command->stdin_fd, &ends->stdin_fd);
    if (r < 0)
        return r;
    r = pipe_open(&ends->stdout_fd, &command->stdout_fd);
    if (r < 0)
        return r;
    if (streams == STREAMS_PIPES)
        return pipe_open(&ends->stderr_fd, &command->stderr_fd);

    command->stderr_fd = fcntl(command->stdout_fd, F_DUPFD_CLOEXEC, 3);
    if (command->stderr_fd < 0)
        return fail(errno, "cannot copy a descriptor: %m");
    if (streams == STREAMS_JOURNAL)
        closep(&ends->stdin_fd);
    return 0;
}

int command_prepare(const RunRequest *request, const Strv *environment, const char *folder, Command *ret,
                    int *ret_control_fd, CallerEnds *ends) {
    ret->folder = xstrdup(folder);
    ret->umask = request->umask;
    ret->terminal = streams_have_terminal(request->streams);
    ret->wants_refusals = request->wants_refusals && !streams_are_detached(request->streams);
    ret->rows = request->window.ws_row;
    ret->columns = request->window.ws_col;
    ret->arguments_fd = strv_to_memfd(&request->command);
    if (ret->arguments_fd < 0)
        return ret->arguments_fd;
    ret->environment_fd = strv_to_memfd(environment);
    if (ret->environment_fd < 0)
        return ret->environment_fd;

    int r = channel_pair(&ends->control_fd, ret_control_fd);
    if (r < 0)
        return r;
    r = streams_are_detached(request->streams) ? pipe_open(&ends->exec_fd, &ret->exec_fd) : 0;
    if (r < 0 || ret->terminal)
        return r;
    return make_pipes(request->streams, ret, ends);
}
