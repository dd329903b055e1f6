#pragma once

/* Stands between the caller and a run: copies the streams, and passes on signals and the window's size. */

#include "base/json.h"

typedef struct Relay {
    int control_fd, stdin_fd, stdout_fd, stderr_fd;
    /* The run outlives the command, and may keep its output open. So the relay ends with what is there by
     * then. */
    bool run_goes_on;
    /* Instead of the three streams, for a terminal that the run holds; else 0. */
    int terminal_fd, window_fd;

    json_t *record;          /* how the run ended, unless it was lost */
    bool saw_nested_sandbox; /* the output had such a program's complaint */
    bool saw_tracer;         /* or strace's */
    unsigned sought_port;    /* the output said that it is closed, and the host has a server there; else 0 */
} Relay;

/* Holds signals back for relay_run(), so that none ends the caller halfway through a launch. */
void relay_block_signals(void);

/* Returns when the run has ended and all its output is written. Takes the three streams. An error means
 * that a stream failed, which also stops the run. */
int relay_run(Relay *relay);
