#pragma once

/* A reload never widens a run. So the proxy keeps the policy that the run started with, and each reloaded one
 * that takes anything away becomes a ceiling: what leaves must be allowed by that first policy and by every
 * ceiling. New denials need none of this, since they are simply added to the first.
 *
 * A ceiling lasts as long as the proxy, and its rules never move. */

#include "credentials/decision.h"
#include "database/session.h"

#define CEILINGS_MAX 64
#define REASON_RELOADED "the reloaded policy no longer allows it"

typedef struct Ceilings {
    Policy *items[CEILINGS_MAX];
    size_t count;
} Ceilings;

void ceilings_clear(Ceilings *ceilings);

/* Whether AskUnlisted= covers the host. */
bool policy_asks_about(const Policy *policy, const char *host);
/* Whether `after` lacks a grant of `before`, or has a further Ask=. If `server` is not NULL, only its rules
 * count. */
bool policy_is_narrowed(const Policy *before, const Policy *after, const Target *server);

bool ceilings_allow_name(const Ceilings *ceilings, const char *host);
bool ceilings_allow_lookup(const Ceilings *ceilings, const char *name);
bool ceilings_allow_server(const Ceilings *ceilings, const Target *server);
bool ceilings_allow_host_port(const Ceilings *ceilings, uint16_t port);
bool ceilings_allow_private(const Ceilings *ceilings, const Address *address);

/* Whether `test` holds for one of them. */
bool ceilings_any(const Ceilings *ceilings, bool (*test)(const Policy *, const Target *),
                  const Target *target);

/* Makes the first policy's decision as strict as theirs. `carried` are that policy's credentials, here and
 * below. */
void ceilings_decide(const Ceilings *ceilings, Target *target, const Credential *const *carried,
                     size_t n_carried, Decision *decision);
int ceilings_check_late_override(const Ceilings *ceilings, const Target *target,
                                 const Credential *const *carried, size_t n_carried);
/* The same for a database session that the first policy has opened. */
void ceilings_bound_session(const Ceilings *ceilings, DatabaseSession *session, Decision *decision);

/* Whether the last ceiling has narrowed the rules for a server. `first` is the first policy. */
bool ceilings_have_narrowed(const Ceilings *ceilings, const Policy *first, const Target *server);
/* Whether it has taken the server from a credential, with which a tunnel may have logged in. */
bool ceilings_have_taken_login(const Ceilings *ceilings, const Policy *first, const Target *server);
/* Whether the last one surely allows a request under way, whose content may be gone. `rule` has let it
 * through or holds it, and is NULL for AskUnlisted=. `asked` is whether a person decides. */
bool ceilings_still_allow(const Ceilings *ceilings, const Target *target, const Credential *const *carried,
                          size_t n_carried, const Rule *rule, bool asked);
