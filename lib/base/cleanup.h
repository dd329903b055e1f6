#pragma once

/* Ownership: a variable marked CLEANUP(f) is released when it leaves scope, unless TAKE moved it out. */

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define CLEANUP(function) __attribute__((cleanup(function)))
#define AUTO_FREE CLEANUP(freep)
#define AUTO_CLOSE CLEANUP(closep)
#define PRINTF(format_index, first) __attribute__((format(printf, format_index, first)))
#define ELEMENTS(array) (sizeof(array) / sizeof((array)[0]))

/* Defines FUNCTIONp(), for CLEANUP, from a destructor. */
#define DEFINE_CLEANUP(type, function)                                                                       \
    __attribute__((unused)) static inline void function##p(__typeof__(type) *pointer) {                      \
        if (*pointer)                                                                                        \
            function(*pointer);                                                                              \
    }

#define TAKE(pointer)                                                                                        \
    ({                                                                                                       \
        __typeof__(pointer) taken_ = (pointer);                                                              \
        (pointer) = NULL;                                                                                    \
        taken_;                                                                                              \
    })

static inline int take_fd(int *fd) {
    int taken = *fd;
    *fd = -1;
    return taken;
}

static inline void freep(void *pointer) {
    free(*(void **)pointer);
}

/* Also for closing early: it leaves -1 behind and errno as it was. */
static inline void closep(int *fd) {
    int saved = errno;
    if (*fd >= 0)
        close(take_fd(fd));
    errno = saved;
}
