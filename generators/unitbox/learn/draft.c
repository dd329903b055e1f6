#include "learn/draft.h"

#include <sys/param.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "config.h"
#include "policy/own.h"
#include "policy/ruling.h"
#include "report.h"
#include "rules/secret-mark.h"

#define OFFERS_MAX 200
#define MINUTE (60 * USEC_PER_SEC)

typedef struct Draft {
    Observations *observed;
    const Policy *policy;
    json_t *description;
    Strv lines, granted, refused, unused;
    char *pending; /* the heading of a section that has no line yet */
    size_t unoffered;
    bool lacks_secrets;
} Draft;

static void draft_clear(Draft *draft) {
    json_decref(draft->description);
    strv_clear(&draft->lines);
    strv_clear(&draft->granted);
    strv_clear(&draft->refused);
    strv_clear(&draft->unused);
    free(draft->pending);
}

/* Adds a line and returns it. Every line goes through here, so none has a line break or a control character.
 */
static PRINTF(2, 3) const char *line(Draft *draft, const char *format, ...) {
    CLEANUP(strv_clear) Strv parts = {0};
    va_list arguments;

    va_start(arguments, format);
    AUTO_FREE char *text = report_format(format, arguments);
    va_end(arguments);
    string_replace(&text, secret_marks_hide(text));
    string_replace(&text, policy_hide_in_text(draft->policy, text));
    draft->lacks_secrets |= strstr(text, SECRET_SHOWN) != NULL;

    const char *rest = text;
    for (const char *mark; (mark = strstr(rest, draft->observed->mark));
         rest = mark + strlen(draft->observed->mark))
        strv_take(&parts, xstrndup(rest, (size_t)(mark - rest)));
    strv_add(&parts, rest);

    if (draft->pending)
        strv_take(&draft->lines, TAKE(draft->pending));
    strv_take(&draft->lines, strv_join(&parts, "${TENANT}"));
    return draft->lines.items[draft->lines.count - 1];
}

static bool same(const char *a, const char *b) {
    return streq(a ?: "", b ?: "");
}

/* The new file may live in another folder, so paths are written as they were resolved. */
static bool write_path(Draft *draft, const json_t *resolved, const char *key, const char *value) {
    const json_t *found = json_object_get(resolved, key);

    if (streq(key, "TrustCA") || streq(key, "ReadOnly") || !json_is_string(found) || value[0] == '/' ||
        json_string_value(found)[0] != '/' || !*value)
        return false;
    line(draft, "%s=%s", key, json_string_value(found));
    return true;
}

static void write_paths(Draft *draft, const json_t *setting) {
    CLEANUP(strv_clear) Strv words = {0};

    strv_split(&words, json_get_string(setting, "value"));
    STRV_FOREACH (word, &words) {
        AUTO_FREE char *path = NULL;
        if (setting_path(&(Setting){.folder = json_get_string(setting, "folder")}, word, &path) < 0)
            continue;

        AUTO_FREE char *quoted = xcalloc(strlen(path) + 1, 2);
        for (char *from = path, *to = quoted; *from; *to++ = *from++)
            if (strchr("\\\"' ", *from))
                *to++ = '\\';
        line(draft, "%s=%s", json_get_string(setting, "key"), quoted);
    }
}

static bool is_site_default(const char *origin) {
    return text_after(origin, SITE_DIR "/defaults.policy:") ||
           text_after(origin, SITE_DIR "/" OWN_DEFAULTS ":");
}

/* Whether an Allow= gives way to the rules that are learned. */
static bool is_replaced(const Draft *draft, const char *value) {
    CLEANUP(rule_clear) Rule rule = {0};
    AUTO_FREE char *text = NULL;

    return *value && !text_has_parameter(value) &&
           policy_expand(draft->observed->policy, &(Setting){.origin = ""}, value, QUOTING_URL, &text) >= 0 &&
           rule_parse(text, false, &rule) >= 0 && !rule_is_kept_whole(&rule);
}

/* Copies a section's settings, but for the keys in `skip` and those that the site's defaults will bring. */
static void open_section(Draft *draft, const char *section, const char *name, const Strv *skip) {
    AUTO_FREE char *title = xasprintf("%s%s%s", section, name ? " " : "", name ?: "");
    json_t *setting;
    size_t i;

    string_replace(&draft->pending, xasprintf("\n[%s]", title));
    json_array_foreach (draft->policy->settings, i, setting) {
        const char *key = json_get_string(setting, "key"), *value = json_get_string(setting, "value");

        if (!key || !same(json_get_string(setting, "section"), section) ||
            !same(json_get_string(setting, "name"), name) ||
            is_site_default(json_get_string(setting, "origin")) ||
            (streq(key, "Allow") && is_replaced(draft, value)) || (skip && strv_contains(skip, key)))
            continue;
        if (*value && (streq(key, "TrustCA") || streq(key, "ReadOnly")))
            write_paths(draft, setting);
        else if (!write_path(draft, json_object_get(draft->description, title), key, value))
            line(draft, "%s=%s", key, value);
    }
}

/* The least of `floor` times a power of two that holds `need`. */
static uint64_t round_up(uint64_t need, uint64_t floor) {
    while (floor < need && floor < UNLIMITED / 2)
        floor *= 2;
    return floor;
}

static void write_limits(Draft *draft) {
    const Observations *observed = draft->observed;
    const Limits *limits = &draft->policy->limits;
    /* A run that was stopped early does not show how much a whole run needs. */
    bool whole = !observed->unfinished && !observed->total.failed && !observed->total.refusals;
    const struct {
        const char *key, *what;
        uint64_t seen, wanted, now;
        Formatted (*format)(uint64_t);
    } rows[] = {
        {"MemoryMax", "Peak", observed->total.memory_peak,
         round_up(2 * observed->total.memory_peak, 256 * MIB), limits->memory_max, format_size},
        {"RuntimeMaxSec", "Longest run", observed->longest_usec,
         round_up(4 * observed->longest_usec, 5 * MINUTE), limits->runtime_max_usec, format_duration},
        {"UploadMax", "Most sent", observed->most_sent, round_up(4 * observed->most_sent, MIB),
         limits->upload_max, format_size},
    };
    CLEANUP(strv_clear) Strv lowered = {0};

    for (size_t i = 0; whole && i < ELEMENTS(rows); i++)
        if (rows[i].seen && rows[i].wanted < rows[i].now)
            strv_add(&lowered, rows[i].key);
    open_section(draft, "Limits", NULL, &lowered);
    if (!whole)
        line(
            draft,
            "# No limit is lowered, since a run failed, was refused something or is not all in the journal.");
    for (size_t i = 0; i < ELEMENTS(rows); i++)
        if (strv_contains(&lowered, rows[i].key)) {
            line(draft, "# %s: %s", rows[i].what, rows[i].format(rows[i].seen).text);
            line(draft, "%s=%s", rows[i].key, rows[i].format(rows[i].wanted).text);
        }
}

static void offer(Draft *draft, const char **heading, const char *key, const char *value) {
    if (draft->refused.count == OFFERS_MAX) {
        draft->unoffered++;
        return;
    }
    if (*heading)
        line(draft, "# %s", TAKE(*heading));
    strv_add(&draft->refused, line(draft, "#%s=%s", key, value) + 1);
}

static void grant(Draft *draft, const char *rule) {
    strv_add(&draft->granted, line(draft, "Allow=%s", rule));
}

/* A rule that keeps a host with its credential, and grants none of what `rule` did. */
static void add_guard(Strv *guards, const Rule *rule) {
    AUTO_FREE char *text = xasprintf("HEAD %s://%s%s:%u/unitbox-unused", scheme_name(rule->scheme),
                                     rule->wildcard ? "*." : "", rule->host, rule->port);
    CLEANUP(rule_clear) Rule guard = {0};

    const char *chosen = rule_parse(text, false, &guard) >= 0 ? guard.text : rule->text;
    if (!strv_contains(guards, chosen))
        strv_add(guards, chosen);
}

/* To drop a credential's last rule for a host would let the agent bring keys of its own to that host. */
static void find_guards(const Draft *draft, size_t section, Strv *ret) {
    const Credential *credential = &draft->policy->credentials.items[section - 1];
    const char *host;
    json_t *sections;

    json_object_foreach (credential_is_proxied(credential) ? draft->observed->reached : NULL, host,
                         sections) {
        const Rule *rule = credential_rule_for_host(credential, host);
        if (rule && !json_object_get(sections, format_number(section).text))
            add_guard(ret, rule);
    }
}

static void write_rules(Draft *draft, const Strv *granted, const Strv *refused) {
    const char *heading = "Refused. To accept a line, remove its #. A final /, or no path, covers all below.";

    STRV_FOREACH (rule, granted)
        grant(draft, rule);
    STRV_FOREACH (rule, refused)
        if (draft->refused.count == OFFERS_MAX || !strv_contains(granted, rule))
            offer(draft, &heading, "Allow", rule);
}

/* The audit does not say whether an Allow= or an Ask= had such conditions, so they are only offered. */
static void fold_refused(const Usage *usage, Strv *ret) {
    fold_rules(usage->refused, ret);
    STRV_FOREACH (rule, &usage->conditional)
        strv_add(ret, rule);
}

static void write_network(Draft *draft) {
    const Observations *observed = draft->observed;
    const char *names = "Refused at the look-up. Without its #, a line allows all HTTPS; then learn again.";
    const char *addresses = "Refused as private addresses.", *key;
    CLEANUP(strv_clear) Strv granted = {0}, refused = {0};
    json_t *value;

    open_section(draft, "Network", NULL, NULL);
    STRV_FOREACH (rule, &observed->denials)
        line(draft, "Deny=%s", rule);
    fold_rules(observed->usage[0].granted, &granted);
    fold_refused(&observed->usage[0], &refused);
    write_rules(draft, &granted, &refused);

    json_object_foreach (observed->private, key, value)
        offer(draft, &addresses, "AllowPrivate", key);
    const char *records = "Refused look-ups of SRV or TXT records.";
    json_object_foreach (observed->lookups, key, value)
        if (host_name_is_valid(key))
            offer(draft, &records, "AllowLookup", key);
    json_object_foreach (observed->unknown, key, value) {
        AUTO_FREE char *rule =
            host_name_is_valid(key) ? rule_suggest(&(Target){SCHEME_HTTPS, key, 443}) : NULL;
        if (rule && !json_object_get(observed->reached, key))
            offer(draft, &names, "Allow", rule);
    }
}

/* Returns whether it stays. */
static bool write_credential(Draft *draft, size_t section) {
    const Credential *credential = &draft->policy->credentials.items[section - 1];
    CLEANUP(strv_clear) Strv granted = {0}, refused = {0}, guards = {0};

    fold_rules(draft->observed->usage[section].granted, &granted);
    fold_refused(&draft->observed->usage[section], &refused);
    find_guards(draft, section, &guards);
    /* The use of an exposed secret cannot be seen. */
    bool stays = credential->expose;
    for (size_t i = 0; i < credential->allow.count; i++)
        stays |= rule_is_kept_whole(&credential->allow.items[i]);
    if (!stays && granted.count + refused.count + guards.count == 0)
        return false;

    open_section(draft, "Credential", credential->name, NULL);
    if (guards.count > 0)
        line(draft, "# A stand-in for unused rules: it keeps other keys from a host that is in use.");
    else if (!stays && granted.count == 0) {
        line(draft, "# A stand-in for unused rules, since a credential needs one.");
        add_guard(&guards, &credential->allow.items[0]);
    }
    STRV_FOREACH (rule, &guards)
        grant(draft, rule);
    write_rules(draft, &granted, &refused);
    return true;
}

static void list_unused(Draft *draft, const Strv *dropped) {
    const Observations *observed = draft->observed;
    const Policy *policy = draft->policy;
    AUTO_FREE const Rule **rules = policy_allow_rules(policy);
    CLEANUP(strv_clear) Strv items = {0};

    for (size_t i = 0; rules[i]; i++)
        if (!observed->used[i] && !rules[i]->ask)
            strv_take(&items, xasprintf("Allow=%s (%s)%s", rules[i]->text, rules[i]->origin,
                                        is_site_default(rules[i]->origin) || rule_is_kept_whole(rules[i])
                                            ? ", still in force"
                                            : ""));
    STRV_FOREACH (name, dropped)
        strv_take(&items, xasprintf("[Credential %s]", name));
    for (size_t i = 0; i < policy->network.host_ports.count; i++)
        if (!json_object_get(observed->host_ports,
                             format_number(policy->network.host_ports.items[i].host).text))
            strv_take(&items,
                      xasprintf("HostPort=%u, still above", policy->network.host_ports.items[i].host));
    for (size_t i = 0; i < policy->caches.count; i++)
        if (!json_object_get(observed->caches, policy->caches.items[i].name))
            strv_take(&items, xasprintf("[Cache %s], still above", policy->caches.items[i].name));

    string_replace(&draft->pending, xasprintf("\n# Granted by policy %s and never used:", policy->name));
    STRV_FOREACH (item, &items)
        strv_add(&draft->unused, line(draft, "#   %s", item) + strlen("#   "));
}

static void write_all(Draft *draft) {
    const Observations *observed = draft->observed;
    const Policy *policy = draft->policy;
    AUTO_FREE char *runs = strv_join(&observed->runs, ", ");
    CLEANUP(strv_clear) Strv dropped = {0};

    line(draft, "# Learned from run%s %s and policy %s.", observed->runs.count > 1 ? "s" : "", runs,
         policy->name);
    STRV_FOREACH (note, &observed->notes)
        line(draft, "# %s", note);
    /* The default policy's description would not fit the new one. */
    char *description[] = {(char[]){"Description"}, NULL};
    open_section(draft, "Policy", NULL, streq(policy->name, "default") ? &(Strv){description, 1} : NULL);
    open_section(draft, "Agent", NULL, NULL);
    open_section(draft, "Process", NULL, NULL);
    write_limits(draft);
    open_section(draft, "Filesystem", NULL, NULL);
    for (size_t i = 0; i < policy->caches.count; i++)
        open_section(draft, "Cache", policy->caches.items[i].name, NULL);
    write_network(draft);
    for (size_t i = 0; i < policy->credentials.count; i++)
        if (!write_credential(draft, i + 1))
            strv_add(&dropped, policy->credentials.items[i].name);
    for (size_t i = 0; i < policy->budgets.count; i++)
        open_section(draft, "Budget", policy->budgets.items[i].name, NULL);
    list_unused(draft, &dropped);

    string_replace(&draft->pending, xstrdup(""));
    if (draft->lacks_secrets)
        line(draft, "# Secrets are left out. Put each back where " SECRET_SHOWN " stands.");
    if (draft->unoffered)
        line(draft, "# %zu more refusals are left out; see `unitbox audit --refusals`.", draft->unoffered);
    if (observed->unfit)
        line(draft,
             "# Some refusals call for no rule, or no rule would lift them; see `unitbox audit --refusals`.");
}

int draft_write(Observations *observed, json_t **ret) {
    CLEANUP(draft_clear) Draft draft = {observed, observed->policy, policy_describe(observed->policy)};

    write_all(&draft);
    if (draft.granted.count > POLICY_RULES_MAX)
        return fail(
            E2BIG, "the runs need %zu rules, and a policy holds %d; keep a wildcard for their hosts or paths",
            draft.granted.count, POLICY_RULES_MAX);

    AUTO_FREE char *text = strv_join(&draft.lines, "\n");
    *ret = must(json_pack("{ss+, s[], s[], s[]}", "policy", text, "\n", "granted", "refused", "unused"));
    describe_words(*ret, "granted", &draft.granted);
    describe_words(*ret, "refused", &draft.refused);
    describe_words(*ret, "unused", &draft.unused);
    return 0;
}
