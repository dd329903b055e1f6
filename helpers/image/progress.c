#include "progress.h"

#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

#include "base/quantity.h"

static bool on_terminal;

void progress_init(void) {
    on_terminal = isatty(STDERR_FILENO);
}

void progress_show(const char *activity, uint64_t done, uint64_t total) {
    static uint64_t next_usec;

    if (!on_terminal || now_usec(CLOCK_MONOTONIC) < next_usec)
        return;
    next_usec = now_usec(CLOCK_MONOTONIC) + 100 * USEC_PER_MSEC;
    fprintf(stderr, "\r\033[K%s: %s", activity, format_size(done).text);
    if (total > 0)
        fprintf(stderr, " of %s (%u%%)", format_size(total).text, (unsigned)(done * 100 / total));
}

void progress_erase(void) {
    if (on_terminal)
        fputs("\r\033[K", stderr);
}
