#pragma once

/* A function that fails returns a negative errno and leaves one message here. Callers add context; only the
 * top of each program reports it, to the terminal, the journal or the process that waits for it. */

#include "base/cleanup.h"

PRINTF(3, 4) void failure_set(int error, int keep, const char *format, ...);

/* The last message. It may hold hostile text: escape it where it is shown. */
const char *failure_message(void);

static inline int negative_error(int error) {
    return error < 0 ? error : error > 0 ? -error : -EIO;
}

/* Sets the message and yields the error, given with either sign, as a negative errno. %m describes it. */
#define fail(error, ...) FAIL_(error, 0, __VA_ARGS__)

/* Puts "CONTEXT: " before the message. */
#define fail_context(error, ...) FAIL_(error, 1, __VA_ARGS__)

/* A macro so that static analysis sees that the result is negative. */
#define FAIL_(error, keep, ...)                                                                              \
    ({                                                                                                       \
        int error_ = negative_error(error);                                                                  \
        failure_set(-error_, keep, __VA_ARGS__);                                                             \
        if (error_ >= 0)                                                                                     \
            __builtin_unreachable();                                                                         \
        error_;                                                                                              \
    })
