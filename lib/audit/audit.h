#pragma once

/* Writes a run's entries to the journal. sd_journal_send() reports success when there is no journal, so this
 * speaks the native protocol itself and tells the truth.
 *
 * Each entry names the digest of the one before it. What root writes is signed and joins the host's chain
 * (see host-chain.h). A helper has no key, so it keeps a chain of its own, whose head `exit` then signs. */

#include <stdbool.h>
#include <stdint.h>

#include "base/json.h"
#include "base/strv.h"

typedef enum AuditEvent {
    AUDIT_START,
    AUDIT_EXIT,
    AUDIT_DNS_DENY,
    AUDIT_CONNECT,
    AUDIT_CONNECT_DENY,
    AUDIT_REQUEST,
    AUDIT_REQUEST_DENY,
    AUDIT_REPLY,
    AUDIT_TOKEN_ISSUE,
    AUDIT_TOKEN_REVOKE,
    AUDIT_SSH_SIGN,
    AUDIT_SSH_DENY,
    AUDIT_CACHE_READ,
    AUDIT_CACHE_WRITE,
    AUDIT_HOME_READ,
    AUDIT_HOME_WRITE,
    AUDIT_CHANGES,
    AUDIT_APPLY,
    AUDIT_POLICY_CHANGE,
    AUDIT_ASK,
    AUDIT_ANSWER,
    AUDIT_USAGE,
    AUDIT_EXEC,
    AUDIT_ACCESS,
    AUDIT_SECRET,
} AuditEvent;

/* Becomes UNITBOX_<name>=<value>; left out if the value is NULL. A list ends with a NULL name. */
typedef struct AuditField {
    const char *name;
    const char *value;
} AuditField;

#define AUDIT_FIELDS(...) ((const AuditField[]){__VA_ARGS__, {NULL, NULL}})

typedef struct Audit Audit;

/* The run that entries are about. `tenant` may be NULL. */
typedef struct AuditSubject {
    const char *run, *invocation, *policy, *tenant;
    Strv parameters; /* NAME=VALUE */
} AuditSubject;

/* For root. `source` names the writer; each source numbers its entries from 1. */
int audit_new(const AuditSubject *subject, const char *source, Audit **ret);
/* For a helper. Its head goes to `head_fd` with each entry, so it is known even if the helper is killed. */
int audit_new_for_helper(const AuditSubject *subject, const char *source, int head_fd, Audit **ret);
/* Returns that descriptor, for the helper `source` and its stop stage, "SOURCE-stop". `audit` keeps it. */
int audit_add_helper(Audit *audit, const char *source);
/* The one source of root's that is chained like a helper. It has an entry for each file that a run has
 * written to a cache or its home, and signing so many would hold up the run's end. */
#define AUDIT_SOURCE_WRITES "writes"
/* Waits, for up to ten seconds, until journald has dealt with all that was sent to it before. */
void audit_await_journald(void);
/* Has journald look this process up now, which it would otherwise do for the next entry. */
void audit_announce_sender(void);
void audit_free(Audit *audit);
DEFINE_CLEANUP(Audit *, audit_free)

/* Returns once the entry is in the journal's queue; waits while that is full, for up to 30 seconds.
 * Values and the message may be hostile: they are escaped to one line. A field may be repeated. The whole
 * entry must fit in AUDIT_ENTRY_MAX. A field "RESULT" of "failed" raises the priority to a warning. */
#define AUDIT_ENTRY_MAX ((size_t)128 * 1024)
PRINTF(4, 5)
int audit_emit(Audit *audit, AuditEvent event, const AuditField *fields, const char *format, ...);
