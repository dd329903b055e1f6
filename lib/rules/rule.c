#include "rules/rule.h"

#include <ctype.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/quantity.h"
#include "base/text.h"
#include "rules/address.h"
#include "rules/path.h"
#include "rules/secret-mark.h"

#define BLANKS " \t"

static const char *const methods[] = {
    "GET",       "HEAD",  "POST",   "PUT",   "PATCH",      "DELETE", "OPTIONS", "PROPFIND",
    "PROPPATCH", "MKCOL", "COPY",   "MOVE",  "LOCK",       "UNLOCK", "REPORT",  "SEARCH",
    "PURGE",     "LINK",  "UNLINK", "MERGE", "MKCALENDAR", "LIST",   "QUERY",
};

bool host_name_is_valid(const char *name) {
    if (strlen(name) > 253)
        return false;
    for (;; name++) {
        size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz" ASCII_DIGITS "-_");
        if (length == 0 || length > 63)
            return false;
        name += length;
        if (*name != '.')
            return *name == 0;
    }
}

void host_name_normalise(char *name) {
    for (char *c = name; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    if (text_ends_with(name, "."))
        name[strlen(name) - 1] = 0;
}

static const char *find_method(const char *word) {
    for (size_t i = 0; i < ELEMENTS(methods); i++)
        if (strcasecmp(word, methods[i]) == 0)
            return methods[i];
    return NULL;
}

static int refuse_method(const char *word) {
    Nearest nearest = {.word = word};

    if (strpbrk(word, "./:"))
        return fail(EINVAL, "text follows '%s': a line holds one rule, and no comment", word);
    for (size_t i = 0; i < ELEMENTS(methods); i++)
        nearest_offer(&nearest, methods[i]);
    if (nearest_is_close(&nearest))
        return fail(EINVAL, "unknown method '%s'; did you mean %s?", word, nearest.best);
    return fail(EINVAL, "unknown method '%s'; a line holds one rule, and one without methods covers all",
                word);
}

static int parse_methods(char *text, Rule *rule) {
    for (char *state, *word = strtok_r(text, "," BLANKS, &state); word;
         word = strtok_r(NULL, "," BLANKS, &state)) {
        const char *method = find_method(word);

        if (!method)
            return refuse_method(word);
        if (!strv_contains(&rule->methods, method))
            strv_add(&rule->methods, method);
    }
    /* No methods would mean all. */
    return rule->methods.count > 0 ? 0 : fail(EINVAL, "a comma stands where the methods belong");
}

static int parse_scheme(const char *text, Rule *rule) {
    rule->scheme = scheme_find(text);
    if (rule->scheme != SCHEME_ANY)
        return 0;
    return fail(
        EINVAL,
        "unknown scheme '%s://'; use https:// or http:// (WebSockets too), postgres://, tls:// or tcp://",
        text);
}

static int refuse_host(const char *host) {
    const char *name = text_after(host, "*.") ?: host;
    const char *odd = name + strspn(name, ASCII_LETTERS ASCII_DIGITS "-_.");

    if (!*host)
        return fail(EINVAL, "the rule names no host, as in GET example.com/path");
    if (strchr(host, ','))
        return fail(EINVAL, "'%s' has a comma: a line holds one rule, with a blank after its methods", host);
    if ((unsigned char)*odd >= 0x80)
        return fail(EINVAL,
                    "'%s' has a character outside ASCII (write an international name in its xn-- form)",
                    host);
    if (*odd)
        return fail(EINVAL, "'%s' is not a host name: it has the character '%c'", host, *odd);
    if (host[0] == '.')
        return fail(EINVAL, "'%s' starts with a dot; for the names below a domain, write *%s", host, host);
    return fail(EINVAL,
                "'%s' is not a host name: each label has 1 to 63 characters, and the whole 253 at most",
                host);
}

static int refuse_loopback(const char *host, const Rule *rule) {
    unsigned port = rule->port ?: scheme_port(rule->scheme);

    return fail(EINVAL,
                "'%s' is the run's own loopback, which no rule governs; HostPort=%s reaches the host's", host,
                port ? format_number(port).text : "PORT");
}

static int parse_host(char *host, Rule *rule) {
    Address address;

    host_name_normalise(host);
    rule->wildcard = text_after(host, "*.");
    rule->host = xstrdup(rule->wildcard ? host + 2 : host);

    if (strchr(rule->host, '*'))
        return fail(EINVAL, "'%s': a wildcard is a whole first label, as in *.example.com", host);
    if (!host_name_is_valid(rule->host))
        return refuse_host(host);

    const char *dot = strrchr(rule->host, '.');
    bool numeric = text_only(dot ? dot + 1 : rule->host, ASCII_DIGITS);
    if (numeric && !address_parse(host, &address))
        return fail(EINVAL, "'%s' is neither a host name nor an IPv4 address", host);
    if (numeric ? address.bytes[0] == 127 || address.bytes[0] == 0 : streq(host, "localhost"))
        return refuse_loopback(host, rule);
    return 0;
}

static int parse_authority(char *text, Rule *rule) {
    if (strchr(text, '@'))
        return fail(EINVAL, "a rule holds no user name or password; use a [Credential] section");

    if (strchr(text, ','))
        return refuse_host(text);

    const char *after = text_after(text, "[::1]");
    char *colon = strchr(text + (after ? strlen("[::1]") : 0), ':');
    if (after && *after && colon != after)
        return refuse_host(text);
    if (!after && (text[0] == '[' || colon != strrchr(text, ':')))
        return fail(EINVAL, "a run reaches IPv6 servers by name only; name this one in DNS or /etc/hosts");
    if (colon) {
        uint64_t port;
        *colon = 0;
        if (!colon[1])
            return fail(EINVAL, "a port, or the // of a scheme, is missing after '%s:'", text);
        if (parse_number(colon + 1, 1, UINT16_MAX, &port) < 0)
            return fail_context(EINVAL, "the port");
        rule->port = (uint16_t)port;
    }
    return after ? refuse_loopback(text, rule) : parse_host(text, rule);
}

/* Paths do have commas and semicolons, as in /tiles/1.5,2.5. But one at the end, or before a path or host,
 * comes from a list, and a denial would not cover all its members. */
static const char *find_list_separator(const char *path) {
    for (const char *at = path; (at = strpbrk(at, ",;")); at++) {
        size_t length = strcspn(at + 1, ",;/:=");
        const char *dot = memrchr(at + 1, '.', length);

        if (length == 0 || (dot && isalpha((unsigned char)dot[1])) || text_after(at + 1 + length, "://"))
            return at;
    }
    return NULL;
}

/* How API references and shells write a part that varies: :id, {id}, <id>, [id], $ID and $(ID). Real paths
 * have "$export", "7:cancel" and ":x:". */
static bool is_stand_in(const char *segment, size_t length) {
    AUTO_FREE char *text = xstrndup(segment, length);

    if (text[0] == ':' && (isalpha((unsigned char)text[1]) || text[1] == '_') && !text_ends_with(text, ":"))
        return true;
    for (const char *at = text; (at = strchr(at, '$')); at++) {
        size_t name = strspn(at + 1, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_" ASCII_DIGITS);

        if (at[1] == '(' || (name > 0 && !islower((unsigned char)at[1 + name])))
            return true;
    }
    return strpbrk(text, "{<") || text[0] == '[';
}

static int parse_path(const char *text, Rule *rule) {
    const char *separator = find_list_separator(text);

    if (separator)
        return fail(EINVAL,
                    "'%s' looks like a list, but a line holds one rule; write %%%02X for a '%c' in a path",
                    text, *separator, *separator);
    for (const char *segment = text + 1; *segment;) {
        size_t length = strcspn(segment, "/");

        if (strspn(segment, ".") >= length && length <= 2)
            return fail(EINVAL, "the path '%s' has an empty, '.' or '..' segment", text);
        if (is_stand_in(segment, length))
            return fail(EINVAL, "'%.*s' would match only those very characters; write * for any one segment",
                        (int)length, segment);
        if (length > 1 && memchr(segment, '*', length))
            return fail(EINVAL, "in '%s', * must be a whole segment; a final / covers all below", text);
        segment += length + (segment[length] == '/');
    }
    for (const char *c = text; *c; c++)
        if (*c == '%' ? !isxdigit((unsigned char)c[1]) || !isxdigit((unsigned char)c[2])
                      : !strchr(ASCII_LETTERS ASCII_DIGITS "/-._~!$&'()*+,;=:@", *c))
            return fail(EINVAL, "the path '%s' has a character that must be percent-encoded, as %%%02X", text,
                        (unsigned char)*c);

    if (path_check(text) < 0)
        return fail_context(EINVAL, "no request can have the path '%s'", text);
    if (!streq(text, "/"))
        rule->path = xstrdup(text);
    return 0;
}

static int parse_marked_path(const char *text, Rule *rule) {
    AUTO_FREE char *plain = NULL;

    int r = secret_marks_remove(text, &plain);
    if (r < 0)
        return r;
    if (!streq(plain, text))
        rule->marked_path = xstrdup(text);
    return parse_path(plain, rule);
}

static int check_sql(const Rule *rule) {
    bool is_sql = scheme_is_sql(rule->scheme);

    for (size_t i = 0; i < rule->conditions.count; i++) {
        const Condition *condition = &rule->conditions.items[i];

        if (is_sql && !condition->sql)
            return fail(EINVAL, "postgres:// takes only sql.statement and sql.table, not '%s'",
                        condition->text);
        if (!is_sql && condition->sql)
            return fail(EINVAL, "'%s' needs a rule that starts with postgres://", condition->text);
    }
    if (is_sql && rule->methods.count > 0)
        return fail(EINVAL, "postgres:// has no methods; write a condition such as sql.statement=select");
    if (is_sql && rule->path && (rule->marked_path || strchr(rule->path + 1, '/')))
        return fail(EINVAL, "write postgres://HOST/DATABASE, and name tables with sql.table=");
    return 0;
}

static int settle_defaults(Rule *rule) {
    if (check_sql(rule) < 0)
        return -EINVAL;
    if (scheme_is_tunnel(rule->scheme) && (rule->path || rule->methods.count > 0))
        return fail(EINVAL, "a %s:// tunnel is not read, so it has no methods or paths",
                    scheme_name(rule->scheme));
    if (scheme_is_tunnel(rule->scheme) && rule->conditions.count > 0)
        return fail(EINVAL, "a %s:// tunnel is not read, so it has no conditions", scheme_name(rule->scheme));
    if (rule->deny)
        return 0;

    if (rule->scheme == SCHEME_ANY && rule->port != 0 && rule->port != 443)
        return fail(
            EINVAL,
            "port %u needs a scheme: https://, http:// or postgres:// (read), tls:// or tcp:// (tunnelled)",
            rule->port);
    if (rule->scheme == SCHEME_ANY)
        rule->scheme = SCHEME_HTTPS;
    if (rule->port == 0)
        rule->port = scheme_port(rule->scheme);
    if (rule->port == 0)
        return fail(EINVAL, "tcp:// needs a port, as in tcp://%s:5432", rule->host);
    return 0;
}

static char *spell(const Rule *rule) {
    AUTO_FREE char *list = strv_join(&rule->methods, ",");
    AUTO_FREE char *path = secret_marks_hide(rule->marked_path ?: rule->path ?: "");
    bool plain = rule->deny ? rule->scheme == SCHEME_ANY : rule->scheme == SCHEME_HTTPS && rule->port == 443;
    bool port = rule->port != (rule->deny ? 0 : scheme_port(rule->scheme));

    char *text =
        xasprintf("%s%s%s%s%s%s%s%s%s", list, *list ? " " : "", plain ? "" : scheme_name(rule->scheme),
                  plain ? "" : "://", rule->wildcard ? "*." : "", rule->host, port ? ":" : "",
                  port ? format_number(rule->port).text : "", path);
    for (size_t i = 0; i < rule->conditions.count; i++)
        string_replace(&text, xasprintf("%s %s", text, rule->conditions.items[i].text));
    return text;
}

/* As in a unit file, quotes go around whole words. An apostrophe within a word is part of a path. */
static int drop_quotes(char *text) {
    char *end = text;

    for (const char *at = text; *at;) {
        if (*at != '"' && *at != '\'') {
            size_t length = strcspn(at, BLANKS);

            length += strspn(at + length, BLANKS);
            end = (char *)memmove(end, at, length) + length;
            at += length;
            continue;
        }
        const char *close = strchr(at + 1, *at);
        if (!close)
            return fail(EINVAL, "the quote %c is never closed", *at);
        if (close[1] && !isblank((unsigned char)close[1]))
            return fail(EINVAL, "'%s' follows a closing quote; a line holds one rule", close + 1);

        size_t length = (size_t)(close - at - 1);
        end = (char *)memmove(end, at + 1, length) + length;
        at = close + 1;
    }
    while (end > text && isblank((unsigned char)end[-1]))
        end--;
    *end = 0;
    return 0;
}

static bool has_comment(const char *text) {
    for (const char *at = text; *at; at++)
        if ((*at == '#' || *at == ';') && (at == text || isblank((unsigned char)at[-1])))
            return true;
    return false;
}

static bool is_address_range(const Rule *rule) {
    Address address;

    return rule->path && address_parse(rule->host, &address) &&
           (text_only(rule->path + 1, ASCII_DIGITS) || address_parse(rule->path + 1, &address));
}

/* The conditions follow the first word that is no list of methods. Cuts them off. */
static int parse_conditions(char *text, Rule *rule) {
    char *at = text;

    for (bool is_method = true; is_method && *at; at += strspn(at, BLANKS)) {
        size_t length = strcspn(at, BLANKS);
        AUTO_FREE char *first = xstrndup(at, strcspn(at, "," BLANKS));

        is_method = !*first || find_method(first);
        at += length;
    }
    if (!*at || !condition_starts(at))
        return 0;
    if (strstr(at, SECRET_MARK))
        return fail(EINVAL, "{secret:…} belongs in the path, not in a condition");

    for (char *state, *word = strtok_r(at, BLANKS, &state); word; word = strtok_r(NULL, BLANKS, &state)) {
        int r = condition_list_add(&rule->conditions, word);
        if (r < 0)
            return r;
    }
    while (at > text && isblank((unsigned char)at[-1]))
        at--;
    *at = 0;
    return 0;
}

static int parse(char *text, Rule *rule) {
    if (has_comment(text))
        return fail(EINVAL, "a line holds one rule, and no comment; give the comment a line of its own");
    int r = drop_quotes(text);
    if (r < 0)
        return r;
    text += strspn(text, BLANKS);
    if ((r = parse_conditions(text, rule)) < 0)
        return r;

    char *target = text + strlen(text);
    while (target > text && !isblank((unsigned char)target[-1]))
        target--;
    if (target > text) {
        target[-1] = 0;
        if ((r = parse_methods(text, rule)) < 0)
            return r;
    }
    if (find_method(target) && streq(target, find_method(target)))
        return fail(EINVAL, "%s is a method, and no host follows it", target);

    /* Dropping either would widen the rule unseen. */
    if (strchr(target, '#'))
        return fail(EINVAL,
                    "a fragment is never sent to the server, so no rule can depend on it; remove '%s'",
                    strchr(target, '#'));
    if (strchr(target, '?'))
        return fail(
            EINVAL,
            "a query is no part of a path; in place of '%s', write conditions such as query.NAME=VALUE",
            strchr(target, '?'));

    char *separator = strstr(target, "://");
    if (separator && separator < strchr(target, '/')) {
        *separator = 0;
        if ((r = parse_scheme(target, rule)) < 0)
            return r;
        target = separator + 3;
    }

    char *slash = strchr(target, '/');
    if (slash) {
        if ((r = parse_marked_path(slash, rule)) < 0)
            return r;
        *slash = 0;
    }
    if ((r = parse_authority(target, rule)) < 0)
        return r;
    if (is_address_range(rule))
        return fail(EINVAL, "a rule names one host, not a range of addresses");
    return settle_defaults(rule);
}

/* The messages quote the rule. */
static int fail_without_secrets(int error, const char *text) {
    CLEANUP(strv_clear) Strv values = {0};

    secret_marks_collect(text, &values);
    if (values.count == 0)
        return error;
    AUTO_FREE char *message = secret_values_hide(&values, failure_message());
    return fail(error, "%s", message);
}

int rule_parse(const char *text, bool deny, Rule *ret) {
    AUTO_FREE char *copy = xstrdup(text);

    *ret = (Rule){.deny = deny};
    int r = parse(copy, ret);
    if (r < 0) {
        rule_clear(ret);
        return negative_error(fail_without_secrets(r, text));
    }
    ret->text = spell(ret);
    return 0;
}

void rule_clear(Rule *rule) {
    strv_clear(&rule->methods);
    free(rule->host);
    free(rule->path);
    free(rule->marked_path);
    condition_list_clear(&rule->conditions);
    free(rule->text);
    free(rule->origin);
    *rule = (Rule){0};
}

bool rule_matches_host(const Rule *rule, const char *host) {
    if (!rule->wildcard)
        return streq(host, rule->host);

    size_t length = strlen(host), tail = strlen(rule->host);
    return length > tail + 1 && host[length - tail - 1] == '.' && streq(host + length - tail, rule->host);
}

uint32_t rule_method_set(const Rule *rule) {
    uint32_t set = rule->methods.count == 0 ? UINT32_MAX : 0;

    for (size_t i = 0; i < ELEMENTS(methods); i++)
        if (strv_contains(&rule->methods, methods[i]))
            set |= 1U << i;
    return set;
}
