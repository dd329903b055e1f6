#pragma once

/* Stands between the caller and a run: copies the streams, and passes on signals and the window's size. */

#include <stdbool.h>

typedef struct Relay {
    /* As launch.h describes them. */
    int line_fd, caller_fd, stdin_fd, stdout_fd, stderr_fd;
    bool until_started; /* for a detached run */

    bool started;
    bool saw_nested_sandbox; /* the output had such a program's complaint */
} Relay;

/* Holds signals back for relay_run(), so that none ends the caller halfway through a launch. */
void relay_block_signals(void);

/* Returns when the run's unit is gone and all its output is written. Takes the three streams. An error means
 * that output was lost. */
int relay_run(Relay *relay);
