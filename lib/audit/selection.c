#include "audit/selection.h"

#include <ctype.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "rules/fold.h"
#include "rules/path.h"
#include "rules/rule.h"
#include "rules/secret-mark.h"

#define VALUES_MAX 256

static SelectionTerm *add_term(Selection *selection, const char *field) {
    selection->terms = must(reallocarray(selection->terms, selection->n_terms + 1, sizeof(SelectionTerm)));
    selection->terms[selection->n_terms] = (SelectionTerm){xstrdup(field)};
    return &selection->terms[selection->n_terms++];
}

/* With the own policies of that name. */
static void add_policy(Selection *selection, const char *name) {
    SelectionTerm *term = add_term(selection, "UNITBOX_POLICY");

    strv_add(&term->values, name);
    strv_take(&term->values, xasprintf("%s@*", name));
}

static int add_hosts(Selection *selection, const json_t *hosts) {
    SelectionTerm *term = json_array_size(hosts) > 0 ? add_term(selection, "UNITBOX_HOST") : NULL;
    json_t *given;
    size_t i;

    json_array_foreach (hosts, i, given) {
        AUTO_FREE char *host = xstrdup(json_string_value(given));

        host_name_normalise(host);
        if (!*host || !text_only(host, ASCII_LETTERS ASCII_DIGITS "-_.*"))
            return fail(EINVAL, "--host takes a name alone, not '%s'; --path and --match PORT= take the rest",
                        json_string_value(given));
        strv_take(&term->values, TAKE(host));
    }
    return 0;
}

/* The name under which the journal has a field that a user typed. */
static char *field_name(const char *given, size_t length) {
    AUTO_FREE char *name = xstrndup(given, length);

    for (char *at = name; *at; at++)
        *at = (char)toupper((unsigned char)*at);
    if (text_after(name, "UNITBOX_") || streq(name, "MESSAGE") || streq(name, "MESSAGE_ID") ||
        streq(name, "PRIORITY") || streq(name, "_HOSTNAME"))
        return TAKE(name);
    return xasprintf("UNITBOX_%s", name);
}

static int add_matches(Selection *selection, const json_t *matches) {
    size_t first = selection->n_terms, i;
    json_t *given;

    json_array_foreach (matches, i, given) {
        const char *match = json_string_value(given);
        size_t length = strcspn(match, "=");
        AUTO_FREE char *field = field_name(match, length);
        SelectionTerm *term = NULL;

        if (length == 0 || !match[length] || !variable_name_is_valid(field))
            return fail(EINVAL, "'%s' is not NAME=VALUE", match);
        if (text_after(field, "UNITBOX__"))
            return fail(EINVAL, "of the journal's own fields, only _HOSTNAME can be matched");
        for (size_t j = first; j < selection->n_terms; j++)
            if (streq(selection->terms[j].field, field))
                term = &selection->terms[j];
        strv_take(&(term ?: add_term(selection, field))->values, text_escape(match + length + 1));
    }
    return 0;
}

/* A file's path, or one that a user typed, as a request would have it. NULL if none could. */
static char *as_request_path(const char *path) {
    if (path_check(path) >= 0)
        return xstrdup(path);

    AUTO_FREE char *rooted = xasprintf("%s%s", path[0] == '/' ? "" : "/", path);
    if (path_check(rooted) >= 0)
        return TAKE(rooted);
    AUTO_FREE char *escaped = percent_escape(rooted, ASCII_LETTERS ASCII_DIGITS "/-._~*");
    return path_check(escaped) >= 0 ? TAKE(escaped) : NULL;
}

static int add_path(Selection *selection, const char *given) {
    if (strstr(given, "://"))
        return fail(EINVAL, "--path takes a path alone, not '%s'; give the name to --host", given);
    if (strchr(given, '?'))
        return fail(EINVAL, "--path takes no query; for a value that Record= names, use --match RECORD=");
    for (const char *star = strchr(given, '*'); star; star = strchr(star + 1, '*'))
        if ((star > given && star[-1] != '/') || (star[1] && star[1] != '/'))
            return fail(EINVAL, "in --path a '*' is a whole segment; for a part of one, use --match PATH=");

    char *path = *given ? as_request_path(given) : NULL;
    if (!path)
        return fail(EINVAL, "--path: '%s' is empty or has a '.' or '..' segment", given);
    strv_take(&selection->paths, path);
    return 0;
}

int selection_parse(const json_t *parameters, Selection *ret) {
    const json_t *hosts = json_object_get(parameters, "hosts"), *paths = json_object_get(parameters, "paths"),
                 *matches = json_object_get(parameters, "matches");
    json_t *path;
    size_t i;

    if (json_array_size(hosts) + json_array_size(paths) + json_array_size(matches) > VALUES_MAX)
        return fail(E2BIG, "a selection may have %d hosts, paths and matches", VALUES_MAX);
    if (json_get_string(parameters, "policy"))
        add_policy(ret, json_get_string(parameters, "policy"));
    if (json_get_string(parameters, "tenant"))
        strv_add(&add_term(ret, "UNITBOX_TENANT")->values, json_get_string(parameters, "tenant"));
    if (json_get_boolean(parameters, "refusals"))
        strv_split(&add_term(ret, "UNITBOX_EVENT")->values, "dns-deny connect-deny request-deny ssh-deny");
    json_array_foreach (paths, i, path) {
        int r = add_path(ret, json_string_value(path));
        if (r < 0)
            return r;
    }

    int r = add_hosts(ret, hosts);
    return r < 0 ? r : add_matches(ret, matches);
}

void selection_clear(Selection *selection) {
    for (size_t i = 0; i < selection->n_terms; i++) {
        free(selection->terms[i].field);
        strv_clear(&selection->terms[i].values);
    }
    free(selection->terms);
    strv_clear(&selection->paths);
}

static bool is_literal(const SelectionTerm *term) {
    STRV_FOREACH (value, &term->values)
        if (strchr(value, '*'))
            return false;
    return true;
}

int selection_narrow(const Selection *selection, const char *field, sd_journal *journal) {
    bool narrowed = false;

    /* Two terms on one field become alternatives here, which only lets more through. */
    for (size_t i = 0; i < selection->n_terms; i++) {
        const SelectionTerm *term = &selection->terms[i];

        if (!is_literal(term) || (field && !streq(term->field, field)))
            continue;
        narrowed = true;
        STRV_FOREACH (value, &term->values) {
            AUTO_FREE char *match = xasprintf("%s=%s", term->field, value);

            int r = sd_journal_add_match(journal, match, 0);
            if (r < 0)
                return fail(r, "cannot search the journal for %s: %m", term->field);
        }
    }
    return narrowed;
}

/* fnmatch() would also give a meaning to the brackets and backslashes that recorded values have. */
static bool value_matches(const char *value, const char *pattern) {
    size_t length = strcspn(pattern, "*");

    if (strncmp(value, pattern, length) != 0)
        return false;
    if (!pattern[length])
        return !value[length];
    for (value += length, pattern += length + 1; strchr(pattern, '*');
         value += length, pattern += length + 1) {
        length = strcspn(pattern, "*");
        if (!(value = memmem(value, strlen(value), pattern, length)))
            return false;
    }
    return text_ends_with(value, pattern);
}

/* A field is one string or an array of them. NULL past the last. */
static const char *value_at(const json_t *field, size_t index) {
    if (json_is_array(field))
        return json_string_value(json_array_get(field, index));
    return index == 0 ? json_string_value(field) : NULL;
}

static bool term_takes(const SelectionTerm *term, const char *value) {
    STRV_FOREACH (pattern, &term->values)
        if (value_matches(value, pattern))
            return true;
    return false;
}

static bool term_holds(const SelectionTerm *term, const json_t *entry) {
    const json_t *field = json_object_get(entry, term->field);

    for (size_t i = 0; value_at(field, i); i++)
        if (term_takes(term, value_at(field, i)))
            return true;
    return false;
}

/* Puts the pattern's segments where the path has hidden ones. */
static char *fill_secrets(const char *path, const char *pattern) {
    CLEANUP(strv_clear) Strv parts = {0};

    do {
        Span have = {path, strcspn(path, "/")}, want = {pattern, strcspn(pattern, "/")};
        bool hidden = want.length > 0 && span_equal(have, (Span){SECRET_SHOWN, strlen(SECRET_SHOWN)});

        strv_take(&parts, hidden ? xstrndup(want.text, want.length) : xstrndup(have.text, have.length));
        path += have.length;
        pattern += want.length + (pattern[want.length] == '/');
    } while (*path++);
    return strv_join(&parts, "/");
}

/* As widely as a denial reads a path, so that no spelling hides a request from an auditor. */
static bool is_under(const char *given, const char *pattern) {
    AUTO_FREE char *path = as_request_path(given);

    if (!path)
        return strcasestr(given, pattern);
    if (strstr(path, SECRET_SHOWN))
        string_replace(&path, fill_secrets(path, pattern));
    return path_is_denied_by(path, pattern);
}

static bool takes_path(const Selection *selection, const char *path) {
    for (size_t i = 0; i < selection->n_terms; i++)
        if (streq(selection->terms[i].field, "UNITBOX_PATH") && !term_takes(&selection->terms[i], path))
            return false;
    STRV_FOREACH (pattern, &selection->paths)
        if (is_under(path, pattern))
            return true;
    return selection->paths.count == 0;
}

bool selection_takes(const Selection *selection, json_t *entry) {
    const json_t *paths = json_object_get(entry, "UNITBOX_PATH");

    for (size_t i = 0; i < selection->n_terms; i++)
        if (!term_holds(&selection->terms[i], entry))
            return false;
    if (selection->paths.count == 0 && !json_is_array(paths))
        return true;

    AUTO_JSON json_t *taken = must(json_array());
    for (size_t i = 0; value_at(paths, i); i++)
        if (takes_path(selection, value_at(paths, i)))
            json_array_append_new(taken, json_string(value_at(paths, i)));
    if (json_array_size(taken) < json_array_size(paths))
        json_object_set(entry, "__PATH", taken);
    return json_array_size(taken) > 0;
}
