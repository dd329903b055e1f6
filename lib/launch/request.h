#pragma once

/* The one way in: whoever starts a run fills in one of these. */

#include <sys/ioctl.h>

#include "base/user.h"
#include "policy/load.h"

typedef enum Streams {
    STREAMS_PIPES,
    STREAMS_MERGED_PIPES, /* one pipe for output and errors, which keeps their order */
    STREAMS_TERMINAL,
    /* With these two, the run outlives its caller. */
    STREAMS_JOURNAL,
    STREAMS_DETACHED_TERMINAL,
} Streams;

static inline bool streams_are_detached(Streams streams) {
    return streams == STREAMS_JOURNAL || streams == STREAMS_DETACHED_TERMINAL;
}

static inline bool streams_have_terminal(Streams streams) {
    return streams == STREAMS_TERMINAL || streams == STREAMS_DETACHED_TERMINAL;
}

typedef struct RunRequest {
    PolicySource policy;
    Strv command;
    Strv environment;                /* NAME=VALUE */
    Strv secrets;                    /* NAME=VALUE, for caller:NAME */
    char *const *caller_environment; /* for PassEnvironment= and TERM; may be NULL */
    const Caller *caller;
    const char *name;      /* NULL: a random one */
    const char *workspace; /* may be NULL */
    const char *continues; /* a run whose kept changes this one starts from, or NULL */
    bool pooled;           /* the sandbox is to wait in a pool for another request */
    bool warm_only;        /* fail with -EAGAIN where it would start cold */
    bool cold_only;
    bool wants_refusals; /* on the control channel, as they happen */
    mode_t umask;
    Streams streams;
    struct winsize window;
} RunRequest;
