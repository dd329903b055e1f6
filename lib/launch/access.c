#include "launch/access.h"

#include <grp.h>
#include <pwd.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "config.h"
#include "launch/allowance.h"
#include "policy/own.h"
#include "policy/syntax.h"
#include "rules/secret-mark.h"

#define GROUP "unitbox"
#define WITH_OWN_POLICIES "with OwnPolicies=yes in " BROKER_CONF

bool access_names_caller(const Strv *users, const Strv *groups, const Caller *caller) {
    uint64_t id;

    STRV_FOREACH (user, users)
        if (account_find_id(user, false, &id) && id == caller->uid)
            return true;
    STRV_FOREACH (group, groups)
        if (account_find_id(group, true, &id) && caller_is_in_group(caller, (gid_t)id))
            return true;
    return false;
}

bool access_is_member(const Caller *caller) {
    uint64_t gid;

    return account_find_id(GROUP, true, &gid) && caller_is_in_group(caller, (gid_t)gid);
}

static int refuse_stranger(const Caller *caller, const char *policy) {
    const struct passwd *user = getpwuid(caller->uid);
    if (!user)
        return fail(EPERM, "policy %s is for members of the group " GROUP ", and user %u is none", policy,
                    caller->uid);

    AUTO_FREE char *login = xstrdup(user->pw_name);
    const struct group *group = getgrnam(GROUP);
    for (char *const *member = group ? group->gr_mem : NULL; member && *member; member++)
        if (streq(*member, login))
            return fail(EPERM, "you joined the group " GROUP
                               " after this session began; log in again, or run: newgrp " GROUP);
    return fail(EPERM,
                "policy %s is for members of the group " GROUP "; join it with: sudo usermod -aG " GROUP
                " %s && newgrp " GROUP,
                policy, login);
}

/* Before the property is loaded, since loading some would read a file. */
static int check_key(const char *property) {
    AUTO_FREE char *line = xstrdup(property);
    Setting setting;

    int r = syntax_split_assignment(line, &setting);
    if (r < 0)
        return fail_context(r, "-p");
    for (const Key *key = limits_section.keys; key->name; key++)
        if (streq(key->name, setting.key))
            return 0;
    if (streq(setting.key, "Deny") || streq(setting.key, "Hide") || streq(setting.key, "Changes") ||
        streq(setting.key, "Snapshot") || streq(setting.key, "Show"))
        return 0;
    return fail(EPERM,
                "-p %s=: only root may set that; others may lower a limit, add Deny=, Hide= or Show=, or set "
                "Snapshot= or Changes=. More is open to a caller " WITH_OWN_POLICIES,
                setting.key);
}

static int check_tighter(const Policy *base, const Policy *policy) {
    const char *raised = limits_find_raised(&base->limits, &policy->limits);

    if (raised)
        return fail(EPERM, "-p %s=: only root may go beyond the policy's limit", raised);
    if (base->filesystem.changes == CHANGES_DISCARD && policy->filesystem.changes != CHANGES_DISCARD)
        return fail(EPERM, "policy %s discards changes, and only root may override that", base->name);
    return policy_check_marks(policy, base);
}

static int load_granted(const PolicySource *source, const Caller *caller, Policy **ret);

/* One of the site's may have replaced a part of a shipped policy. And a name that led to an own file a moment
 * ago leads to the site's once its owner has removed that. */
static int check_granted(const Strv *names, const char *tenant, const Caller *caller) {
    STRV_FOREACH (name, names) {
        CLEANUP(policy_freep) Policy *policy = NULL;

        int r = load_granted(&(PolicySource){name, .tenant = tenant}, caller, &policy);
        if (r < 0)
            return r;
    }
    return 0;
}

static int load_own(const PolicySource *given, const Caller *caller, Policy **ret) {
    CLEANUP(policy_freep) Policy *policy = NULL;
    CLEANUP(strv_clear) Strv granted = {0};
    PolicySource source = *given;

    source.owner = caller;
    source.uses_own_secrets = true;
    source.ret_granted = &granted;
    int r = policy_load(&source, &policy);
    if (r < 0)
        return r;
    r = check_granted(&granted, source.tenant, caller);
    if (r < 0)
        return r;

    const char *base = policy->filesystem.base, *sites = policy->site->filesystem.base;
    if (base && !streq(base, sites ?: "") && (r = allowance_check_image(caller, base)) < 0)
        return r;
    *ret = TAKE(policy);
    return 0;
}

/* The installed policy as it is. One of the site's must name the caller. */
static int load_granted(const PolicySource *source, const Caller *caller, Policy **ret) {
    CLEANUP(policy_freep) Policy *policy = NULL;
    CLEANUP(strv_clear) Strv granted = {0};
    const char *name = source->policy;
    PolicySource plain = *source;
    bool is_shipped = source->uses_own_secrets;

    /* Why a policy does not load would quote from files that the caller may have no right to read. */
    plain.properties = (Strv){0};
    plain.values = (Strv){0};
    plain.ret_granted = is_shipped ? &granted : NULL;
    if (policy_load(&plain, &policy) < 0)
        return fail(EPERM, "policy %s is missing or does not load; `unitbox check %s` says why", name, name);
    if (!is_shipped && !access_names_caller(&policy->allow_users, &policy->allow_groups, caller))
        return fail(EPERM, "policy %s does not name user %u in AllowUsers= or AllowGroups=", name,
                    caller->uid);
    int r = check_granted(&granted, source->tenant, caller);
    if (r < 0)
        return r;
    *ret = TAKE(policy);
    return 0;
}

static int load_tightened(const PolicySource *source, const Policy *base, Policy **ret) {
    CLEANUP(policy_freep) Policy *policy = NULL;
    int r;

    STRV_FOREACH (property, &source->properties)
        if ((r = check_key(property)) < 0)
            return r;
    r = policy_load(source, &policy);
    if (r < 0)
        return r;
    r = check_tighter(base, policy);
    if (r < 0)
        return r;
    *ret = TAKE(policy);
    return 0;
}

static bool has_own_file(const Caller *caller, const char *name) {
    caller_enter(caller);
    bool found = policy_is_own_name(caller->uid, name);
    caller_leave(caller);
    return found;
}

/* Without `may_be_own`, only an installed policy is looked for. */
static int load_for(const PolicySource *given, const Caller *caller, bool may_be_own, Policy **ret) {
    CLEANUP(policy_freep) Policy *base = NULL;
    PolicySource source = *given;
    const char *name = source.policy;

    int has_own_policies = allowance_has_own_policies(caller);
    if (has_own_policies < 0)
        return has_own_policies;
    may_be_own = may_be_own && has_own_policies;
    if (may_be_own && (!policy_is_installed_name(name) || has_own_file(caller, name)))
        return load_own(&source, caller, ret);
    if (!policy_is_installed_name(name))
        return fail(EPERM, "only root may name a policy by its file, or a caller " WITH_OWN_POLICIES
                           "; others name an installed one");
    if (policy_is_missing(name) && has_own_file(caller, name))
        return fail(EPERM, "policy %s is your own, which only a caller " WITH_OWN_POLICIES " may use", name);

    source.uses_own_secrets = policy_is_shipped(name);
    if (source.uses_own_secrets && !has_own_policies && !access_is_member(caller))
        return refuse_stranger(caller, name);
    /* So that its caller may add rules to the run. That fails if a file of the site's in it grants more. */
    int r = source.uses_own_secrets && may_be_own ? load_own(&source, caller, ret) : -EPERM;
    if (r != -EPERM)
        return r;
    r = load_granted(&source, caller, &base);
    if (r < 0)
        return r;
    if (source.properties.count == 0 && source.values.count == 0) {
        *ret = TAKE(base);
        return 0;
    }
    r = load_tightened(&source, base, ret);
    return r == -EPERM && may_be_own ? load_own(&source, caller, ret) : r;
}

int access_load_policy(const RunRequest *request, Policy **ret) {
    int r = policy_check_tenant(request->policy.tenant);
    if (r < 0)
        return r;
    r = allowance_check_tenant(request->caller, request->policy.tenant);
    if (r < 0)
        return r;
    return load_for(&request->policy, request->caller, true, ret);
}

/* Removing an installed policy withdraws it. Any other file may have been a temporary one. */
static int fail_gone(const char *reference) {
    if (policy_is_installed_name(reference) || path_is_within(reference, SITE_DIR))
        return fail(EKEYREVOKED, "policy %s is gone", reference);
    return fail(ESPIPE, "its policy came from %s, which is gone; put that back, or stop the run", reference);
}

static int check_own_kept(const Caller *caller, const char *reference) {
    if (allowance_has_own_policies(caller) == 0)
        return fail(EKEYREVOKED, "user %u may no longer run policies of its own", caller->uid);

    caller_enter(caller);
    bool missing = policy_is_missing(reference) && !policy_is_own_name(caller->uid, reference);
    caller_leave(caller);
    return missing ? fail_gone(reference) : 0;
}

static int check_installed_kept(const PolicySource *source, const Caller *caller) {
    CLEANUP(policy_freep) Policy *policy = NULL;
    const char *name = source->policy;

    if (policy_is_missing(name))
        return fail_gone(name);
    if (caller->uid == 0 || policy_is_shipped(name) ||
        policy_load(&(PolicySource){name, .tenant = source->tenant}, &policy) < 0)
        return 0;
    if (!access_names_caller(&policy->allow_users, &policy->allow_groups, caller))
        return fail(EKEYREVOKED, "policy %s no longer names user %u", name, caller->uid);
    return 0;
}

/* Once its file is gone, the name may lead to a policy of the site's. A run whose rules are its caller's must
 * not get the secrets of that. */
static int reload_own(const PolicySource *source, const Caller *caller, Policy **ret) {
    CLEANUP(policy_freep) Policy *permitted = NULL;

    int r = load_for(source, caller, true, &permitted);
    return r < 0 ? r : load_own(source, caller, ret);
}

int access_reload_policy(const PolicySource *source, const Caller *caller, bool was_own, Policy **ret) {
    PolicySource plain = *source;

    if (caller->uid != 0 && allowance_check_tenant(caller, source->tenant) == -EPERM)
        return fail(EKEYREVOKED, "user %u may no longer act for tenant %s", caller->uid, source->tenant);
    int r = was_own ? check_own_kept(caller, source->policy) : check_installed_kept(source, caller);
    if (r < 0)
        return r;
    if (caller->uid == 0)
        return policy_load(source, ret);
    if (was_own)
        return reload_own(source, caller, ret);

    /* A caller must not keep the site's changes off its run: not by a file of its own with the policy's name,
     * and not by a limit that it had lowered and that is above the policy's by now. */
    r = load_for(source, caller, false, ret);
    plain.properties = (Strv){0};
    return r == -EPERM ? load_for(&plain, caller, false, ret) : r;
}

int access_load_as_self(const PolicySource *source, Policy **ret) {
    CLEANUP(caller_clear) Caller self = caller_self();

    return load_for(source, &self, true, ret);
}

int access_load_to_inspect(const PolicySource *source, Policy **ret, char **ret_refusal) {
    CLEANUP(caller_clear) Caller self = caller_self();

    if (self.uid == 0)
        return policy_load(source, ret);
    int r = load_for(source, &self, true, ret);
    if (r >= 0 || policy_is_own_name(self.uid, source->policy))
        return r;

    AUTO_FREE char *refusal = xstrdup(failure_message());
    r = policy_load(source, ret);
    if (r >= 0 && (access_is_member(&self) || allowance_has_own_policies(&self) > 0))
        *ret_refusal = TAKE(refusal);
    return r;
}

int access_check_operator(const Caller *caller, const Policy *policy, const char *credential_name,
                          const char *rule) {
    const Credential *credential = credential_name ? policy_find_credential(policy, credential_name) : NULL;

    if (access_names_caller(&policy->operator_users, &policy->operator_groups, caller))
        return 0;

    int has_own_policies = allowance_has_own_policies(caller);
    if (has_own_policies < 0)
        return has_own_policies;
    if (has_own_policies && policy->owner == caller->uid) {
        if (credential && !credential_is_callers(credential))
            return fail(EPERM, "[Credential %s] is the site's, and only root may add a rule to it",
                        credential_name);
        /* A live run's policy no longer tells which lines were the site's. */
        if (strstr(rule, SECRET_MARK) && policy_is_watched(policy))
            return fail(EPERM, MARK_REFUSAL "; try it in the policy's file, for a new run");
        return 0;
    }
    return fail(EPERM, "policy %s does not name user %u in OperatorUsers= or OperatorGroups=", policy->name,
                caller->uid);
}

int access_open_workspace(const Caller *caller, const char *path, ResolvedPath *ret) {
    caller_enter(caller);
    int r = path_resolve(path, ret);
    caller_leave(caller);

    if (r < 0)
        return fail_context(r, "the workspace");
    if (caller->uid != 0 && ret->st.st_uid != caller->uid)
        return fail(EPERM, "the workspace: %s belongs to another user", ret->path);
    return 0;
}
