/* People bring the habits of shells, .gitignore, YAML and word processors to a policy. Most give a value that
 * does not parse. Those here would parse, and then hide nothing or name something else.
 *
 * The checks see words as they were typed, since quoting is how a writer says that an odd word is meant. */

#include "policy/lint.h"

#include <ctype.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "policy/policy.h"

#define CAPITALS "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

typedef int (*WordCheck)(const char *word, bool is_last);

static bool is_quoted(const char *word) {
    return strpbrk(word, "\"'");
}

static bool has_variable(const char *word) {
    for (const char *at = word; (at = strchr(at, '$')); at++)
        if (at[1] && strchr(ASCII_LETTERS "_{(", at[1]))
            return true;
    return false;
}

static int check_expansion(const char *word) {
    if (has_variable(word) && !strchr(word, '\''))
        return fail(EINVAL,
                    "'%s': no variable is expanded here; write its value, or keep the $ with single quotes",
                    word);
    return 0;
}

/* U+2018 to U+201F and the guillemets, but not an apostrophe between letters. */
static bool has_typographic_quote(const char *word) {
    for (const char *at = word; (at = strstr(at, "\xe2\x80")); at++) {
        bool apostrophe = at[2] == '\x99' && at > word && isalpha((uint8_t)at[-1]) && isalpha((uint8_t)at[3]);

        if ((at[2] & 0xf8) == 0x98 && !apostrophe)
            return true;
    }
    return strstr(word, "«") || strstr(word, "»");
}

static int check_quotes(const char *word) {
    if (!is_quoted(word) && (has_typographic_quote(word) || strchr(word, '`')))
        return fail(EINVAL, "'%s' has a typographic quote or a backtick; use \" or '", word);
    return 0;
}

static int refuse_comment(void) {
    return fail(EINVAL, "a comment needs a line of its own; quote text that only looks like one");
}

static bool opens_comment(const char *word) {
    return word[0] == ';' || streq(word, "//");
}

static bool has_comment(const char *value) {
    return strstr(value, " #") || strstr(value, " ;") || strstr(value, " //");
}

/* What is wrong in any list. */
static int check_item(const char *word) {
    if (opens_comment(word))
        return refuse_comment();
    if (word[0] == '=' || streq(word, "-"))
        return fail(EINVAL, "'%s' has a stray '%c'", word, word[0]);
    if (policy_starts_with_key(word))
        return fail(EINVAL, "'%s' needs a line of its own; if it is a value, quote it", word);
    return check_quotes(word);
}

static int check_words(const char *value, WordCheck check) {
    CLEANUP(strv_clear) Strv words = {0};

    int r = strv_split_verbatim(&words, value);
    for (size_t i = 0; r >= 0 && i < words.count; i++)
        r = check(words.items[i], i + 1 == words.count);
    return r;
}

/* No message repeats the value, which may be a secret that was pasted by mistake. */
int lint_text(const char *value) {
    AUTO_FREE char *text = text_unquote(value);

    if (!streq(text, value) && *text)
        return 0;
    if (value[0] == '"' || value[0] == '\'')
        return fail(EINVAL, "quotes must enclose the whole value, which cannot be empty");
    if (value[0] == '#' || value[0] == ';' || has_comment(value))
        return refuse_comment();
    return 0;
}

static int check_free_word(const char *word, bool is_last) {
    return opens_comment(word) ? refuse_comment() : check_quotes(word);
}

int lint_words(const char *value) {
    return check_words(value, check_free_word);
}

static int check_list_word(const char *word, bool is_last) {
    AUTO_FREE char *unquoted = text_unquote(word);
    /* The query of a SMART scope has commas of its own. */
    bool comma = word[strcspn(word, ",?")] == ',' || text_ends_with(word, ",");

    if (comma && streq(unquoted, word))
        return fail(EINVAL, "'%s' has a comma; separate words with spaces, or quote one that needs it", word);
    return check_free_word(word, is_last);
}

int lint_list(const char *value) {
    return check_words(value, check_list_word);
}

static int check_account(const char *word, bool is_last) {
    if (strchr("@%!~-+", word[0]) || strpbrk(word, ";#[]") || has_variable(word))
        return fail(EINVAL, "'%s' is not a name or a number; put blanks between several", word);
    return check_item(word);
}

int lint_accounts(const char *value) {
    return check_words(value, check_account);
}

/* Whether something like ",NAME=" follows. */
static bool has_second_assignment(const char *text) {
    while ((text = strpbrk(text, " ,;"))) {
        size_t length = strspn(++text, CAPITALS ASCII_DIGITS "_");

        if (length > 0 && text[length] == '=')
            return true;
    }
    return false;
}

static int check_assignment(const char *word, bool is_last) {
    const char *equals = strchrnul(word, '=');
    bool value_is_quoted = *equals && (equals[1] == '"' || equals[1] == '\'');
    bool ends_in_separator = text_ends_with(word, ",") || text_ends_with(word, ";");

    if ((!value_is_quoted && has_second_assignment(equals)) || (ends_in_separator && !is_last))
        return fail(EINVAL,
                    "'%s': put blanks between variables, and quotes round one value only: A=\"1,B=2\" C=3",
                    word);
    if (!strchr(word, '\'') &&
        (streq(equals, "=~") || strstr(word, "=~/") || strstr(word, ":~/") || strstr(word, "%h/")))
        return fail(EINVAL, "'%s': ~ and %%h are not expanded here; the run's home is /home/agent", word);

    int r = check_expansion(word);
    return r < 0 ? r : check_item(word);
}

int lint_environment(const char *value) {
    return check_words(value, check_assignment);
}

/* The first of `characters` that is neither in brackets nor after a backslash. */
static const char *find_bare(const char *pattern, const char *characters) {
    const char *last_bracket = strrchr(pattern, ']');

    for (const char *at = pattern; *at; at++)
        if (*at == '\\' && at[1])
            at++;
        else if (*at == '[' && last_bracket && at < last_bracket)
            at = strchr(at, ']');
        else if (strchr(characters, *at))
            return at;
    return NULL;
}

static bool has_windows_separator(const char *pattern) {
    for (const char *at = pattern; (at = strchr(at, '\\')); at++)
        if (!at[1] || strchr(ASCII_LETTERS ASCII_DIGITS "\\._*", at[1]))
            return true;
    return false;
}

/* Two stars that are not a whole part are one star, which stops at a slash. */
static bool has_joined_stars(const char *pattern) {
    for (const char *at = pattern; (at = strstr(at, "**")); at += 2)
        if ((at > pattern && !strchr("/\"'", at[-1])) || !strchr("/\"'", at[2]))
            return strchr(pattern, '/');
    return false;
}

static int check_pattern(const char *word, bool is_last) {
    const char *pattern = word + strspn(word, "\"'"), *separator = find_bare(word, ",;:|#");

    int r = check_item(word);
    if (r < 0)
        return r;
    if (separator && *separator == '#' && separator > pattern)
        return fail(EINVAL, "'%s': a comment needs a line of its own; for a # in a name, write [#]", word);
    if (separator && *separator != '#')
        return fail(EINVAL,
                    "'%s': patterns are separated by spaces, not commas or the like; for a '%c' in a name, "
                    "write [%c]",
                    word, *separator, *separator);
    if (has_variable(word) || (pattern[0] == '~' && (!pattern[1] || strchr(pattern, '/'))))
        return fail(EINVAL,
                    "'%s': ~ and variables are not expanded here; for those characters, write [~] or [$]",
                    word);
    if (pattern[0] == '^' || text_ends_with(word, "$") || has_windows_separator(word))
        return fail(EINVAL,
                    "'%s' is not a pattern such as conf/*.pem: no regular expression, and / between folders",
                    word);
    if (has_joined_stars(word))
        return fail(EINVAL, "'%s': ** stands alone between slashes, as in conf/**/*.pem", word);
    return 0;
}

int lint_patterns(const char *value) {
    CLEANUP(strv_clear) Strv words = {0};

    if (value[0] == '[' && strchr(value, ']') == value + strlen(value) - 1)
        return fail(EINVAL, "write the patterns without brackets round them");
    strv_split_verbatim(&words, value);
    if (words.count == 1 && find_bare(value, " "))
        return fail(
            EINVAL,
            "%s would be one name with a blank; for several, drop the quotes, and for one, write a\\ b",
            value);
    return check_words(value, check_pattern);
}

static int check_path(const char *word, bool is_last) {
    static const char *const joints[] = {",/", ":/", ";/", ",./", ",~/", ":~/"};
    bool joined = text_ends_with(word, ",") || text_ends_with(word, ";") || text_ends_with(word, ":ro");

    for (size_t i = 0; i < ELEMENTS(joints); i++)
        joined |= strstr(word, joints[i]) != NULL;
    if (!is_quoted(word) && joined)
        return fail(EINVAL, "'%s' is not one path: only blanks separate paths, and each keeps its place",
                    word);
    if (!is_quoted(word) && (strchr(word, '*') || (strchr("-+!%", word[0]) && !path_in_callers_home(word))))
        return fail(EINVAL,
                    "'%s': a path takes no wildcard, prefix or specifier; quote it if that is its name",
                    word);

    int r = check_expansion(word);
    return r < 0 ? r : check_item(word);
}

int lint_paths(const char *value) {
    return check_words(value, check_path);
}

int lint_path(const char *value) {
    if (value[0] == '"' || value[0] == '\'')
        return check_expansion(value);
    if (has_comment(value))
        return refuse_comment();
    if (strstr(value, " /") || strstr(value, " ~/") || strstr(value, " ./"))
        return fail(EINVAL, "'%s': the key takes one path; quote it if that is its name", value);
    for (const char *blank = value; (blank = strchr(blank, ' ')); blank++)
        if (policy_starts_with_key(blank + 1))
            return fail(EINVAL, "'%s' needs a line of its own", blank + 1);
    return *value ? check_path(value, true) : 0;
}

/* The value is the path as it stands, whatever it holds, and a folder that does not exist stops the start. */
int lint_workspace(const char *value) {
    return strstr(value, "${TENANT}") ? check_expansion(value) : 0;
}

static int check_argument(const char *word, bool is_last) {
    const char *sign = word + (word[0] == '1' || word[0] == '2');

    if (streq(word, "&&") || streq(word, "||") || streq(word, "|") || streq(word, "&") || *sign == '>' ||
        *sign == '<' || text_after(word, "~/"))
        return fail(EINVAL, "no shell reads '%s'; write sh -c '…', or quote it to pass it as it is", word);
    if (strstr(word, "${TENANT}") && !strchr(word, '\''))
        return check_expansion(word);
    return check_quotes(word);
}

int lint_command(const char *value) {
    return check_words(value, check_argument);
}

int lint_duration(const char *value) {
    AUTO_FREE char *span = text_unquote(value);
    size_t length = strlen(span);

    if (length > 0 && isdigit((uint8_t)span[length - 1]) && !text_only(span, ASCII_DIGITS "."))
        return fail(EINVAL, "'%s': give each number its unit, as in 1h 30min", value);
    return 0;
}

int lint_rate(const char *value) {
    if (strchr(value, 'b') && strpbrk(value, "KMGT"))
        return fail(EINVAL, "'%s' looks like bits; the rate is in bytes a second, such as 50M", value);
    return 0;
}

int lint_system_calls(const char *value) {
    return streq(value, "~") ? fail(EINVAL, "name the calls to deny after the ~") : 0;
}
