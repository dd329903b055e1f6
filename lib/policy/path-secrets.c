/* A segment of a request's path is hidden in two cases:
 *
 *   - The path matches a marked rule, and the segment stands in a mark's place.
 *   - The request is a near miss. It goes to a marked rule's host, and either starts as that rule does or
 * fits no other rule's path. The secret may then be anywhere, so all that is long enough and that the rule
 * does not spell out is hidden.
 *
 * In any other segment, on whatever host, only the start or the end of a known value is hidden. That covers
 * one which is cut short or mistyped, and gives the agent no way to hide anything else. */

#include <ctype.h>

#include "policy/path-secrets.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "policy/policy.h"
#include "rules/fold.h"
#include "rules/path.h"
#include "rules/secret-mark.h"

static void add_value(Strv *values, const char *value) {
    if (strlen(value) >= SECRET_LENGTH_MIN && !strv_contains(values, value))
        strv_add(values, value);
}

static bool is_known(const PathSecrets *secrets, const Rule *rule) {
    for (const Rule *old = secrets->rules.items; old < secrets->rules.items + secrets->rules.count; old++)
        if (old->wildcard == rule->wildcard && streq(old->host, rule->host) &&
            streq(old->marked_path, rule->marked_path))
            return true;
    return false;
}

int path_secrets_add(PathSecrets *secrets, const Rule *rule) {
    CLEANUP(strv_clear) Strv values = {0};

    if (!rule->marked_path || is_known(secrets, rule))
        return 0;
    secret_marks_collect(rule->marked_path, &values);
    if (secrets->rules.count == PATH_SECRETS_MAX ||
        secrets->values.count + 3 * values.count > 8 * PATH_SECRETS_MAX)
        return fail(E2BIG, "too many secrets; up to %d rules may have one or two", PATH_SECRETS_MAX);
    *ARRAY_APPEND(secrets->rules.items, secrets->rules.count) =
        (Rule){.wildcard = rule->wildcard,
               .host = xstrdup(rule->host),
               .path = xstrdup(rule->path),
               .marked_path = xstrdup(rule->marked_path)};

    STRV_FOREACH (value, &values) {
        AUTO_FREE char *decoded = path_decode(value, strlen(value));
        AUTO_FREE char *escaped = percent_escape(decoded, ASCII_LETTERS ASCII_DIGITS "-._~");

        add_value(&secrets->values, value);
        add_value(&secrets->values, decoded);
        add_value(&secrets->values, escaped);
    }
    return 0;
}

void path_secrets_clear(PathSecrets *secrets) {
    rule_list_clear(&secrets->rules);
    strv_clear(&secrets->values);
}

static bool takes_rule(const char *key) {
    return streq(key, "Allow") || streq(key, "Deny") || streq(key, "Ask") || streq(key, "Match") ||
           streq(key, "ExpectRefusal");
}

int path_secrets_verify(const Policy *policy) {
    json_t *setting;
    size_t i;

    if (policy->network.secrets.values.count == 0)
        return 0;
    json_array_foreach (policy->settings, i, setting) {
        const char *key = json_get_string(setting, "key");

        if (!key || !takes_rule(key))
            continue;
        AUTO_FREE char *shown = secret_marks_hide(json_get_string(setting, "value"));
        AUTO_FREE char *hidden = policy_hide_in_text(policy, shown);
        if (!streq(shown, hidden))
            return fail(EINVAL,
                        "%s: %s= has what another rule keeps secret; write it as {secret:VALUE} here too",
                        json_get_string(setting, "origin"), key);
    }
    return 0;
}

char *policy_hide_in_text(const Policy *policy, const char *text) {
    return secret_values_hide(&policy->network.secrets.values, text);
}

static bool same_letter(char a, char b) {
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Hides each stretch of the value that takes in its SECRET_LENGTH_MIN characters at `offset`. The text cannot
 * grow. */
static bool hide_stretches(char *text, const char *value, size_t offset) {
    AUTO_FREE char *anchor = xstrndup(value + offset, SECRET_LENGTH_MIN);
    const char *rest = text;
    char *end = text;

    for (const char *found; (found = strcasestr(rest, anchor));) {
        const char *first = found, *last = found + SECRET_LENGTH_MIN;

        for (size_t i = offset; i > 0 && first > rest && same_letter(first[-1], value[i - 1]); i--)
            first--;
        for (size_t i = offset + SECRET_LENGTH_MIN; value[i] && same_letter(*last, value[i]); i++)
            last++;
        size_t before = (size_t)(first - rest);
        end = mempcpy((char *)memmove(end, rest, before) + before, SECRET_SHOWN, strlen(SECRET_SHOWN));
        rest = last;
    }
    memmove(end, rest, strlen(rest) + 1);
    return rest != text;
}

static char *hide_in_segment(const Strv *values, Span segment) {
    AUTO_FREE char *plain = path_decode(segment.text, segment.length);
    bool found = false;

    for (size_t i = 0; segment.length >= SECRET_LENGTH_MIN && i < values->count; i++) {
        found |= hide_stretches(plain, values->items[i], 0);
        found |= hide_stretches(plain, values->items[i], strlen(values->items[i]) - SECRET_LENGTH_MIN);
    }
    return found ? percent_escape(plain, ASCII_LETTERS ASCII_DIGITS "-._~!$&'()*+,;=:@{}")
                 : xstrndup(segment.text, segment.length);
}

static bool is_marked_at(const Rule *rule, size_t position) {
    const char *at = rule->marked_path;

    for (; at && position > 0; position--)
        at = strchr(at + 1, '/');
    return at && text_after(at + 1, SECRET_MARK);
}

static bool spells_out(const Rule *rule, Span segment) {
    for (const char *at = rule->marked_path; at; at = strchr(at + 1, '/'))
        if (span_equal(segment, (Span){at + 1, strcspn(at + 1, "/")}))
            return true;
    return false;
}

static bool starts_as(const Rule *rule, const char *path) {
    AUTO_FREE char *start = xstrndup(rule->marked_path, strcspn(rule->marked_path, "{"));

    return streq(start, "/") || path_is_denied_by(path, start);
}

static bool fits_plain_rule(const Policy *policy, const char *host, const char *path) {
    AUTO_FREE const Rule **rules = policy_allow_rules(policy);

    for (const Rule **at = rules; *at; at++)
        if ((*at)->path && !(*at)->marked_path && rule_matches_host(*at, host) &&
            path_is_allowed_by(path, (*at)->path))
            return true;
    return false;
}

/* The marked rules that a request matches or, if there is none, nearly does. */
typedef struct Suspects {
    const Rule *rules[PATH_SECRETS_MAX];
    size_t count;
    bool near_miss;
} Suspects;

static Suspects find_suspects(const Policy *policy, const char *host, const char *path) {
    const RuleList *marked = &policy->network.secrets.rules;
    Suspects matched = {0}, near = {.near_miss = true};
    bool is_valid = false, starts_alike = false;

    for (const Rule *rule = marked->items; rule < marked->items + marked->count; rule++) {
        if (!rule_matches_host(rule, host))
            continue;
        if (near.count == 0)
            is_valid = path_check(path) >= 0;
        near.rules[near.count++] = rule;
        if (is_valid && path_is_allowed_by(path, rule->path))
            matched.rules[matched.count++] = rule;
        else if (is_valid && starts_as(rule, path))
            starts_alike = true;
    }
    if (matched.count > 0 || near.count == 0)
        return matched;
    return is_valid && !starts_alike && fits_plain_rule(policy, host, path) ? matched : near;
}

static bool is_suspect(const Suspects *suspects, size_t position, Span segment) {
    bool marked = false, spelled = false;

    for (size_t i = 0; i < suspects->count; i++) {
        marked |= is_marked_at(suspects->rules[i], position);
        spelled |= spells_out(suspects->rules[i], segment);
    }
    if (!suspects->near_miss)
        return marked;
    return !spelled && segment.length >= SECRET_LENGTH_MIN;
}

char *policy_hide_in_path(const Policy *policy, const char *host, const char *path) {
    const PathSecrets *secrets = &policy->network.secrets;
    CLEANUP(strv_clear) Strv parts = {0};

    if (secrets->rules.count == 0)
        return xstrdup(path);

    Suspects suspects = find_suspects(policy, host, path);
    const char *at = path;
    do {
        Span segment = {at, strcspn(at, "/")};
        /* What precedes the first slash is empty. */
        bool hidden = parts.count > 0 && is_suspect(&suspects, parts.count - 1, segment);

        strv_take(&parts, hidden ? xstrdup(SECRET_SHOWN) : hide_in_segment(&secrets->values, segment));
        at += segment.length;
    } while (*at++);

    /* An encoded NUL ends a decoded segment early. */
    AUTO_FREE char *joined = strv_join(&parts, "/");
    return policy_hide_in_text(policy, joined);
}

static char *hide_urls(const Policy *policy, const Rule *rule, const char *text) {
    AUTO_FREE char *host = xasprintf("%s%s", rule->wildcard ? "any." : "", rule->host);
    CLEANUP(strv_clear) Strv parts = {0};

    for (const char *at; (at = strcasestr(text, rule->host));) {
        at += strlen(rule->host);
        at += strspn(at, ".:" ASCII_DIGITS);
        AUTO_FREE char *path = xstrndup(at, *at == '/' ? strcspn(at, " \t\n\"'`?#;&|<>()") : 0);

        strv_take(&parts, xstrndup(text, (size_t)(at - text)));
        strv_take(&parts, policy_hide_in_path(policy, host, path));
        text = at + strlen(path);
    }
    strv_add(&parts, text);
    return strv_join(&parts, "");
}

char *policy_hide_in_command(const Policy *policy, const char *command, size_t size_max) {
    const RuleList *marked = &policy->network.secrets.rules;
    /* With room to spare, so that a secret is whole where it counts. */
    AUTO_FREE char *text = xstrndup(command, size_max + 4 * KIB);

    for (size_t i = 0; i < marked->count; i++)
        string_replace(&text, hide_urls(policy, &marked->items[i], text));
    return policy_hide_in_text(policy, text);
}
