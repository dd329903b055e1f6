#pragma once

/* Tells the supervisor of refusals as they happen, for the callers who watch the run. The audit has them all,
 * so a notice may be dropped. */

#include "proxy/audit-queue.h"

#define NOTICES_RECENT_SLOTS 256

struct Notices {
    int fd; /* 0: nobody is told */
    unsigned recent[NOTICES_RECENT_SLOTS];
    uint64_t second;
    unsigned n_new, n_repeated; /* sent in that second */
};

/* `text` describes the record. */
void notices_send(Notices *notices, const AuditRecord *record, const char *text);
