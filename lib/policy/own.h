#pragma once

/* An own policy is one that a caller other than root has written, or has widened with -p. Root carries it
 * out, so it must not get the caller anything of root's or of the site's.
 *
 * It starts from the site's part: defaults.policy and own.policy. Each line of the caller's is then held to a
 * table of keys, and a key that the table lacks is refused. Lines of a policy that the caller may run anyway
 * are not. Last, whoever wrote the lines, the result may have no secret, program, private address or shared
 * cache beyond those of the site's part. */

#include "policy/policy.h"

#define OWN_DEFAULTS "own.policy" /* in the site's folder */

/* ~/.config/unitbox, by the user database: a variable could come from a project's files. NULL without a home.
 */
char *own_folder(uid_t uid);
/* The file for that name there, whether or not it exists. */
char *own_path(uid_t uid, const char *name);

/* For the line that was applied last. */
int own_check_setting(const Policy *policy, bool is_callers);
/* For the verified whole. */
int own_check_policy(const Policy *policy);

/* Whether all its secrets are user:NAME or caller:NAME. */
bool credential_is_callers(const Credential *credential);
/* Fails if the policy names a secret that is neither the caller's nor named just so by `site`. */
int policy_check_secrets(const Policy *policy, const Policy *site);

/* A mark in any rule hides path segments and values in all of a run's entries and questions. So a caller adds
 * none to a policy of the site's, nor where the site lends a credential, asks or records. */
#define MARK_REFUSAL "{secret:…} keeps text out of the audit, and here only the site may write it"
bool policy_is_watched(const Policy *policy);
int policy_check_marks(const Policy *policy, const Policy *granted);
