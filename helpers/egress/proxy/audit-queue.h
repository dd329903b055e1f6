#pragma once

/* The proxy's audit entries wait here until the loop's barrier writes them to the journal. No event is
 * dropped, but under load similar events share an entry. */

#include "audit/audit.h"
#include "policy/policy.h"
#include "rules/match.h"

#define RECORDED_MAX 64 /* lines */
#define RECORDED_SIZE_MAX (24 * KIB)

/* All but `event` and `target.host` may be zero. */
typedef struct AuditRecord {
    AuditEvent event;
    Target target;
    const char *address;
    const char *credential;
    const Rule *rule;
    const char *reason;
    const char *suggestion; /* a line of policy that would let it through */
    const char *state;
    const char *peer;     /* who connected to a published port */
    const char *query;    /* the names in it */
    const char *recorded; /* a line of NAME=VALUE for each value that Record= lists */
    const char *mcp_method, *mcp_tool;
    const char *question; /* its ID */
    /* Of a database: see SqlStatement for the first two. */
    const char *statement, *tables, *user, *sqlstate;
    bool has_rows;
    uint64_t rows;
    uint64_t count; /* if it stands for several events */
    unsigned status;
    bool has_bytes;
    uint64_t sent, received; /* for AUDIT_USAGE, tokens */
    bool unbudgeted;         /* the run did not cause it, so it does not count towards AuditMax= */
    bool urgent;             /* must be in the journal before anything else is sent */
} AuditRecord;

typedef struct AuditQueue AuditQueue;
typedef struct Notices Notices;

/* With `audit` NULL, entries are made and go nowhere. */
AuditQueue *audit_queue_new(Audit *audit, uint64_t budget);
void audit_queue_free(AuditQueue *queue);
/* Before the first record. */
void audit_queue_start(AuditQueue *queue, const Policy *policy, Notices *notices);

void audit_queue_add(AuditQueue *queue, const AuditRecord *record);

/* Writes what is due, or with `all` everything. A failure, or a spent budget, fails every later call too. */
int audit_queue_commit(AuditQueue *queue, bool all);

/* A short list of what was refused, for the caller's terminal. */
json_t *audit_queue_notes(const AuditQueue *queue);
