#include "base/alloc.h"
#include "base/quantity.h"
#include "base/text.h"
#include "run/cache.h"
#include "run/image.h"
#include "service/methods.h"

/* A policy that was given by its path has "@" and a hash after its name. */
static bool matches(const json_t *cache, const char *member, const char *wanted) {
    const char *rest = wanted ? text_after(json_get_string(cache, member) ?: "", wanted) : "";
    return rest && (!*rest || *rest == '@');
}

static bool is_selected(const Exchange *exchange, const json_t *cache) {
    static const char *const members[] = {"name", "policy", "tenant"};
    uid_t uid = exchange->caller->uid;

    for (size_t i = 0; i < ELEMENTS(members); i++)
        if (!matches(cache, members[i], json_get_string(exchange->parameters, members[i])))
            return false;
    /* One that callers share is root's to see and to clear. */
    return uid == 0 || matches(cache, "caller", format_number(uid).text);
}

int method_caches(Exchange *exchange) {
    AUTO_JSON json_t *caches = NULL, *found = must(json_array());
    bool clear = json_get_boolean(exchange->parameters, "clear");

    int r = cache_list(&caches);
    for (size_t i = 0; r >= 0 && i < json_array_size(caches); i++) {
        json_t *cache = json_array_get(caches, i);

        if (!is_selected(exchange, cache))
            continue;
        json_array_append(found, cache);
        if (clear)
            r = cache_clear(json_get_string(cache, "key"));
    }
    return r < 0 ? r : exchange_finish(exchange, json_pack("{sO}", "caches", found), NULL);
}

int method_images(Exchange *exchange) {
    json_t *images;

    int r = image_list(&images);
    return r < 0 ? r : exchange_finish(exchange, json_pack("{so}", "images", images), NULL);
}
