#include "api/methods.h"
#include "base/alloc.h"
#include "base/fail.h"
#include "base/quantity.h"
#include "base/text.h"
#include "cache/cache.h"
#include "cache/home.h"
#include "image/image.h"
#include "launch/access.h"
#include "launch/pool.h"

#include <limits.h>

/* A policy that was given by its path has "@" and a hash after its name. */
static bool matches(const json_t *cache, const char *member, const char *wanted) {
    const char *rest = wanted ? text_after(json_get_string(cache, member) ?: "", wanted) : "";
    return rest && (!*rest || *rest == '@');
}

static bool is_selected(const MethodCall *call, const json_t *cache) {
    static const char *const members[] = {"name", "policy", "tenant"};
    uid_t uid = call->caller->uid;

    for (size_t i = 0; i < ELEMENTS(members); i++)
        if (!matches(cache, members[i], json_get_string(call->parameters, members[i])))
            return false;
    /* One that callers share is root's to see and to clear. */
    return uid == 0 || matches(cache, "caller", format_number(uid).text);
}

int method_caches(MethodCall *call) {
    AUTO_JSON json_t *caches = NULL, *found = must(json_array());
    bool clear = json_get_boolean(call->parameters, "clear");

    int r = cache_list(NULL, &caches);
    for (size_t i = 0; r >= 0 && i < json_array_size(caches); i++) {
        json_t *cache = json_array_get(caches, i);

        if (!is_selected(call, cache))
            continue;
        json_array_append(found, cache);
        if (clear)
            r = cache_clear(json_get_string(cache, "key"));
    }
    return r < 0 ? r : method_reply(call, json_pack("{sO}", "caches", found), NULL);
}

static bool home_is_selected(const json_t *parameters, const json_t *home) {
    const char *workspace = json_get_string(parameters, "workspace");

    return matches(home, "policy", json_get_string(parameters, "policy")) &&
           matches(home, "tenant", json_get_string(parameters, "tenant")) &&
           (!workspace || streq(workspace, json_get_string(home, "workspace") ?: ""));
}

static int read_home_paths(const json_t *given, Strv *ret) {
    const json_t *item;
    size_t i;

    json_array_foreach (given, i, item) {
        const char *text = json_string_value(item) ?: "", *path = text_after(text, "~/") ?: text;
        AUTO_FREE char *framed = xasprintf("/%s%s", path, text_ends_with(path, "/") ? "" : "/");

        if (strstr(framed, "//") || strstr(framed, "/./") || strstr(framed, "/../") ||
            strlen(path) >= PATH_MAX)
            return fail(EINVAL, "'%.256s' is not a path from the top of the home, such as .cache/pip", text);
        strv_take(ret, xstrndup(framed + 1, strlen(framed) - 2));
    }
    return 0;
}

/* Root lists all homes, but clears another caller's only if it names that one. */
static int choose_owner(const MethodCall *call, bool clear, char **ret) {
    const char *named = json_get_string(call->parameters, "caller");
    uint64_t uid = call->caller->uid;

    if (named && !account_find_id(named, false, &uid))
        return fail(ENOENT, "there is no user %s", named);
    if (uid != call->caller->uid && call->caller->uid != 0)
        return fail(EPERM, "only root may name another caller");
    if (named || clear || uid != 0)
        *ret = xstrdup(format_number(uid).text);
    return 0;
}

int method_homes(MethodCall *call) {
    AUTO_JSON json_t *homes = NULL, *found = must(json_array());
    CLEANUP(strv_clear) Strv paths = {0};
    AUTO_FREE char *owner = NULL;
    const bool clear = json_get_boolean(call->parameters, "clear");
    json_t *home;
    size_t i;

    int r = read_home_paths(json_object_get(call->parameters, "paths"), &paths);
    if (r < 0)
        return r;
    r = choose_owner(call, clear, &owner);
    if (r < 0)
        return r;
    r = home_list(owner, &homes);
    if (r < 0)
        return r;
    json_array_foreach (homes, i, home) {
        if (!home_is_selected(call->parameters, home))
            continue;
        r = clear ? home_clear(home, &paths, call->caller->uid) : 1;
        if (r < 0)
            return fail_context(r, "the home of policy %s for %s", json_get_string(home, "policy"),
                                json_get_string(home, "workspace") ?: "no workspace");
        if (r > 0)
            json_array_append(found, home);
    }
    return method_reply(call, json_pack("{sO}", "homes", found), NULL);
}

int method_images(MethodCall *call) {
    json_t *images;

    int r = image_list(&images);
    return r < 0 ? r : method_reply(call, json_pack("{so}", "images", images), NULL);
}

static bool may_use(const Caller *caller, const char *name) {
    CLEANUP(policy_freep) Policy *policy = NULL;

    return caller->uid == 0 ||
           (access_load_policy(&(RunRequest){.policy = {name}, .caller = caller}, &policy) >= 0 &&
            !policy->owner);
}

int method_pools(MethodCall *call) {
    AUTO_JSON json_t *pools = NULL, *shown = must(json_array());
    json_t *pool;
    size_t i;

    int r = pool_list(&pools);
    if (r < 0)
        return r;
    json_array_foreach (pools, i, pool) {
        if (!may_use(call->caller, json_get_string(pool, "policy")))
            continue;
        /* It may quote from files that the caller has no right to read. */
        if (call->caller->uid != 0 && json_get_string(pool, "failure"))
            json_put_string(pool, "failure", "it cannot be filled; root can see why");
        json_array_append(shown, pool);
    }
    return method_reply(call, json_pack("{sO}", "pools", shown), NULL);
}
