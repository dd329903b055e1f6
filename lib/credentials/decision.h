#pragma once

/* What a policy says to a whole request. The proxy acts on it, and `unitbox why` reports it.
 *
 * Every function takes a target that has a method, a path and its `content`. Ask request_needs_body() first;
 * if it says so, gather the body into the content before request_decide(). */

#include "content/content.h"
#include "policy/ruling.h"

typedef enum Verdict {
    VERDICT_DENY,
    VERDICT_ASK,
    VERDICT_ALLOW,
} Verdict;

typedef struct Decision {
    Verdict verdict;
    const Rule *rule;             /* the Deny=, Ask= or Allow= that decides, or NULL */
    const Credential *credential; /* whose rules refuse it, or NULL */
    const Credential *certified;  /* whose client certificate goes with it, or NULL */
    bool lacks_rule;              /* it is refused only because no rule names such a request */
    bool wants_plain_http; /* it asks for a WebSocket where only a request that can be read is allowed */
    char *reason;          /* NULL if it is allowed */
    char *suggestion;      /* a line of policy that would allow it, or NULL */
} Decision;

void decision_clear(Decision *decision);

/* Whether a rule, a budget, Record= or the search for a form's method and keys would read the body. */
bool request_needs_body(const Policy *policy, const Target *target);

/* Whether a `_method` or a key in the body would matter. */
bool request_body_is_searched(const Policy *policy, const Target *target);

/* Applies Deny=, then Allow= and Ask=. `carried` are the credentials whose placeholders the request holds:
 * each of them must allow it. A gathered body's `_method` becomes `target->override`, which then lasts as
 * long as the content. Other keys in the head are not looked for, and budgets are not charged. */
Decision request_decide(const Policy *policy, Target *target, const Credential *const *carried,
                        size_t n_carried);

/* For a request that `allowing`, if that is known, has let through, and whose body names `target->override`
 * on its way. It is too late to ask or to charge, so this fails unless the second method changes nothing. */
int request_check_late_override(const Policy *policy, const Target *target, const Rule *allowing,
                                const Credential *const *carried, size_t n_carried,
                                const Credential *certified);

/* Whether a rule or a budget with an mcp. condition is meant for the target's place. If so, content_mcp()
 * gives the message, and tools/list is to be filtered. */
bool request_is_mcp(const Policy *policy, const Target *target);

/* Whether some call of `tool`, by POST to the target's place, could be allowed or asked about. It does not
 * look at the target's method or content. */
bool tool_may_be_allowed(const Policy *policy, const Target *target, const Credential *const *carried,
                         size_t n_carried, const char *tool);
