#pragma once

/* What a caller other than root may ask for. */

#include "base/resolve.h"
#include "launch/request.h"

/* Whether a list of users or one of groups, by name or number, has the caller. */
bool access_names_caller(const Strv *users, const Strv *groups, const Caller *caller);

/* Whether it is in the group unitbox. */
bool access_is_member(const Caller *caller);

/* Loads an installed policy that names the caller or, for a member, a shipped one, with properties that only
 * tighten it. Under OwnPolicies=yes, anything else is loaded as the caller's own policy. */
int access_load_policy(const RunRequest *request, Policy **ret);

/* The same again for a live run, also root's. -EKEYREVOKED: the policy is gone, or is no longer the caller's
 * to use. */
int access_reload_policy(const PolicySource *source, const Caller *caller, bool was_own, Policy **ret);

/* The first for the user who runs this process, with any tenant. */
int access_load_as_self(const PolicySource *source, Policy **ret);
/* For verbs that only read a policy. One that the user may not run is loaded as for root; if the user can run
 * any, `ret_refusal` then says why not this one. */
int access_load_to_inspect(const PolicySource *source, Policy **ret, char **ret_refusal);

/* Whether the caller may add a rule to its live run under that policy. `credential_name` may be NULL. */
int access_check_operator(const Caller *caller, const Policy *policy, const char *credential_name,
                          const char *rule);

/* Resolves the folder with the caller's rights. Unless that is root, it must own it. */
int access_open_workspace(const Caller *caller, const char *path, ResolvedPath *ret);
