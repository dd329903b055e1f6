#pragma once

/* How a run ended. */

#include "audit/audit.h"

#define EXIT_TIME_LIMIT 124
#define EXIT_UNITBOX 125
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127
#define EXIT_SIGNAL(number) (128 + (number))

typedef enum Cause {
    CAUSE_EXITED,
    CAUSE_SIGNAL,
    CAUSE_OUT_OF_MEMORY,
    CAUSE_TIME_LIMIT,
    CAUSE_STOPPED,
    CAUSE_CALLER_GONE,
    CAUSE_DISK_FULL,
    CAUSE_OUTPUT_LIMIT,
    CAUSE_NOT_STARTED,
    CAUSE_HELPER_FAILED,
    CAUSE_LOST,
} Cause;

/* Sets "status", "cause", "reason" and "succeeded". The reason completes "Run NAME ended: …". */
PRINTF(4, 5) void outcome_set(json_t *record, Cause cause, int status, const char *format, ...);

bool outcome_is(const json_t *record, Cause cause);

/* Writes the exit entry and the ended record, and removes the live file. */
int outcome_publish(json_t *record, Audit *audit);
