#include "policy/cache.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "policy/lint.h"
#include "policy/policy.h"

#define SIZE_MAX_DEFAULT (5 * GIB)

static const char *const shares[] = {"policies", "callers", "tenants"};

static int key_path(Policy *policy, const Setting *setting, void *field) {
    const char *in_home = text_after(setting->value, "~/");
    AUTO_FREE char *path = NULL;

    if (!*setting->value) {
        string_replace(field, NULL);
        return 0;
    }
    if (!in_home && *setting->value != '/')
        return fail(EINVAL, "'%s' is a place in the run, so it starts with / or ~/", setting->value);

    int r = setting_path(setting, in_home ? in_home - 1 : setting->value, &path);
    if (r < 0)
        return r;
    if (streq(path, "/") || (!in_home && (streq(path, "/home") || path_is_within(path, "/proc") ||
                                          path_is_within(path, "/sys") || path_is_within(path, "/dev"))))
        return fail(EINVAL, "a cache cannot take the place of %s", setting->value);
    string_replace(field, xasprintf("%s%s", in_home ? "~" : "", path));
    return 0;
}

static int key_access(Policy *policy, const Setting *setting, void *field) {
    return setting_choose(setting, "read", "write", field);
}

static int key_evict(Policy *policy, const Setting *setting, void *field) {
    return setting_choose(setting, "oldest", "all", field);
}

static int key_share(Policy *policy, const Setting *setting, void *field) {
    CLEANUP(strv_clear) Strv words = {0};
    unsigned *share = field;

    int r = strv_split(&words, setting->value);
    if (words.count == 0)
        *share = 0;
    STRV_FOREACH (word, &words) {
        size_t i = 0;
        while (i < ELEMENTS(shares) && !streq(word, shares[i]))
            i++;
        if (i == ELEMENTS(shares))
            return fail(EINVAL, "'%s' is not policies, callers or tenants", word);
        *share |= 1U << i;
    }
    return r;
}

static int key_size(Policy *policy, const Setting *setting, void *field) {
    uint64_t *size = field;

    *size = SIZE_MAX_DEFAULT;
    int r = *setting->value ? parse_size(setting->value, size) : 0;
    return r >= 0 && *size < 4 * KIB ? fail(ERANGE, "no file fits in less than 4K") : r;
}

static const Key keys[] = {
    {"Path", key_path, offsetof(CachePolicy, path), .single = true, .lint = lint_path},
    {"Access", key_access, offsetof(CachePolicy, writable), .single = true},
    {"Share", key_share, offsetof(CachePolicy, share)},
    {"SizeMax", key_size, offsetof(CachePolicy, size_max), .single = true},
    {"Evict", key_evict, offsetof(CachePolicy, evict_all), .single = true},
    {NULL},
};

static void *open_section(Policy *policy, const Setting *setting) {
    CacheList *list = &policy->caches;

    for (size_t i = 0; i < list->count; i++)
        if (streq(list->items[i].name, setting->name))
            return &list->items[i];
    if (list->count == CACHES_MAX) {
        fail(E2BIG, "more than %d caches", CACHES_MAX);
        return NULL;
    }

    CachePolicy *cache = ARRAY_APPEND(list->items, list->count);
    *cache = (CachePolicy){
        .name = xstrdup(setting->name), .origin = xstrdup(setting->origin), .size_max = SIZE_MAX_DEFAULT};
    return cache;
}

static int verify(Policy *policy) {
    for (size_t i = 0; i < policy->caches.count; i++) {
        const CachePolicy *cache = &policy->caches.items[i];

        if (!cache->path)
            return fail(EINVAL, "%s: [Cache %s] needs Path=", cache->origin, cache->name);
        for (const CachePolicy *other = policy->caches.items; other < cache; other++)
            if (path_is_within(cache->path, other->path) || path_is_within(other->path, cache->path))
                return fail(EINVAL, "%s: the paths of [Cache %s] and [Cache %s] overlap", cache->origin,
                            cache->name, other->name);
    }
    return 0;
}

static void describe(const Policy *policy, json_t *object) {
    for (size_t i = 0; i < policy->caches.count; i++) {
        const CachePolicy *cache = &policy->caches.items[i];
        CLEANUP(strv_clear) Strv share = {0};
        json_t *member = must(json_object());

        for (size_t j = 0; j < ELEMENTS(shares); j++)
            if (cache->share & 1U << j)
                strv_add(&share, shares[j]);
        describe_string(member, "Path", cache->path);
        describe_string(member, "Access", cache->writable ? "write" : "read");
        describe_words(member, "Share", &share);
        describe_string(member, "SizeMax", format_size(cache->size_max).text);
        describe_string(member, "Evict", cache->evict_all ? "all" : "oldest");
        json_object_set_new(object, cache->name, member);
    }
}

static void clear(Policy *policy) {
    for (size_t i = 0; i < policy->caches.count; i++) {
        free(policy->caches.items[i].name);
        free(policy->caches.items[i].origin);
        free(policy->caches.items[i].path);
    }
    free(policy->caches.items);
}

const Section cache_section = {
    .name = "Cache",
    .named = true,
    .keys = keys,
    .open = open_section,
    .verify = verify,
    .describe = describe,
    .clear = clear,
};
