#include "rules/secret-mark.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"

/* A mark that is not closed is taken to last as long as its word. */
static size_t value_length(const char *value) {
    return strcspn(value, "} \t");
}

static int check_mark(const char *path, const char *mark) {
    const char *value = mark + strlen(SECRET_MARK), *close = value + value_length(value);

    if (mark == path || mark[-1] != '/' || *close != '}' || (close[1] && close[1] != '/') ||
        memchr(value, '/', value_length(value)))
        return fail(EINVAL, "{secret:…} goes round one whole segment of the path");
    if (value_length(value) < SECRET_LENGTH_MIN && !text_after(value, "*}"))
        return fail(EINVAL, "{secret:…} takes at least %d characters, or * for any segment",
                    SECRET_LENGTH_MIN);
    return 0;
}

int secret_marks_remove(const char *path, char **ret) {
    AUTO_FREE char *plain = xstrdup(path);
    const char *rest = path;
    char *end = plain;

    if (strstr(path, SECRET_SHOWN))
        return fail(EINVAL,
                    SECRET_SHOWN " stands where a secret was left out; put it back as {secret:VALUE}");
    for (const char *mark; (mark = strstr(rest, SECRET_MARK));) {
        const char *value = mark + strlen(SECRET_MARK);

        int r = check_mark(path, mark);
        if (r < 0)
            return r;
        end = mempcpy(mempcpy(end, rest, (size_t)(mark - rest)), value, value_length(value));
        rest = value + value_length(value) + 1;
    }
    memcpy(end, rest, strlen(rest) + 1);
    *ret = TAKE(plain);
    return 0;
}

char *secret_marks_hide(const char *text) {
    /* It cannot grow: SECRET_SHOWN is as long as SECRET_MARK. */
    char *hidden = xstrdup(text), *end = hidden;

    while (*text) {
        const char *value = text_after(text, SECRET_MARK);

        if (!value || text_after(value, "*}")) {
            *end++ = *text++;
            continue;
        }
        end = mempcpy(end, SECRET_SHOWN, strlen(SECRET_SHOWN));
        text = value + value_length(value);
        text += *text == '}';
    }
    *end = 0;
    return hidden;
}

void secret_marks_collect(const char *text, Strv *values) {
    while ((text = strstr(text, SECRET_MARK))) {
        text += strlen(SECRET_MARK);
        if (value_length(text) >= SECRET_LENGTH_MIN)
            strv_take(values, xstrndup(text, value_length(text)));
        text += value_length(text);
    }
}

char *secret_values_hide(const Strv *values, const char *text) {
    /* Nor can this: no value is shorter than SECRET_SHOWN. */
    char *hidden = xstrdup(text);

    STRV_FOREACH (value, values) {
        const char *rest = hidden;
        char *end = hidden;

        for (const char *found; (found = strcasestr(rest, value)); rest = found + strlen(value)) {
            size_t before = (size_t)(found - rest);

            end = mempcpy((char *)memmove(end, rest, before) + before, SECRET_SHOWN, strlen(SECRET_SHOWN));
        }
        memmove(end, rest, strlen(rest) + 1);
    }
    return hidden;
}
