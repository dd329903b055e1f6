#include "redact.h"

#include <ctype.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/text.h"

static const char *const secret_endings[] = {
    "password", "passwd",     "passphrase", "secret", "token", "_auth",      "apikey",     "api_key",
    "api-key",  "secret_key", "access_key", "_pw",    "_pass", "credential", "credentials"};

/* Whether the text from `start` to `end` ends in such a key, which may be quoted. */
static bool names_secret(const char *start, const char *end) {
    while (end > start && strchr(" \t\"'", end[-1]))
        end--;
    for (size_t i = 0; i < ELEMENTS(secret_endings); i++) {
        size_t length = strlen(secret_endings[i]);

        if ((size_t)(end - start) >= length && strncasecmp(end - length, secret_endings[i], length) == 0)
            return true;
    }
    return false;
}

/* Part of the text, which is `length` long and begins `offset` from where the search stands. */
typedef struct Span {
    size_t offset, length;
} Span;

/* ${NAME}, $(COMMAND), $NAME or %a: a program puts the secret there. */
static bool is_reference(const char *value) {
    if (value[0] == '$')
        return value[1] == '{' || value[1] == '(' || (isupper(value[1]) && !islower(value[2]));
    return value[0] == '%' && isalpha(value[1]) && !isalnum(value[2]);
}

static bool is_in_quotes(const char *start, const char *at) {
    bool inside = false;

    while (at > start && *--at != '\n')
        inside ^= *at == '"';
    return inside;
}

/* The quotes stay, so that the file keeps its syntax. */
static Span find_value(const char *start, const char *separator) {
    const char *value = separator + 1 + strspn(separator + 1, " \t");
    char ends[] = {'\n', 0, 0};

    if (is_in_quotes(start, separator))
        ends[1] = '"';
    else if (*value == '"' || *value == '\'')
        ends[1] = *value++;
    return (Span){(size_t)(value - separator), is_reference(value) ? 0 : strcspn(value, ends)};
}

/* <password>…</password> */
static bool opens_secret_element(const char *start, const char *end) {
    const char *name = end;

    while (name > start && strchr(ASCII_LETTERS "_-", name[-1]))
        name--;
    return name > start && name[-1] == '<' && names_secret(name, end);
}

static Span find_secret(const char *start, const char *at) {
    if (text_after(at, "://")) {
        const char *sign = memrchr(at + 3, '@', strcspn(at + 3, "/ \t\n\"'<>"));
        return (Span){3, sign ? (size_t)(sign - at) - 2 : 0};
    }
    if (*at == '>' && opens_secret_element(start, at))
        return (Span){1, strcspn(at + 1, "<")};
    /* Not a script's comparison, scope or default value. */
    if ((*at == '=' || *at == ':') && at[1] != *at && !(*at == ':' && at[1] == '-') &&
        names_secret(start, at))
        return find_value(start, at);
    return (Span){0};
}

bool redact(char *data, size_t *size) {
    static const char key_mark[] = "PRIVATE KEY-----";

    if (memmem(data, *size, key_mark, strlen(key_mark)))
        return false;
    if (memchr(data, 0, *size))
        return true;

    AUTO_FREE char *text = xstrdup(data);
    char *end = data;
    for (const char *at = text; *at;) {
        Span secret = strchr("=:>", *at) ? find_secret(text, at) : (Span){0};
        size_t kept = secret.length > 0 ? secret.offset : 1;

        end = mempcpy(end, at, kept);
        at += kept + secret.length;
    }
    *size = (size_t)(end - data);
    return true;
}
