#pragma once

/* The audit of an update: a worker lists the files that it has changed, and its parent writes the entries. */

#include "audit/audit.h"
#include "cache/edit.h"

/* Of `paths`, which are sorted, those at which a file has come, changed or gone. */
int writes_list(const Edit *edit, const Strv *paths, json_t *result);

typedef struct WritesAudit {
    Audit *audit;
    AuditEvent event;
    const char *field, *name; /* that say which cache or home */
    const char *title;        /* the same, to start the message */
    const char *verb;         /* the result for a file that is there */
} WritesAudit;

int writes_audit(const WritesAudit *request, const json_t *result);
