#include "launch/layers.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/sha256.h"
#include "base/text.h"
#include "cache/cache.h"
#include "cache/home.h"
#include "changes/capture.h"
#include "changes/kept.h"
#include "image/image.h"
#include "launch/paths.h"
#include "run/record.h"

int layers_find_earlier(const RunRequest *request, const char *named, Run **ret) {

    CLEANUP(run_freep) Run *run = NULL;

    int r = record_find(request->caller->uid, request->continues, &run);
    if (r < 0)
        return fail_context(r, "--continue");
    if (!run->workspace)
        return fail(ENOENT, "--continue: run %s has no workspace", run->name);
    AUTO_CLOSE int store_fd = run_has_ended(run) ? kept_open(run, false) : -1;
    if (store_fd < 0 && run_has_ended(run))
        return fail_context(store_fd, "--continue");

    const char *tenant = run->tenant, *workspace = run->workspace;
    if (run->caller.uid != request->caller->uid)
        return fail(EPERM, "--continue: run %s is another user's", request->continues);
    if (!streq(tenant ?: "", request->policy.tenant ?: ""))
        return fail(EPERM, "--continue: run %s had %s%s, and its changes stay with that", request->continues,
                    tenant ? "--tenant " : "no tenant", tenant ?: "");
    STRV_FOREACH (assignment, &run->parameters)
        if (!strv_contains(&request->policy.values, assignment))
            return fail(EPERM, "--continue: run %s had --set %s, and its changes stay with that",
                        request->continues, assignment);
    if (named && !streq(named, workspace))
        return fail(EINVAL, "--continue: run %s worked in %s; name that workspace or none",
                    request->continues, workspace);
    *ret = TAKE(run);
    return 0;
}

int layers_fork_earlier(const Launch *launch) {
    CLEANUP(run_freep) Run *run = NULL;

    if (!launch->run->continues)
        return 0;
    int r = record_read(launch->run->continues, &run);
    if (r >= 0 && !run_has_ended(run))
        r = capture_for_fork(run, launch->request->caller->uid);
    return r < 0 ? fail_context(r, "--continue") : 0;
}

static int prepare_base(Launch *launch) {
    const char *base = launch->policy->filesystem.base;
    AUTO_FREE char *digest = NULL;

    if (!base)
        return 0;
    int r = *base == '/' ? paths_open_base(base, &launch->secrets, &launch->paths.base)
                         : image_resolve(base, &digest);
    if (r >= 0 && digest)
        r = image_config_read(digest, &launch->image);
    if (r < 0)
        return fail_context(r, "Base=");
    launch->run->base = xstrdup(digest ?: launch->paths.base.path);
    return 0;
}

/* Files in different folders may have one name, so a policy given by its path is known by that. */
static char *identify_policy(const Launch *launch) {
    const char *given = launch->request->policy.policy, *name = launch->policy->name;
    const char *folder = launch->request->policy.folder;

    /* Also for an own one, so that a caller who widens a policy keeps what its runs have stored. */
    if (policy_is_installed_name(given))
        return xstrdup(given);

    AUTO_FREE char *whole = folder && *given != '/' ? xasprintf("%s/%s", folder, given) : xstrdup(given);
    AUTO_FREE char *installed = xasprintf(SITE_DIR "/policies/%s.policy", name);
    caller_enter(launch->request->caller);
    AUTO_FREE char *path = realpath(whole, NULL);
    caller_leave(launch->request->caller);
    if (path && streq(path, installed) && name_is_valid(name))
        return xstrdup(name);

    /* One that came through a pipe has no path. */
    AUTO_FREE char *hash = path ? sha256_hex(path, strlen(path)) : xstrdup(launch->run->policy_hash);
    return xasprintf("%s@%.16s", name_is_valid(name) ? name : "file", hash);
}

/* An own policy may have any name, also that of a policy which its caller may not run. So it shares nothing
 * with the callers of that name, unless that is a shipped one. */
static char *make_cache_key(const Launch *launch, const CachePolicy *cache, const char *policy) {
    CachePolicy keyed = *cache;

    if (launch->policy->owner && (cache->share & SHARE_CALLERS) && !(cache->share & SHARE_POLICIES) &&
        !policy_is_shipped(policy))
        keyed.share &= ~(unsigned)SHARE_CALLERS;
    return cache_key(&keyed, policy, launch->request->caller->uid, launch->policy->tenant);
}

static int prepare_caches(Launch *launch) {
    const CacheList *caches = &launch->policy->caches;
    const char *workspace = launch->run->workspace;

    if (caches->count == 0)
        return 0;

    AUTO_FREE char *policy = identify_policy(launch);
    for (const CachePolicy *cache = caches->items; cache < caches->items + caches->count; cache++) {
        AUTO_FREE char *key = make_cache_key(launch, cache, policy);
        AUTO_FREE char *path = cache_mount_path(cache);

        if (workspace && (path_is_within(path, workspace) || path_is_within(workspace, path)))
            return fail(EINVAL, "%s: [Cache %s] at %s overlaps the workspace", cache->origin, cache->name,
                        path);
        strv_add(&launch->run->caches, key);
    }
    return 0;
}

static void prepare_home(Launch *launch) {
    Run *run = launch->run;

    if (!launch->policy->filesystem.persistent_home)
        return;

    AUTO_FREE char *policy = identify_policy(launch);
    run->home = home_key(policy, run);
}

/* New folders inherit the bit, so it is on the top one, or was put there by `git init --shared`. */
static bool is_shared_with_group(const ResolvedPath *workspace) {
    struct stat st;

    return (workspace->st.st_mode & S_ISGID) ||
           (fstatat(workspace->fd, ".git", &st, AT_SYMLINK_NOFOLLOW) == 0 && (st.st_mode & S_ISGID));
}

int layers_prepare(Launch *launch, const Run *earlier) {
    launch->needs_setgid = launch->run->workspace && is_shared_with_group(&launch->paths.workspace);
    if (earlier)
        launch->run->continues = xstrdup(earlier->invocation);

    prepare_home(launch);
    int r = prepare_base(launch);
    return r < 0 ? r : prepare_caches(launch);
}
