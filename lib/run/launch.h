#pragma once

/* Turns a request into a running unit.
 *
 * On `caller_fd` the overlay stage sends one message when the command starts, with the terminal's "master" if
 * there is one. The caller may send {"signal": N, "group": BOOLEAN, "stop": BOOLEAN} at any time. Closing it
 * stops a run that is not detached. `line_fd` hangs up when the unit is gone and the record is final. */

#include <sys/stat.h>

#include "run/manager.h"
#include "run/request.h"

typedef struct Launch {
    const RunRequest *request;
    Policy *policy;
    SecretList secrets;
    char *trust_ca;
    struct stat workspace;
    json_t *record;
    sd_bus *bus;
    Plan plan;

    int line_fd, caller_fd;
    int stdin_fd, stdout_fd, stderr_fd; /* the caller's ends of the pipes, where there are any */
} Launch;

/* Loads and checks all that can be checked beforehand, and makes the plan. It changes nothing on the host.
 * launch_deinit() is needed either way. */
int launch_prepare(Launch *launch, const RunRequest *request);

/* Once this has succeeded, the run will have an ended record, whatever happens next. */
int launch_start(Launch *launch);

/* SHA-256, in hexadecimal. */
char *launch_hash(const char *text);

void launch_deinit(Launch *launch);
