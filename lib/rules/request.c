#include "rules/request.h"

#include <ctype.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "rules/path.h"

bool method_is_valid(const char *text) {
    return *text && strlen(text) <= METHOD_SIZE_MAX && text_only(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-_");
}

int target_check_methods(const Target *target) {
    const char *const used[] = {target->method, target->override};

    if (streq(target->method, "CONNECT"))
        return fail(EACCES, REASON_CONNECT);
    for (size_t i = 0; i < ELEMENTS(used); i++)
        if (used[i] && (streq(used[i], "TRACE") || streq(used[i], "TRACK")))
            return fail(EACCES, "%s would send the request back", used[i]);
    return 0;
}

void path_drop_single_dots(char *path) {
    char *end = path;

    while (*path)
        if (text_after(path, "/./"))
            path += 2;
        else
            *end++ = *path++;
    *end = 0;
}

int override_add(char **override, const char *text, size_t length) {
    AUTO_FREE char *method = xstrndup(text, length);

    for (char *c = method; *c; c++)
        *c = (char)toupper((unsigned char)*c);
    if (!method_is_valid(method) || (*override && !streq(*override, method)))
        return fail(EBADMSG, "it overrides its method in more than one way, or with no method");
    string_replace(override, TAKE(method));
    return 0;
}

int override_add_from_query(char **override, const char *query) {
    for (const char *at = query; at && *at; at += strspn(at, "&;")) {
        size_t name = strcspn(at, "=&;"), whole = strcspn(at, "&;");
        AUTO_FREE char *plain = path_decode(at, name);
        const char *word = plain + strspn(plain, "+ ");

        if (name < whole && (*word == '_' || *word == '.') && strcasecmp(word + 1, "method") == 0 &&
            override_add(override, at + name + 1, whole - name - 1) < 0)
            return -EBADMSG;
        at += whole;
    }
    return 0;
}
