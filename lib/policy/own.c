#include "policy/own.h"

#include <netinet/in.h>
#include <pwd.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "config.h"

#define GRANT "root can grant it in " SITE_DIR "/" OWN_DEFAULTS

/* A line that has just been applied. */
typedef struct Line {
    const Policy *policy;
    const char *section, *name, *key, *value;
} Line;

typedef struct KeyRule {
    const char *section;
    const char *keys;               /* separated by blanks */
    int (*check)(const Line *line); /* NULL: any value */
} KeyRule;

char *own_folder(uid_t uid) {
    const struct passwd *user = getpwuid(uid);

    return user && user->pw_dir[0] == '/' ? xasprintf("%s/.config/unitbox", user->pw_dir) : NULL;
}

char *own_path(uid_t uid, const char *name) {
    AUTO_FREE char *folder = own_folder(uid);

    return folder ? xasprintf("%s/%s.policy", folder, name) : NULL;
}

static bool has_word(const char *words, const char *word) {
    AUTO_FREE char *framed = xasprintf(" %s ", words), *wanted = xasprintf(" %s ", word);

    return strstr(framed, wanted);
}

/* Where `site` first has that key, or with a NULL key, that section. NULL if it does not. */
static const char *find_origin(const Policy *site, const char *section, const char *name, const char *key) {
    json_t *entry;
    size_t i;

    json_array_foreach (site->settings, i, entry)
        if (streq(json_get_string(entry, "section"), section) &&
            streq(json_get_string(entry, "name") ?: "", name ?: "") &&
            (!key || streq(json_get_string(entry, "key") ?: "", key)))
            return json_get_string(entry, "origin");
    return NULL;
}

static int unless_site_sets(const Line *line) {
    const char *origin = find_origin(line->policy->site, line->section, line->name, line->key);

    return origin ? fail(EPERM, "the site sets it, in %s", origin) : 0;
}

static int only_adds(const Line *line) {
    AUTO_FREE char *value = text_unquote(line->value);

    return *value ? 0 : unless_site_sets(line);
}

static int check_approvers(const Line *line) {
    if (line->policy->site->network.ask.count > 0)
        return fail(EPERM, "the site has Ask= rules, and so chooses who answers");
    return 0;
}

/* What a debugger needs. It reaches only the run's own processes. */
static int check_system_calls(const Line *line) {
    static const char harmless[] = "@debug ptrace process_vm_readv process_vm_writev kcmp personality";
    const Strv *granted = &line->policy->site->process.system_calls;
    CLEANUP(strv_clear) Strv words = {0};
    bool site_denies = false;

    if (!*line->value || *line->value == '~')
        return only_adds(line);
    STRV_FOREACH (change, granted)
        site_denies = site_denies || *change == '~';
    if (site_denies)
        return fail(EPERM, "the site denies some system calls, so an own policy can only deny more");

    strv_split(&words, line->value);
    STRV_FOREACH (word, &words)
        if (!has_word(harmless, word) && !strv_contains(granted, word))
            return fail(EPERM, "an own policy may allow only %s; for %s, " GRANT, harmless, word);
    return 0;
}

/* This line alone, since one of a shipped policy may have raised another limit. */
static int check_limit(const Line *line) {
    CLEANUP(policy_freep) Policy *alone = policy_new("", NULL);
    const Limits *site = &line->policy->site->limits;

    alone->limits = *site;
    int r = policy_apply(alone, &(Setting){line->section, NULL, line->key, line->value, ""});
    if (r < 0)
        return r;
    return limits_find_raised(site, &alone->limits) ? fail(EPERM, "that is beyond the site's limit; " GRANT)
                                                    : 0;
}

/* With a CA of its own, the caller could pose as the server that gets the site's token. */
static int check_trust(const Line *line) {
    if (line->policy->site->credentials.count > 0)
        return fail(EPERM, "the site's defaults have a credential, so only the site names CAs");
    return only_adds(line);
}

static int check_published(const Line *line) {
    const PortList *ports = &line->policy->network.published,
                   *granted = &line->policy->site->network.published;

    for (const PortPair *port = ports->items; port < ports->items + ports->count; port++) {
        const PortPair *same = port_list_find(granted, port->inner);

        if (port->host < IPPORT_RESERVED && (!same || same->host != port->host))
            return fail(EPERM, "the host's ports below %d are root's; write, say, 8080:%u", IPPORT_RESERVED,
                        port->inner);
    }
    return 0;
}

static int check_cache_size(const Line *line) {
    const CacheList *caches = &line->policy->caches;
    uint64_t most = line->policy->site->limits.scratch_max;

    for (const CachePolicy *cache = caches->items; cache < caches->items + caches->count; cache++)
        if (streq(cache->name, line->name) && cache->size_max > most)
            return fail(EPERM, "that is more than the site's ScratchMax=%s", format_size(most).text);
    return 0;
}

static int check_home_size(const Line *line) {
    const Policy *site = line->policy->site;
    uint64_t most = site->filesystem.home_max ?: site->limits.scratch_max;

    if (filesystem_home_max(&line->policy->filesystem) > most)
        return fail(EPERM, "that is more than the site's %s; " GRANT, format_size(most).text);
    return 0;
}

/* What is left out runs a program on the host, has root copy files, labels a process, routes past the checks
 * of addresses, sizes the audit, or is about other users and pools. Of those with no check here,
 * own_check_policy() judges the secrets, addresses, bases and shares, and the launcher opens the paths with
 * the caller's rights. */
static const KeyRule rules[] = {
    {"Policy", "Description Parameters"},
    {"Policy", "ApproverUsers ApproverGroups", check_approvers},
    {"Process", "Environment PassEnvironment"},
    {"Process", "SystemCallFilter", check_system_calls},
    {"Process", "NestedSandbox", unless_site_sets},
    {"Limits",
     "MemoryMax TasksMax ScratchMax RuntimeMaxSec IdleMaxSec CPUQuota AllowedCPUs IOReadBandwidthMax "
     "IOWriteBandwidthMax UploadMax",
     check_limit},
    {"Filesystem", "ReadOnly Hide Show Snapshot Changes WritableBase"},
    {"Filesystem", "Import Programs FindCommand"},
    {"Filesystem", "Base Home", unless_site_sets},
    {"Filesystem", "HomeMax", check_home_size},
    {"Network",
     "Allow AllowLookup Deny Ask AskUnlisted AskTimeoutSec ExpectRefusal AllowPrivate HostPort AddressRange "
     "UpstreamProxySecret PublishUsers PublishGroups"},
    {"Network", "Record", only_adds},
    {"Network", "TrustCA", check_trust},
    {"Network", "Publish", check_published},
    {"Credential",
     "Type Secret RefreshToken SubjectToken ClientCertificate ClientKey URL TokenURL RevokeURL "
     "Grant ClientAuth ClientID AccessKeyID KeyID Algorithm AssertionAudience SubjectTokenType "
     "Issuer Subject Audience Resource Scope ImpliedScope Installation Repositories Permissions "
     "Namespace Role Policies Path Field Expose ExtraVariables Region RoleARN ExternalID "
     "SessionPolicy HostKey Lifetime Variable Cookies HarmlessNames Header Parameter User "
     "Settings RowsMax PlaceholderSuffix Allow Ask"},
    {"Budget", "Match RequestsMax Sum SumMax Per Window"},
    {"Cache", "Path Access Share Evict"},
    {"Cache", "SizeMax", check_cache_size},
};

static int check_line(const Line *line) {
    for (const KeyRule *rule = rules; rule < rules + ELEMENTS(rules); rule++)
        if (streq(rule->section, line->section) && has_word(rule->keys, line->key))
            return rule->check ? rule->check(line) : 0;
    return fail(EPERM, "only root may set that; an own policy cannot");
}

int own_check_setting(const Policy *policy, bool is_callers) {
    const json_t *entry = json_array_get(policy->settings, json_array_size(policy->settings) - 1);
    const char *origin = json_get_string(entry, "origin");
    const Line line = {policy, json_get_string(entry, "section"), json_get_string(entry, "name"),
                       json_get_string(entry, "key"), json_get_string(entry, "value")};

    if (!line.key) {
        bool is_sites = line.name && find_origin(policy->site, line.section, line.name, NULL);

        return is_sites ? fail(EPERM, "%s: [%s %s] is the site's, and an own policy cannot change it", origin,
                               line.section, line.name)
                        : 0;
    }
    int r = is_callers ? check_line(&line) : 0;
    return r < 0 ? fail_context(r, "%s: %s=", origin, line.key) : 0;
}

static int check_secret(const char *secret, const char *granted) {
    if (!secret || text_after(secret, SECRET_OF_USER) || text_after(secret, SECRET_OF_CALLER) ||
        (granted && streq(secret, granted)))
        return 0;
    return fail(EPERM,
                "that is a secret of the site's; write user:NAME, and store yours with `unitbox secret "
                "set NAME`");
}

static int check_credential(const Credential *credential, const Credential *granted) {
    const struct {
        const char *key, *secret, *granted;
    } uses[] = {
        {"Secret", credential->secret, granted->secret},
        {"SubjectToken", credential->subject_token, granted->subject_token},
        {"RefreshToken", credential->refresh_token, granted->refresh_token},
        {"ClientKey", credential->client_key, granted->client_key},
        {"ClientCertificate", credential->client_certificate, granted->client_certificate},
    };

    if (credential->type == CREDENTIAL_EXEC && granted->type != CREDENTIAL_EXEC)
        return fail(EPERM, "%s: Type=exec runs a program on the host, which only root may have done",
                    credential_key_origin(credential, "Type"));
    for (size_t i = 0; i < ELEMENTS(uses); i++)
        if (check_secret(uses[i].secret, uses[i].granted) < 0)
            return fail_context(EPERM, "%s: %s=", credential_key_origin(credential, uses[i].key),
                                uses[i].key);
    return 0;
}

bool credential_is_callers(const Credential *credential) {
    return check_credential(credential, &(Credential){0}) >= 0;
}

int policy_check_secrets(const Policy *policy, const Policy *site) {
    for (size_t i = 0; i < policy->credentials.count; i++) {
        const Credential *credential = &policy->credentials.items[i];

        int r =
            check_credential(credential, policy_find_credential(site, credential->name) ?: &(Credential){0});
        if (r < 0)
            return r;
    }
    int r = check_secret(policy->network.proxy.secret, site->network.proxy.secret);
    return r < 0 ? fail_context(r, "UpstreamProxySecret=") : 0;
}

static bool is_granted(const Prefix *range, const PrefixList *granted) {
    for (const Prefix *wider = granted->items; wider < granted->items + granted->count; wider++)
        if (wider->length <= range->length && prefix_contains(wider, &range->address))
            return true;
    return false;
}

static int check_addresses(const NetworkPolicy *network, const NetworkPolicy *site) {
    const PrefixList *ranges = &network->allow_private;
    const PortList *ports = &network->host_ports;

    for (const Prefix *range = ranges->items; range < ranges->items + ranges->count; range++)
        if (!is_granted(range, &site->allow_private))
            return fail(EPERM, "AllowPrivate=: %s is not within the site's ranges; " GRANT,
                        prefix_format(range).text);
    if (prefix_list_contains(&site->allow_private, &loopback_addresses[0]))
        return 0;
    for (const PortPair *port = ports->items; port < ports->items + ports->count; port++) {
        bool granted = false;

        for (size_t i = 0; i < site->host_ports.count; i++)
            granted = granted || site->host_ports.items[i].host == port->host;
        if (!granted)
            return fail(EPERM,
                        "HostPort=: port %u is on the host's loopback, which is private; " GRANT
                        ", with HostPort=%u or, for all ports, AllowPrivate=127.0.0.1",
                        port->host, port->host);
    }
    return 0;
}

static int check_lookups(const NetworkPolicy *network, const NetworkPolicy *site) {
    STRV_FOREACH (name, &network->lookups) {
        const Rule *rule = rule_list_find_server(&site->deny, SCHEME_ANY, name, 0)
                               ?: rule_list_find_server(&site->deny, SCHEME_ANY, lookup_domain(name), 0);

        if (rule && !strv_contains(&site->lookups, name))
            return fail(EPERM, "AllowLookup=: the site restricts %s (%s)", name, rule->origin);
    }
    return 0;
}

bool policy_is_watched(const Policy *policy) {
    return policy->credentials.count > 0 || policy->network.ask.count > 0 || policy->network.record.count > 0;
}

int policy_check_marks(const Policy *policy, const Policy *granted) {
    if (policy->network.secrets.rules.count > granted->network.secrets.rules.count)
        return fail(EPERM, MARK_REFUSAL);
    return 0;
}

/* Calls to an issuer do not pass the proxy. The token helper checks their addresses. */
static int check_issuer(const char *url, const NetworkPolicy *site) {
    if (!url)
        return 0;

    AUTO_FREE char *host = issuer_host(url);
    const Rule *rule = rule_list_find_server(&site->deny, SCHEME_ANY, host, 0)
                           ?: rule_list_find_server(&site->ask, SCHEME_ANY, host, 0);
    return rule ? fail(EPERM, "the site restricts requests to %s (%s), so it cannot be an issuer", host,
                       rule->origin)
                : 0;
}

static int check_issuers(const Policy *policy) {
    for (size_t i = 0; i < policy->credentials.count; i++) {
        const Credential *credential = &policy->credentials.items[i];
        const char *const urls[] = {credential->url, credential->token_url, credential->revoke_url};

        if (policy_find_credential(policy->site, credential->name))
            continue;
        for (size_t j = 0; j < ELEMENTS(urls); j++)
            if (check_issuer(urls[j], &policy->site->network) < 0)
                return fail_context(EPERM, "%s: [Credential %s]", credential->origin, credential->name);
    }
    return 0;
}

static int check_files(const FilesystemPolicy *files, const FilesystemPolicy *site) {
    bool has_sites_base = site->base && files->base && streq(files->base, site->base);

    if (site->changes == CHANGES_DISCARD && files->changes != CHANGES_DISCARD)
        return fail(EPERM, "Changes=: the site discards changes, and only root may override that");
    if (files->base && *files->base == '/' && !has_sites_base)
        return fail(EPERM, "Base=: an own policy may name an image, but no folder");
    /* The agent would own root's files in it. */
    if (has_sites_base && files->writable_base && !site->writable_base)
        return fail(EPERM, "WritableBase=: the base is the site's; " GRANT);
    return 0;
}

static int check_caches(const Policy *policy) {
    const CacheList *caches = &policy->caches;

    for (const CachePolicy *cache = caches->items; cache < caches->items + caches->count; cache++)
        if ((cache->share & SHARE_CALLERS) && !find_origin(policy->site, "Cache", cache->name, NULL))
            return fail(EPERM, "%s: [Cache %s] is shared with other callers; " GRANT, cache->origin,
                        cache->name);
    return 0;
}

int own_check_policy(const Policy *policy) {
    const Policy *site = policy->site;

    int r = policy_check_secrets(policy, site);
    if (r < 0)
        return r;
    r = check_addresses(&policy->network, &site->network);
    if (r < 0)
        return r;
    r = check_lookups(&policy->network, &site->network);
    if (r < 0)
        return r;
    r = policy_is_watched(site) ? policy_check_marks(policy, site) : 0;
    if (r < 0)
        return r;
    r = check_issuers(policy);
    if (r < 0)
        return r;
    r = check_files(&policy->filesystem, &site->filesystem);
    if (r < 0)
        return r;
    return check_caches(policy);
}
