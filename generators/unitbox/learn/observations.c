#include "learn/observations.h"

#include <sys/param.h>
#include <systemd/sd-id128.h>

#include "api/api.h"
#include "audit/reader.h"
#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "launch/access.h"
#include "launch/launch.h"
#include "policy/ruling.h"
#include "report.h"
#include "rules/path.h"
#include "rules/secret-mark.h"

/* One run, while its entries come in. */
typedef struct Reading {
    Observations *observed;
    const char *run;
    Policy *policy; /* for this run's tenant; its rules are in the same order as Observations.policy's */
    const Rule **allow, **patterns;
    json_t *sequences;
    uint64_t started, ended, missing;
} Reading;

static void reading_clear(Reading *reading) {
    policy_free(reading->policy);
    free(reading->allow);
    free(reading->patterns);
    json_decref(reading->sequences);
}

static void remember(json_t **set, const char *key) {
    if (!*set)
        *set = must(json_object());
    if (key)
        json_object_set(*set, key, json_true());
}

/* Whether the user could run it today does not matter. */
static int load(const PolicySource *source, Policy **ret) {
    AUTO_FREE char *refusal = NULL;

    return access_load_to_inspect(source, ret, &refusal);
}

static int load_policy(Observations *observed, const char *audited_name) {
    AUTO_FREE char *own_suffix = xasprintf("@%u", geteuid());
    AUTO_FREE char *name =
        xstrndup(audited_name,
                 strlen(audited_name) - (text_ends_with(audited_name, own_suffix) ? strlen(own_suffix) : 0));
    CLEANUP(policy_freep) Policy *agent = NULL;
    PolicySource source = observed->source;
    sd_id128_t id;

    int r = sd_id128_randomize(&id);
    if (r < 0)
        return fail(r, "cannot make a random ID: %m");
    source.tenant = sd_id128_to_string(id, observed->mark);
    source.policy = source.policy ?: name;
    if (!observed->source.policy && !policy_is_installed_name(name))
        return fail(ENOENT, "its policy is not an installed one; name the file with --policy");
    /* A permanent agent's file loads for its own tenant alone. */
    if (text_ends_with(source.policy, ".agent") && policy_load(&observed->source, &agent) >= 0)
        source.tenant = agent->tenant ?: source.tenant;
    if ((r = load(&source, &observed->policy)) < 0)
        return observed->source.policy ? r : fail_context(r, "name the run's policy with --policy");

    if (!observed->source.policy) {
        string_replace(&observed->policy->name, TAKE(name));
        observed->source.policy = observed->policy->name;
    }
    observed->used = xcalloc(observed->policy->n_rules + 1, sizeof(bool));
    observed->reached = must(json_object());
    for (size_t i = 0; i < ELEMENTS(observed->usage); i++)
        observed->usage[i] = (Usage){must(json_object()), must(json_object())};
    return 0;
}

static int begin(Reading *reading, const json_t *entry) {
    Observations *observed = reading->observed;
    const char *name = json_get_string(entry, "UNITBOX_POLICY") ?: "default";

    int r = observed->policy ? 0 : load_policy(observed, name);
    if (r < 0)
        return r;

    PolicySource source = observed->source;
    source.tenant = json_get_string(entry, "UNITBOX_TENANT");
    STRV_FOREACH (parameter, &observed->policy->parameters) {
        AUTO_FREE char *field = xasprintf("UNITBOX_PARAMETER_%s", parameter);
        if (json_get_string(entry, field))
            strv_take(&source.values, xasprintf("%s=%s", parameter, json_get_string(entry, field)));
    }
    r = load(&source, &reading->policy);
    strv_clear(&source.values);
    if (r < 0)
        return r;
    if (reading->policy->n_rules != observed->policy->n_rules ||
        reading->policy->credentials.count != observed->policy->credentials.count)
        return fail(ESTALE, "the policy changed while it was being read");
    reading->allow = policy_allow_rules(reading->policy);
    reading->patterns = policy_allow_rules(observed->policy);
    reading->started = audit_number(entry, "__REALTIME_TIMESTAMP");

    AUTO_FREE char *hash = launch_hash_policy(reading->policy);
    if (!streq(json_get_string(entry, "UNITBOX_EVENT"), "start"))
        reading->missing++;
    else if (!streq(hash, json_get_string(entry, "UNITBOX_POLICY_HASH") ?: ""))
        strv_take(
            &observed->notes,
            xasprintf("Run %s had other settings than policy %s has now. Of those, only the rules that it "
                      "used are here; give learn the same --policy and -p to keep the rest.",
                      reading->run, observed->policy->name));
    return 0;
}

/* The index into `usage` of the section that holds rule number `index`. */
static size_t section_of(const Policy *policy, size_t index) {
    size_t section = 0;

    for (size_t count = policy->network.allow.count; index >= count;
         count = policy->credentials.items[section++].allow.count)
        index -= count;
    return section;
}

static void note_host(Observations *observed, const char *host, const char *section) {
    json_t *sections = json_object_get(observed->reached, host);

    if (!sections)
        json_object_set_new(observed->reached, host, sections = must(json_object()));
    remember(&sections, section);
}

/* Whether a rule that is kept whole may have let the request through. */
static bool use_whole_rule(Reading *reading, const Target *target, size_t section) {
    Observations *observed = reading->observed;
    bool found = false;

    for (size_t i = 0; reading->allow[i]; i++) {
        const Rule *rule = reading->allow[i];
        size_t home = section_of(observed->policy, i);
        /* An MCP session has more methods than its rule names. */
        bool covers =
            rule->conditions.reads_mcp ? rule_covers_server(rule, target) : rule_covers(rule, target);

        if (!rule_is_kept_whole(rule) || (section && home != section) || !covers ||
            (target->path && rule->path && !path_is_allowed_by(target->path, rule->path)))
            continue;
        found = observed->used[i] = true;
        note_host(observed, target->host, format_number(home).text);
    }
    return found;
}

/* `section` is 0 for a request without a key, which any section's rule allows. */
static void add_granted(Reading *reading, const json_t *entry, const Target *target, size_t section) {
    Observations *observed = reading->observed;
    CLEANUP(rule_clear) Rule other = {0};
    const Rule *grant = NULL;

    for (size_t i = 0; !grant && reading->allow[i]; i++)
        if (!rule_is_kept_whole(reading->allow[i]) && rule_matches(reading->allow[i], target) &&
            (!section || section_of(observed->policy, i) == section)) {
            section = section_of(observed->policy, i);
            grant = reading->patterns[i];
            observed->used[i] = true;
        }
    if (!grant && use_whole_rule(reading, target, section))
        return;
    /* It came from -p, from `unitbox allow`, or from the policy as it then was. */
    if (!grant && rule_parse(json_get_string(entry, "UNITBOX_RULE") ?: "", false, &other) >= 0 &&
        rule_matches(&other, target))
        grant = &other;

    Usage *usage = &observed->usage[section];
    if (other.conditions.count > 0) {
        if (!strv_contains(&usage->conditional, other.text))
            strv_add(&usage->conditional, other.text);
        note_host(observed, target->host, NULL);
        return;
    }
    observed->unfit += !fold_add(grant ? usage->granted : usage->refused, target, grant,
                                 &(Tenant){reading->policy->tenant, observed->mark});
    note_host(observed, target->host, grant ? format_number(section).text : NULL);
}

/* A statement is never folded into a rule: a rule for a database is kept or offered whole. */
static void add_statement(Reading *reading, const json_t *entry, const Target *target, size_t section) {
    Observations *observed = reading->observed;
    const char *offer = text_after(json_get_string(entry, "UNITBOX_SUGGESTION") ?: "", "Allow=");
    AUTO_FREE char *text =
        offer ? xstrndup(offer, (size_t)((strstr(offer, " to [") ?: offer) - offer)) : NULL;
    CLEANUP(rule_clear) Rule rule = {0};

    if (streq(json_get_string(entry, "UNITBOX_EVENT"), "request")) {
        if (use_whole_rule(reading, target, section))
            return;
        /* It came from -p, or from `unitbox allow`. */
        string_replace(&text, xstrdup(json_get_string(entry, "UNITBOX_RULE") ?: ""));
    }
    if (!text || rule_parse(text, false, &rule) < 0)
        observed->unfit++;
    else if (!strv_contains(&observed->usage[section].conditional, rule.text))
        strv_add(&observed->usage[section].conditional, rule.text);
}

/* No rule can be made from a path with a gap, so the one that the entry names is kept or offered whole. */
static void add_hidden(Reading *reading, const json_t *entry, const Target *target, size_t section) {
    Observations *observed = reading->observed;
    const char *text = json_get_string(entry, "UNITBOX_RULE");
    bool sent = !text_ends_with(json_get_string(entry, "UNITBOX_EVENT"), "-deny");

    if (!text || (!sent && audit_number(entry, "UNITBOX_STATUS") != 502)) {
        observed->unfit++;
        return;
    }
    bool found = false;
    for (size_t i = 0; reading->allow[i]; i++)
        if (rule_is_kept_whole(reading->allow[i]) && streq(reading->allow[i]->text, text)) {
            found = observed->used[i] = true;
            note_host(observed, target->host, format_number(section_of(observed->policy, i)).text);
        }
    if (!found && !strv_contains(&observed->usage[section].conditional, text))
        strv_add(&observed->usage[section].conditional, text);
}

static void add_target(Reading *reading, const json_t *entry, const Target *target, size_t section) {
    Observations *observed = reading->observed;
    const char *suggestion = json_get_string(entry, "UNITBOX_SUGGESTION") ?: "";
    const char *address = text_after(suggestion, "AllowPrivate=");
    Address parsed;

    if (address && address_parse(address, &parsed))
        remember(&observed->private, address_format(&parsed).text);
    if (scheme_is_sql(target->scheme)) {
        if (!address)
            add_statement(reading, entry, target, section);
        return;
    }
    if (target->path && strstr(target->path, SECRET_SHOWN)) {
        add_hidden(reading, entry, target, section);
        return;
    }
    /* A rule let it through, though it may have got no further. */
    if (!text_ends_with(json_get_string(entry, "UNITBOX_EVENT"), "-deny") || address ||
        (audit_number(entry, "UNITBOX_STATUS") == 502 && target->path))
        add_granted(reading, entry, target, section);
    else if (*suggestion) {
        observed->unfit += !fold_add(observed->usage[section].refused, target, NULL,
                                     &(Tenant){reading->policy->tenant, observed->mark});
        note_host(observed, target->host, NULL);
        if (policy_lacks_private(observed->policy, target->host))
            remember(&observed->private, target->host);
    } else
        observed->unfit++;
}

static void add_paths(Reading *reading, const json_t *entry, Target target, size_t section) {
    json_t *paths = json_object_get(entry, "UNITBOX_PATH");

    for (size_t i = 0; i < MAX(json_array_size(paths), 1); i++) {
        target.path = json_string_value(json_is_array(paths) ? json_array_get(paths, i) : paths);
        if (!target.method != !target.path || (target.path && path_check(target.path) < 0))
            reading->observed->unfit++;
        else
            add_target(reading, entry, &target, section);
    }
}

static int add_traffic(Reading *reading, const json_t *entry) {
    const CredentialList *credentials = &reading->policy->credentials;
    const char *names = json_get_string(entry, "UNITBOX_CREDENTIAL");
    CLEANUP(strv_clear) Strv words = {0};
    Target target = {
        .host = json_get_string(entry, "UNITBOX_HOST") ?: "",
        .port = (uint16_t)audit_number(entry, "UNITBOX_PORT"),
        .method = json_get_string(entry, "UNITBOX_METHOD"),
        .override = json_get_string(entry, "UNITBOX_METHOD_OVERRIDE"),
    };

    target.scheme = scheme_find(json_get_string(entry, "UNITBOX_SCHEME") ?: "");
    /* For HTTP, the request entries say more than the connection's entry. */
    bool is_connection = streq(json_get_string(entry, "UNITBOX_EVENT"), "connect");
    if (is_connection && (!scheme_is_tunnel(target.scheme) || json_object_get(entry, "UNITBOX_BYTES_SENT")))
        return 0;
    if (streq(target.host, "localhost"))
        remember(&reading->observed->host_ports, format_number(target.port).text);
    else if (!names)
        add_paths(reading, entry, target, 0);

    strv_split(&words, names ?: "");
    STRV_FOREACH (name, &words) {
        const Credential *credential = policy_find_credential(reading->policy, name);
        if (!credential)
            return fail(ENOENT,
                        "it used credential '%s', which policy %s lacks; name its policy with --policy", name,
                        reading->policy->name);
        add_paths(reading, entry, target, 1 + (size_t)(credential - credentials->items));
    }
    return 0;
}

static void add_denial(Observations *observed, const json_t *entry) {
    Setting setting = {.value = json_get_string(entry, "UNITBOX_RULE") ?: ""};
    CLEANUP(rule_clear) Rule rule = {0};
    AUTO_FREE char *text = NULL;

    if (!streq(json_get_string(entry, "UNITBOX_KEY") ?: "", "Deny"))
        return;
    /* It does not load as it is, but to drop it would widen the policy. */
    if (strstr(setting.value, SECRET_SHOWN) && !strv_contains(&observed->denials, setting.value))
        strv_add(&observed->denials, setting.value);
    if (policy_expand(observed->policy, &setting, setting.value, QUOTING_URL, &text) >= 0 &&
        rule_parse(text, true, &rule) >= 0) {
        const char *line = text_has_parameter(setting.value) ? setting.value : rule.text;
        if (!strv_contains(&observed->denials, line))
            strv_add(&observed->denials, line);
    }
}

static int add_entry(Reading *reading, const json_t *entry) {
    Observations *observed = reading->observed;
    const char *event = json_get_string(entry, "UNITBOX_EVENT");

    int r = reading->policy ? 0 : begin(reading, entry);
    if (r < 0)
        return r;
    reading->missing += entries_missing(reading->sequences, entry);
    if (streq(json_get_string(entry, "UNITBOX_STATE") ?: "", STATE_ROUTINE))
        return 0;
    /* The run did not open a connection to a published port, so only its bytes are counted. */
    bool published = json_object_get(entry, "UNITBOX_PEER_UID");
    if (!published || streq(event, "connect"))
        summary_add(&observed->total, entry);
    if (published)
        return 0;

    if (text_after(event, "request") || text_after(event, "connect"))
        return add_traffic(reading, entry);
    if (streq(event, "dns-deny") &&
        text_after(json_get_string(entry, "UNITBOX_SUGGESTION") ?: "", "AllowLookup="))
        remember(&observed->lookups, json_get_string(entry, "UNITBOX_HOST"));
    else if (streq(event, "dns-deny") && json_object_get(entry, "UNITBOX_SUGGESTION"))
        remember(&observed->unknown, json_get_string(entry, "UNITBOX_HOST"));
    else if (streq(event, "dns-deny"))
        observed->unfit++;
    else if (text_after(event, "cache-"))
        remember(&observed->caches, json_get_string(entry, "UNITBOX_CACHE"));
    else if (streq(event, "policy-change"))
        add_denial(observed, entry);
    else if (streq(event, "exit"))
        reading->ended = audit_number(entry, "__REALTIME_TIMESTAMP");
    return 0;
}

static int add_batch(Message *reply, void *reading) {
    const json_t *entries = json_object_get(reply->body, "entries");
    int r = 0;

    for (size_t i = 0; r >= 0 && i < json_array_size(entries); i++)
        r = add_entry(reading, json_array_get(entries, i));
    return r;
}

int observations_add_run(Observations *observed, const char *run, const char *directory) {
    CLEANUP(reading_clear) Reading reading = {observed, run, .sequences = must(json_object())};
    uint64_t sent_before = observed->total.sent;

    int r = api_stream("Audit", json_pack("{ss, ss*}", "run", run, "directory", directory), directory,
                       add_batch, &reading);
    if (r >= 0 && !reading.policy)
        r = fail(ENOENT, "the journal holds no entry of it");
    if (r < 0)
        return fail_context(r, "run %s", run);

    strv_add(&observed->runs, run);
    observed->most_sent = MAX(observed->most_sent, observed->total.sent - sent_before);
    observed->longest_usec = MAX(observed->longest_usec, reading.ended - MIN(reading.started, reading.ended));
    observed->unfinished |= !reading.ended || reading.missing;
    if (!reading.ended)
        strv_take(&observed->notes, xasprintf("Run %s has not ended, and may need more.", run));
    if (reading.missing)
        strv_take(&observed->notes,
                  xasprintf("The journal lacks entries of run %s, which may have needed more.", run));
    return 0;
}

void observations_clear(Observations *observed) {
    json_t *const sets[] = {observed->reached, observed->unknown,    observed->private,
                            observed->caches,  observed->host_ports, observed->lookups};

    for (size_t i = 0; i < ELEMENTS(sets); i++)
        json_decref(sets[i]);
    for (size_t i = 0; i < ELEMENTS(observed->usage); i++) {
        json_decref(observed->usage[i].granted);
        json_decref(observed->usage[i].refused);
        strv_clear(&observed->usage[i].conditional);
    }
    strv_clear(&observed->source.properties);
    strv_clear(&observed->runs);
    strv_clear(&observed->denials);
    strv_clear(&observed->notes);
    summary_clear(&observed->total);
    policy_free(observed->policy);
    free(observed->used);
}
