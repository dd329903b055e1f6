#include "changes/mask/tool-settings.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/text.h"
#include "changes/mask/settings.h"

#define WORD ASCII_LETTERS ASCII_DIGITS "_-"
#define NAMED_KEY_MIN 8
#define KNOWN_KEY_MIN 20
/* So that a string takes no longer than its length. */
#define SEEN_KEY_MAX 64

bool tool_settings_match_name(const char *name) {
    return (text_ends_with(name, ".json") || text_ends_with(name, ".toml")) &&
           (strstr(name, "settings") || strstr(name, "config") || strstr(name, "mcp") ||
            streq(name, ".claude.json"));
}

static bool means_key(const char *name) {
    static const char *const words[] = {"token",         "secret", "passw",   "credential",
                                        "authorization", "apikey", "api_key", "cookie"};
    static const char *const endings[] = {"key", "auth", "pass", "pwd", "_pat", "dsn"};
    const size_t length = strlen(name);

    for (size_t i = 0; i < ELEMENTS(words); i++)
        if (strcasestr(name, words[i]))
            return true;
    for (size_t i = 0; i < ELEMENTS(endings); i++)
        if (length > strlen(endings[i]) && strcasecmp(name + length - strlen(endings[i]), endings[i]) == 0)
            return true;
    return false;
}

/* Not a number, and not the name of a variable that holds the key. */
static bool may_be_key(const char *value) {
    return strlen(value) >= NAMED_KEY_MIN && !text_only(value, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_") &&
           *value != '$' && !strstr(value, "${");
}

/* As in a command or a header: NAME=KEY, NAME: KEY, --NAME KEY and Bearer KEY. */
static bool sets_key(const char *word, size_t length) {
    AUTO_FREE char *name = xstrndup(word, length);
    const bool is_scheme = strcasecmp(name, "Bearer") == 0 || streq(name, "Basic");
    const char *at = word + length;

    if (!is_scheme && !means_key(name))
        return false;
    at += strspn(at, "\\\"'");
    const bool is_assigned = *at == '=';
    if (!is_assigned && *at != ':' && !(*at == ' ' && (is_scheme || *name == '-')))
        return false;
    at += 1 + strspn(at + 1, " \\\"'");

    size_t size = 0;
    while (size < SEEN_KEY_MAX && !strchr(" \\\"'", at[size]))
        size++;
    AUTO_FREE char *key = xstrndup(at, size);
    /* Without the digit, a sentence would do. */
    return may_be_key(key) && (is_assigned || strpbrk(key, ASCII_DIGITS));
}

static bool holds_key(const char *value) {
    static const char *const starts[] = {"sk-", "sk_",  "ghp_", "gho_", "github_pat_", "glpat-",
                                         "xox", "AKIA", "AIza", "npm_", "eyJ"};
    AUTO_FREE char *copy = xstrdup(value);

    for (const char *word = value; *word; word += strcspn(word, WORD)) {
        const size_t length = strspn(word, WORD);

        for (size_t i = 0; length >= KNOWN_KEY_MIN && i < ELEMENTS(starts); i++)
            if (text_after(word, starts[i]) && strspn(word, ASCII_LETTERS "_-") < length)
                return true;
        if (sets_key(word, length))
            return true;
        word += length;
    }
    return strstr(value, "://") && settings_remove_passwords(copy);
}

typedef struct Token {
    const char *start, *end; /* within its quotes */
    const char *after;
} Token;

/* A word, a string or another character. A string ends with its line, so that a comment's apostrophe does no
 * harm. */
static Token read_token(const char *at) {
    const char *end = at + 1;

    if (*at != '"' && *at != '\'') {
        end = at + (strspn(at, WORD) ?: *at != 0);
        return (Token){at, end, end};
    }
    for (; *end && *end != *at && *end != '\n'; end++)
        if (*at == '"' && *end == '\\' && end[1])
            end++;
    return (Token){at + 1, end, end + (*end == *at)};
}

static char *token_text(Token token) {
    return xstrndup(token.start, (size_t)(token.end - token.start));
}

/* The key that `name` sets, as in NAME = "KEY" and "--NAME", "KEY". It has no start if there is none. */
static Token find_key(Token name, const char *text) {
    if (!means_key(text))
        return (Token){0};

    const char *at = name.after + strspn(name.after, " \t");
    if (!*at || !strchr(*text == '-' ? "," : ":=", *at))
        return (Token){0};
    at += 1 + strspn(at + 1, " \t\r\n");
    if (*at != '"' && *at != '\'')
        return (Token){0};

    const Token value = read_token(at);
    AUTO_FREE char *key = token_text(value);
    return may_be_key(key) ? value : (Token){0};
}

/* Copies up to `start`, writes `text`, and goes on from `end`. */
static void replace(FILE *out, const char **copied, const char *start, const char *end, const char *text) {
    fwrite(*copied, 1, (size_t)(start - *copied), out);
    fputs(text, out);
    *copied = end;
}

char *tool_settings_remove_keys(const char *text) {
    const char *copied = text;
    AUTO_FREE char *result = NULL;
    size_t size;
    FILE *out = must(open_memstream(&result, &size));

    for (const char *at = text; *at;) {
        const Token token = read_token(at);
        AUTO_FREE char *word = token_text(token);
        const Token key = find_key(token, word);

        if (key.start && *word != '-')
            replace(out, &copied, token.start, token.start, "hidden_");
        if (key.start)
            replace(out, &copied, key.start, key.end, "hidden");
        else if (holds_key(word))
            replace(out, &copied, token.start, token.end, "hidden");
        at = key.start ? key.after : token.after;
    }
    fputs(copied, out);
    fclose(out);
    return copied > text ? TAKE(result) : NULL;
}
