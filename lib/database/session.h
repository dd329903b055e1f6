#pragma once

/* The terms on which a credential may use one database. They are fixed at the login. */

#include "credentials/decision.h"

typedef struct DatabaseSession {
    const Policy *policy;
    const Credential *credential;
    char *path; /* "/DATABASE", percent-encoded */
    Target target;
    /* No rule lets it write, so every transaction is read-only. */
    bool read_only;
    /* Rules let it write, but tell statements apart. So each one that only reads is made read-only. */
    bool guards_reads;
    /* A rule or a budget tells tables apart. */
    bool names_tables;
    /* NAME=VALUE. They are sent at the login, which makes them the values that RESET ALL returns to. */
    Strv pinned;
    Strv schemas;            /* of the search path, if that is pinned */
    const Policy **ceilings; /* further policies that must allow each statement */
    size_t n_ceilings;
} DatabaseSession;

/* `server->host` outlives the result, which is to be cleared whatever the verdict. */
Decision database_session_open(const Policy *policy, const Credential *credential, const Target *server,
                               const char *database, DatabaseSession *ret);
/* Before the login: holds the session to another policy as well, which outlives it. False if that refuses it.
 */
bool database_session_bound(DatabaseSession *session, const Policy *ceiling);
void database_session_clear(DatabaseSession *session);

/* NULL if it is not pinned. */
const char *database_pinned_value(const DatabaseSession *session, const char *name);
/* Fails if the agent may not give the setting that value. Either may be NULL, for unknown. */
int database_check_setting(const DatabaseSession *session, const char *name, const char *value);
