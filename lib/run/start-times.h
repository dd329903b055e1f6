#pragma once

/* How long starts have taken, as a histogram in a file under /run that all supervisors add to. The first
 * `unitbox metrics` makes it, so a host that nobody scrapes counts nothing. */

#include "run/run.h"

#define START_BOUNDS 11

/* In microseconds. */
extern const uint64_t start_bounds[START_BOUNDS];

typedef struct StartTimes {
    struct {
        uint64_t counts[START_BOUNDS + 1]; /* each start is in one */
        uint64_t usec;
    } by_warmth[2];
} StartTimes;

/* As the run's command starts. */
void start_times_add(const Run *run);
int start_times_read(StartTimes *ret);
