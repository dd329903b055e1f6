#pragma once

#include <sys/types.h>

#include "base/quantity.h"
#include "policy/agent.h"
#include "policy/budget.h"
#include "policy/cache.h"
#include "policy/credential.h"
#include "policy/filesystem.h"
#include "policy/limits.h"
#include "policy/network.h"
#include "policy/process.h"
#include "policy/section.h"
#include "policy/variables.h"

#define POLICY_SIZE_MAX MIB /* all files of one policy together */
#define POLICY_DEPTH_MAX 8
#define POLICY_RULES_MAX 4096
#define POLICY_PATHS_MAX 256
#define POLICY_POOL_MAX 256

struct Policy {
    char *name;
    char *description;
    Strv allow_users, allow_groups;       /* who besides root may start it */
    Strv operator_users, operator_groups; /* who besides root may add rules to a live run of their own */
    Strv approver_users, approver_groups; /* who besides root may answer an Ask= */
    Strv parameters;                      /* the names that Parameters= declares */
    Strv values;                          /* NAME=VALUE, from --set */
    uint64_t pool;                        /* how many sandboxes wait ready */
    char *tenant;
    char *tenant_needed_by; /* where and why, if the policy needs a tenant and has none */
    size_t n_rules, n_conditions;
    bool is_fixed; /* no other user can change its files */
    uid_t owner;   /* of an own policy, as in policy/own.h; else 0 */
    Policy *site;  /* for the launcher: the site's part of an own policy */

    AgentPolicy agent;
    ProcessPolicy process;
    Limits limits;
    FilesystemPolicy filesystem;
    NetworkPolicy network;
    CredentialList credentials;
    BudgetList budgets;
    CacheList caches;

    json_t *settings; /* all that was applied, in order */
};

/* `tenant` may be NULL. */
Policy *policy_new(const char *name, const char *tenant);
void policy_free(Policy *policy);
DEFINE_CLEANUP(Policy *, policy_free)

/* Applies one line. With a NULL key it only opens the section; with a NULL section the key names it. */
int policy_apply(Policy *policy, const Setting *setting);
/* Whether a key of [Policy] counts only in the policy's own file. */
bool policy_key_is_own(const char *key);
/* Whether `text` starts with KEY= for a key of any section. */
bool policy_starts_with_key(const char *text);
/* Once, after the last line. */
int policy_verify(Policy *policy);

/* Another process gets a policy as its settings and applies them again, so there is one parser.
 * `only` lists the sections to send and ends with NULL; NULL sends all. */
json_t *policy_export(const Policy *policy, const char *const *only);
int policy_import(const json_t *exported, Policy **ret);
/* The same in a sealed file in memory. The first returns its descriptor. */
int policy_to_memfd(const Policy *policy, const char *const *only);
int policy_read_fd(int fd, Policy **ret);

/* What is in force, defaults included: {"Section": {"Key": …}, "Section NAME": {…}}. Neither spelling nor
 * the division into files shows in it. */
json_t *policy_describe(const Policy *policy);

const Credential *policy_find_credential(const Policy *policy, const char *name);

/* Whether any rule lets anything out. */
bool policy_has_network(const Policy *policy);
