#include "base/fail.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[2048];

void failure_set(int error, int keep, const char *format, ...) {
    /* Built aside, because an argument may be the message itself. */
    char text[sizeof(message)];
    va_list arguments;

    errno = error;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    size_t length = strlen(text);
    if (keep && length + 3 < sizeof(text))
        snprintf(text + length, sizeof(text) - length, ": %.*s", (int)(sizeof(text) - length - 3), message);
    memcpy(message, text, strlen(text) + 1);
}

const char *failure_message(void) {
    return message;
}
