#pragma once

/* What a policy says to a connection or a request. The proxy acts on it, and `unitbox why` reports it. */

#include "policy/policy.h"
#include "rules/match.h"

#define REASON_NO_RULE "no rule allows it"
/* In the audit, a refused look-up that programs make in passing and do well without. */
#define STATE_ROUTINE "routine"

typedef enum Ruling {
    RULING_ALLOWED,
    RULING_DENIED,
    RULING_NO_RULE,
    RULING_UNENCRYPTED,
} Ruling;

/* In all three, `ret` is the rule that decides, or NULL. */

/* Takes the host and port, and sets the scheme as which the connection is treated. */
Ruling ruling_on_connection(const Policy *policy, Target *target, const Rule **ret);
/* For a request that no Deny= matches: without a key, and with a credential's placeholder. */
Ruling ruling_without_key(const Policy *policy, const Target *target, const Rule **ret);
Ruling ruling_with_credential(const Credential *credential, const Target *target, const Rule **ret);

/* Why it is refused. `credential` is a name, or NULL. */
char *ruling_reason(Ruling ruling, const Rule *rule, const char *credential);
char *describe_denial(const Rule *rule);

/* The first of the credential's rules for `host`, or NULL. Such a host takes no key but the placeholder. */
const Rule *credential_rule_for_host(const Credential *credential, const char *host);

/* Whether `host` is a private address that AllowPrivate= does not cover. */
bool policy_lacks_private(const Policy *policy, const char *host);

/* The line of policy that would allow `target`, or NULL. It never gets round a condition. `credential` may be
 * NULL. */
char *suggest_allow(const Policy *policy, const Target *target, const char *credential);
