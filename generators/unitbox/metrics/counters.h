#pragma once

/* The counters come from the audit, so they cost a run nothing. Each scrape adds the entries since the last
 * to totals in /run. So they only grow until the host reboots, whatever becomes of the journal and the
 * records. */

#include "base/json.h"

/* Starts as all zeroes. */
typedef struct Counters {
    int lock_fd;
    json_t *state;
} Counters;

/* Takes a lock, so that scrapes count no entry twice. */
int counters_open(Counters *counters);
void counters_close(Counters *counters);

/* The label for a policy: its name, or one for all those past a bound. */
const char *counters_label_policy(Counters *counters, const char *policy);

/* Reads the audit for a bounded time, and gives how far behind it still is. */
int counters_update(Counters *counters, uint64_t *ret_lag_usec);
/* Stores them, and then adds them to `samples`. */
int counters_commit(const Counters *counters, json_t *samples);
