#include "cache/cache.h"

#include "base/alloc.h"
#include "base/quantity.h"
#include "base/text.h"
#include "cache/generations.h"
#include "changes/store/tree.h"
#include "run/places.h"

char *cache_key(const CachePolicy *cache, const char *policy, uid_t caller, const char *tenant) {
    return xasprintf("%s:%s:%s:%s", cache->name, cache->share & SHARE_POLICIES ? "+" : policy,
                     cache->share & SHARE_CALLERS ? "+" : format_number(caller).text,
                     cache->share & SHARE_TENANTS ? "+" : tenant ?: "-");
}

char *cache_mount_path(const CachePolicy *cache) {
    return *cache->path == '~' ? xasprintf(AGENT_HOME "%s", cache->path + 1) : xstrdup(cache->path);
}

int cache_snapshot(const char *key) {
    AUTO_FREE char *path = xasprintf(CACHES_DIR "/%s", key);
    return generation_open_current(path, NULL);
}

static int lock(const char *key, Generations *ret) {
    AUTO_FREE char *path = xasprintf(CACHES_DIR "/%s", key);
    return generations_lock(path, false, false, ret);
}

int cache_tidy(const char *key, bool prepare) {
    AUTO_GENERATIONS generations = {0};

    int r = lock(key, &generations);
    if (r < 0)
        return r == -ENOENT ? 0 : r;
    return generations_tidy(&generations, prepare);
}

int cache_clear(const char *key) {
    AUTO_GENERATIONS generations = {0};

    int r = lock(key, &generations);
    if (r < 0)
        return r == -ENOENT ? 0 : r;
    return generations_clear(&generations);
}

static int describe_cache(const char *key, const char *caller, json_t *caches) {
    static const char *const parts[] = {"name", "policy", "caller", "tenant"};
    AUTO_FREE char *copy = xstrdup(key), *path = xasprintf(CACHES_DIR "/%s", key);
    AUTO_JSON json_t *names = must(json_object());
    json_t *cache;
    char *rest = copy;

    json_put_string(names, "key", key);
    for (size_t i = 0; i < ELEMENTS(parts); i++) {
        const char *part = strsep(&rest, ":") ?: "-";
        json_put_string(names, parts[i], streq(part, "-") ? NULL : streq(part, "+") ? "(shared)" : part);
    }
    if (caller && !streq(caller, json_get_string(names, "caller") ?: ""))
        return 0;
    int r = generations_describe(path, &cache);
    if (r < 0)
        return r == -ENOENT ? 0 : r;
    json_object_update(cache, names);
    json_array_append_new(caches, cache);
    return 0;
}

int cache_list(const char *caller, json_t **ret) {
    AUTO_JSON json_t *caches = must(json_array());
    CLEANUP(strv_clear) Strv keys = {0};

    int r = tree_list_path(CACHES_DIR, &keys);
    for (size_t i = 0; r >= 0 && i < keys.count; i++)
        r = describe_cache(keys.items[i], caller, caches);
    if (r >= 0)
        *ret = TAKE(caches);
    return r;
}
