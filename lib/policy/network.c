#include "policy/network.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "policy/database.h"
#include "policy/lint.h"
#include "policy/policy.h"
#include "rules/path.h"

#define PREFIXES_MAX 256
#define RECORD_MAX 32
#define DNS_PORT 53

static int split_list(Strv *words, const char *text) {
    if (strchr(text, ','))
        return fail(EINVAL, "'%s' has a comma; put blanks between several", text);
    return strv_split(words, text);
}

static int key_prefixes(Policy *policy, const Setting *setting, void *field) {
    CLEANUP(strv_clear) Strv words = {0};
    PrefixList *list = field;

    if (!*setting->value) {
        free(list->items);
        *list = (PrefixList){0};
    }
    int r = split_list(&words, setting->value);
    for (size_t i = 0; r >= 0 && i < words.count; i++) {
        if (list->count == PREFIXES_MAX)
            return fail(E2BIG, "more than %d ranges", PREFIXES_MAX);
        r = prefix_parse(words.items[i], ARRAY_APPEND(list->items, list->count));
    }
    return r;
}

static int key_range(Policy *policy, const Setting *setting, void *field) {
    Prefix *range = field;

    *range = (Prefix){0};
    if (!*setting->value)
        return 0;
    int r = prefix_parse(setting->value, range);
    if (r < 0)
        return r;

    uint8_t first = range->address.bytes[0];
    if (range->address.family != AF_INET || range->length < 8 || range->length > 24)
        return fail(EINVAL, "'%s' is not an IPv4 range from /8 to /24", setting->value);
    if (first == 0 || first == 127 || first >= 224)
        return fail(EINVAL, "'%s' is not a range that programs can connect to", setting->value);
    return 0;
}

static int key_audit_max(Policy *policy, const Setting *setting, void *field) {
    uint64_t *bytes = field;

    *bytes = 0;
    if (!*setting->value)
        return 0;
    int r = parse_size(setting->value, bytes);
    return r >= 0 && *bytes < 64 * KIB ? fail(ERANGE, "'%s' is less than 64K", setting->value) : r;
}

/* PORT, or HOST_PORT:INNER_PORT. */
static int parse_ports(char *text, PortPair *ret) {
    char *colon = strchr(text, ':');
    uint64_t host, inner;

    if (colon)
        *colon = 0;
    if (parse_number(text, 1, UINT16_MAX, &host) < 0 ||
        parse_number(colon ? colon + 1 : text, 2, UINT16_MAX, &inner) < 0)
        return fail_context(EINVAL, "write PORT or HOST_PORT:INNER_PORT");
    if (inner == DNS_PORT)
        return fail(EINVAL, "inside a run, port %d belongs to the DNS stub", DNS_PORT);
    *ret = (PortPair){(uint16_t)host, (uint16_t)inner};
    return 0;
}

static int key_ports(Policy *policy, const Setting *setting, void *field) {
    const NetworkPolicy *network = &policy->network;
    CLEANUP(strv_clear) Strv words = {0};
    PortList *list = field;
    PortPair pair;

    if (!*setting->value) {
        free(list->items);
        *list = (PortList){0};
    }
    int r = split_list(&words, setting->value);
    for (size_t i = 0; r >= 0 && i < words.count && (r = parse_ports(words.items[i], &pair)) >= 0; i++) {
        const PortPair *same = port_list_find(list, pair.inner);

        if (same && same->host == pair.host)
            continue;
        if (port_list_find(&network->host_ports, pair.inner) ||
            port_list_find(&network->published, pair.inner))
            return fail(EEXIST, "another HostPort= or Publish= has the inner port %u", pair.inner);
        for (size_t j = 0; list == &network->published && j < list->count; j++)
            if (list->items[j].host == pair.host)
                return fail(EEXIST, "the host's port %u is published already", pair.host);
        if (list->count == PORTS_MAX)
            return fail(E2BIG, "more than %d ports", PORTS_MAX);
        *ARRAY_APPEND(list->items, list->count) = pair;
    }
    return r;
}

static int key_proxy(Policy *policy, const Setting *setting, void *field) {
    const char *url = setting->value;
    UpstreamProxy *proxy = field;
    uint64_t port;

    string_replace(&proxy->host, NULL);
    if (strchr(url, '@'))
        return fail(EINVAL, "a policy holds no password; put USER:PASSWORD in UpstreamProxySecret=");
    if (!*url)
        return 0;

    AUTO_FREE char *host = xstrdup(text_after(url, "http://") ?: url);
    if (text_ends_with(host, "/"))
        host[strlen(host) - 1] = 0;
    char *colon = strrchr(host, ':');
    if (colon)
        *colon = 0;
    host_name_normalise(host);
    if (!colon || !host_name_is_valid(host) || parse_number(colon + 1, 1, UINT16_MAX, &port) < 0)
        return fail(EINVAL, "'%s' is not of the form http://HOST:PORT", url);
    proxy->host = TAKE(host);
    proxy->port = (uint16_t)port;
    return 0;
}

static int key_hosts(Policy *policy, const Setting *setting, void *field) {
    CLEANUP(strv_clear) Strv words = {0};
    RuleList *list = field;

    if (!*setting->value)
        rule_list_clear(list);
    int r = split_list(&words, setting->value);
    for (size_t i = 0; r >= 0 && i < words.count; i++) {
        if (strpbrk(words.items[i], " \t/:#"))
            return fail(EINVAL,
                        "'%s' is neither a host nor *.DOMAIN; ports, paths and ranges have no place here",
                        words.items[i]);
        if (list->count == POLICY_RULES_MAX)
            return fail(E2BIG, "more than %d hosts", POLICY_RULES_MAX);
        r = rule_parse(words.items[i], true, ARRAY_APPEND(list->items, list->count));
    }
    return r;
}

static int key_lookups(Policy *policy, const Setting *setting, void *field) {
    CLEANUP(strv_clear) Strv words = {0};
    Strv *names = field;

    if (!*setting->value)
        strv_clear(names);
    int r = split_list(&words, setting->value);
    if (r < 0)
        return r;

    STRV_FOREACH (name, &words) {
        host_name_normalise(name);
        if (strchr(name, '*'))
            return fail(EINVAL, "'%s' has a wildcard, in which a run could carry data out; spell each name",
                        name);
        if (!host_name_is_valid(name))
            return fail(EINVAL, "'%s' is not a name such as _mongodb._tcp.db.example.com", name);
        if (strv_contains(names, name))
            continue;
        if (names->count == LOOKUP_NAMES_MAX)
            return fail(E2BIG, "more than %d names", LOOKUP_NAMES_MAX);
        strv_add(names, name);
    }
    return 0;
}

static int key_expected(Policy *policy, const Setting *setting, void *field) {
    RuleList *list = field;

    if (!*setting->value) {
        rule_list_clear(list);
        return 0;
    }
    int r = key_deny(policy, setting, list);
    if (r >= 0 && list->items[list->count - 1].conditions.count > 0)
        return fail(EINVAL, "it takes methods, a host and a path, but no conditions");
    return r;
}

static void clear_fields(FieldNameList *list) {
    for (size_t i = 0; i < list->count; i++)
        field_name_clear(&list->items[i]);
    free(list->items);
    *list = (FieldNameList){0};
}

static int key_record(Policy *policy, const Setting *setting, void *field) {
    CLEANUP(strv_clear) Strv words = {0};
    FieldNameList *list = field;

    if (!*setting->value)
        clear_fields(list);
    int r = split_list(&words, setting->value);
    for (size_t i = 0; r >= 0 && i < words.count; i++) {
        if (list->count == RECORD_MAX)
            return fail(E2BIG, "more than %d fields", RECORD_MAX);
        if (streq(words.items[i], "query") || streq(words.items[i], "body") ||
            streq(words.items[i], "mcp.arguments"))
            return fail(EINVAL, "name each field, as in %s.NAME", words.items[i]);
        r = field_name_parse(words.items[i], ARRAY_APPEND(list->items, list->count));
    }
    return r;
}

static int key_ask_command(Policy *policy, const Setting *setting, void *field) {
    Strv *command = field;

    strv_clear(command);
    int r = strv_split(command, setting->value);
    if (r >= 0 && command->count > 0 && command->items[0][0] != '/')
        return fail(EINVAL, "name the program by its absolute path");
    return r;
}

static int key_ask_timeout(Policy *policy, const Setting *setting, void *field) {
    uint64_t *timeout = field;

    int r = parse_duration(*setting->value ? setting->value : "0", timeout);
    if (r >= 0 && *setting->value && (*timeout < USEC_PER_SEC || *timeout > USEC_PER_SEC * 24 * 3600))
        return fail(ERANGE, "'%s' is not from 1s to 24h", setting->value);
    return r;
}

static const Key keys[] = {
    {"Allow", key_allow, offsetof(NetworkPolicy, allow)},
    {"Deny", key_deny, offsetof(NetworkPolicy, deny)},
    {"Ask", key_ask, offsetof(NetworkPolicy, allow)},
    {"AskCommand", key_ask_command, offsetof(NetworkPolicy, ask_command), .lint = lint_words},
    {"AskTimeoutSec", key_ask_timeout, offsetof(NetworkPolicy, ask_timeout), .single = true,
     .lint = lint_duration},
    {"AskUnlisted", key_boolean, offsetof(NetworkPolicy, ask_unlisted), .single = true},
    {"ExpectRefusal", key_expected, offsetof(NetworkPolicy, expected)},
    {"Record", key_record, offsetof(NetworkPolicy, record)},
    {"AllowLookup", key_lookups, offsetof(NetworkPolicy, lookups)},
    {"AllowPrivate", key_prefixes, offsetof(NetworkPolicy, allow_private)},
    {"TrustCA", key_paths, offsetof(NetworkPolicy, trust_ca), .lint = lint_paths},
    {"UpstreamProxy", key_proxy, offsetof(NetworkPolicy, proxy), .single = true, .lint = lint_text},
    {"UpstreamProxySecret", key_string, offsetof(NetworkPolicy, proxy.secret), .single = true,
     .lint = lint_text},
    {"UpstreamProxyExcept", key_hosts, offsetof(NetworkPolicy, proxy.except)},
    {"HostPort", key_ports, offsetof(NetworkPolicy, host_ports)},
    {"Publish", key_ports, offsetof(NetworkPolicy, published)},
    {"PublishUsers", key_accounts, offsetof(NetworkPolicy, publish_users), .lint = lint_accounts},
    {"PublishGroups", key_accounts, offsetof(NetworkPolicy, publish_groups), .lint = lint_accounts},
    {"AddressRange", key_range, offsetof(NetworkPolicy, range), .single = true, .lint = lint_text},
    {"AuditMax", key_audit_max, offsetof(NetworkPolicy, audit_max), .single = true},
    {NULL},
};

bool network_is_used(const NetworkPolicy *network) {
    return network->allow.count > 0 || network->ask_unlisted || network->host_ports.count > 0 ||
           network->published.count > 0 || network->lookups.count > 0;
}

bool network_uses_proxy(const NetworkPolicy *network, const char *host) {
    return network->proxy.host && !rule_list_find_server(&network->proxy.except, SCHEME_ANY, host, 0);
}

Prefix network_range(const NetworkPolicy *network) {
    /* Set aside for benchmarks (RFC 2544), so no real server has one. */
    return network->range.length ? network->range : (Prefix){{AF_INET, {198, 18}}, 15};
}

uint64_t network_audit_max(const NetworkPolicy *network) {
    return network->audit_max ? network->audit_max : 512 * MIB;
}

uint64_t network_ask_timeout(const NetworkPolicy *network) {
    return network->ask_timeout ? network->ask_timeout : 90 * USEC_PER_SEC;
}

const PortPair *port_list_find(const PortList *list, uint16_t inner) {
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].inner == inner)
            return &list->items[i];
    return NULL;
}

const char *lookup_domain(const char *name) {
    while (*name == '_' && strchr(name, '.'))
        name = strchr(name, '.') + 1;
    return name;
}

bool network_allows_lookup(const NetworkPolicy *network, const char *name) {
    STRV_FOREACH (allowed, &network->lookups)
        if (streq(name, allowed) || streq(name, lookup_domain(allowed)))
            return true;
    return false;
}

bool network_expects_refusal(const NetworkPolicy *network, const Target *target) {
    const RuleList *list = &network->expected;

    if (list->count == 0 || !target->host || !host_name_is_valid(target->host))
        return false;
    if (target->method)
        return target->path && path_check(target->path) >= 0 && rule_list_match(list, target);
    /* A look-up is refused before there is a method or a path to compare. */
    if (target->port == 0)
        return rule_list_find_server(list, SCHEME_ANY, target->host, 0);
    for (const Rule *rule = list->items; rule < list->items + list->count; rule++)
        if (rule->methods.count == 0 && !rule->path && rule_covers_server(rule, target))
            return true;
    return false;
}

const Rule **policy_allow_rules(const Policy *policy) {
    const Rule **rules = xcalloc(policy->n_rules + 1, sizeof(const Rule *)), **end = rules;

    for (size_t i = 0; i <= policy->credentials.count; i++) {
        const RuleList *list = i == 0 ? &policy->network.allow : &policy->credentials.items[i - 1].allow;
        for (size_t j = 0; j < list->count; j++)
            *end++ = &list->items[j];
    }
    return rules;
}

const Rule *policy_find_server(const Policy *policy, Scheme scheme, const char *host, uint16_t port) {
    const Rule *rule = rule_list_find_server(&policy->network.allow, scheme, host, port);

    for (size_t i = 0; !rule && i < policy->credentials.count; i++)
        rule = rule_list_find_server(&policy->credentials.items[i].allow, scheme, host, port);
    return rule;
}

bool policy_has_restriction(const Policy *policy, const Target *target, RuleTest *test) {
    for (size_t i = 0; i < policy->budgets.count; i++)
        if (rule_list_find(&policy->budgets.items[i].match, target, test, NULL))
            return true;
    return rule_list_find(&policy->network.deny, target, test, NULL) ||
           rule_list_find(&policy->network.ask, target, test, NULL);
}

int policy_check_readable(const Policy *policy, const RuleList *rules) {
    AUTO_FREE const Rule **allowing = policy_allow_rules(policy);

    for (const Rule **at = allowing; *at; at++) {
        const Rule *tunnel = *at;

        for (size_t i = 0; scheme_is_tunnel(tunnel->scheme) && i < rules->count; i++) {
            const Rule *rule = &rules->items[i];
            bool overlap = rule_matches_host(rule, tunnel->host) || rule_matches_host(tunnel, rule->host) ||
                           (rule->wildcard && tunnel->wildcard && streq(rule->host, tunnel->host));

            if (overlap && tunnel->port == (rule->port ?: scheme_port(rule->scheme ?: SCHEME_HTTPS)))
                return fail(EINVAL, "'%s' (%s) is tunnelled unread, so '%s' (%s) would miss its requests",
                            tunnel->text, tunnel->origin, rule->text, rule->origin);
        }
    }
    return 0;
}

static bool is_unconditional(const Rule *rule, const Target *target, const void *userdata) {
    return !rule->ask && rule->conditions.count == 0 && rule_covers(rule, target);
}

static void advise(const RuleList *list, Strv *advice) {
    for (size_t i = 0; i < list->count; i++) {
        const Rule *rule = &list->items[i], *wider = NULL;
        Target target = {rule->scheme, rule->host, rule->port, "POST", NULL, rule->path ?: "/"};

        if (rule->methods.count > 0)
            target.method = rule->methods.items[0];
        if (rule->conditions.count > 0 && !rule->ask && !rule->wildcard)
            wider = rule_list_find(list, &target, is_unconditional, NULL);
        if (wider)
            strv_take(advice,
                      xasprintf("%s: Allow=%s (%s) lets such requests through without these conditions",
                                rule->origin, wider->text, wider->origin));
    }
}

void network_advise(const Policy *policy, Strv *advice) {
    advise(&policy->network.allow, advice);
    for (size_t i = 0; i < policy->credentials.count; i++)
        advise(&policy->credentials.items[i].allow, advice);
}

static bool is_among(const Rule *const *rules, const Rule *rule) {
    while (*rules && *rules != rule)
        rules++;
    return *rules;
}

/* A connection is given one treatment before any byte of it is read. Of two rules that overlap, one covers
 * the other, so it is enough to look for those that cover this one. */
static int verify_scheme(const Policy *policy, const Rule *rule, const Rule *const *following) {
    AUTO_FREE char *host = xasprintf("%s%s", rule->wildcard ? "*." : "", rule->host);

    for (Scheme scheme = SCHEME_HTTPS; scheme < SCHEMES; scheme++) {
        const Rule *other = policy_find_server(policy, scheme, host, rule->port);

        if (!other || scheme == rule->scheme)
            continue;
        const Rule *later = is_among(following, other) ? other : rule;
        const Rule *earlier = later == rule ? other : rule;
        return fail(EINVAL, "%s: '%s' and '%s' (%s) give one host and port two schemes; keep one",
                    later->origin, later->text, earlier->text, earlier->origin);
    }
    return 0;
}

static int verify_rules(const Policy *policy) {
    AUTO_FREE const Rule **rules = policy_allow_rules(policy);
    Prefix range = network_range(&policy->network);

    for (const Rule **at = rules; *at; at++) {
        const Rule *rule = *at;
        Address address;

        if (address_parse(rule->host, &address) && prefix_contains(&range, &address))
            return fail(EINVAL, "%s: %s is among the run's made-up addresses; move those with AddressRange=",
                        rule->origin, rule->host);
        if (address_parse(rule->host, &address) && address_is_private(&address) &&
            !prefix_list_contains(&policy->network.allow_private, &address))
            return fail(EINVAL,
                        "%s: %s is a private address, so the rule can never match; add AllowPrivate=%s",
                        rule->origin, rule->host, rule->host);

        int r = verify_scheme(policy, rule, at + 1);
        if (r < 0)
            return r;
    }
    return 0;
}

static int verify(Policy *policy) {
    NetworkPolicy *network = &policy->network;
    const char *secret = network->proxy.secret;

    if (secret && !network->proxy.host)
        return fail(EINVAL, "[Network]: UpstreamProxySecret= needs UpstreamProxy=");
    if (secret && secret[0] != '/' && !name_is_valid(text_after(secret, SECRET_OF_USER) ?: secret))
        return fail(EINVAL, "[Network]: UpstreamProxySecret= takes an absolute path, NAME or user:NAME, with "
                            "a name of " NAME_RULE);
    for (size_t i = 0; i < network->published.count; i++)
        for (size_t j = 0; j < network->host_ports.count; j++)
            if (network->published.items[i].host == network->host_ports.items[j].host)
                return fail(EINVAL, "[Network]: HostPort= and Publish= both have the host's port %u",
                            network->published.items[i].host);

    rule_list_index(&network->allow);
    rule_list_index(&network->deny);
    rule_list_index(&network->ask);
    rule_list_index(&network->expected);
    rule_list_index(&network->proxy.except);
    for (size_t i = 0; i < policy->credentials.count; i++)
        rule_list_index(&policy->credentials.items[i].allow);
    int r = path_secrets_verify(policy);
    if (r < 0)
        return r;
    r = verify_rules(policy);
    if (r < 0)
        return r;
    /* An empty Allow= takes away the rule whose scheme would have clashed with a tunnel's. */
    r = policy_check_readable(policy, &network->ask);
    return r < 0 ? r : database_verify_rules(policy);
}

static void *open_section(Policy *policy, const Setting *setting) {
    return &policy->network;
}

static void describe_ports(json_t *object, const char *key, const PortList *list) {
    CLEANUP(strv_clear) Strv words = {0};

    for (size_t i = 0; i < list->count; i++)
        strv_take(&words, xasprintf("%u:%u", list->items[i].host, list->items[i].inner));
    describe_words(object, key, &words);
}

static void describe(const Policy *policy, json_t *object) {
    const NetworkPolicy *network = &policy->network;
    CLEANUP(strv_clear) Strv ranges = {0}, fields = {0};

    for (size_t i = 0; i < network->record.count; i++)
        strv_add(&fields, network->record.items[i].text);
    for (size_t i = 0; i < network->allow_private.count; i++)
        strv_add(&ranges, prefix_format(&network->allow_private.items[i]).text);
    describe_rules(object, "Allow", &network->allow);
    describe_rules(object, "Deny", &network->deny);
    describe_rules(object, "Ask", &network->allow);
    describe_words(object, "AskCommand", &network->ask_command);
    describe_string(object, "AskUnlisted", network->ask_unlisted ? "yes" : NULL);
    if (network->ask.count > 0 || network->ask_unlisted)
        describe_string(object, "AskTimeoutSec", format_duration(network_ask_timeout(network)).text);
    describe_rules(object, "ExpectRefusal", &network->expected);
    describe_words(object, "Record", &fields);
    describe_words(object, "AllowLookup", &network->lookups);
    describe_words(object, "AllowPrivate", &ranges);
    describe_words(object, "TrustCA", &network->trust_ca);
    describe_ports(object, "HostPort", &network->host_ports);
    describe_ports(object, "Publish", &network->published);
    describe_words(object, "PublishUsers", &network->publish_users);
    describe_words(object, "PublishGroups", &network->publish_groups);
    if (network->proxy.host) {
        AUTO_FREE char *url = xasprintf("http://%s:%u", network->proxy.host, network->proxy.port);
        describe_string(object, "UpstreamProxy", url);
        describe_string(object, "UpstreamProxySecret", network->proxy.secret);
        describe_rules(object, "UpstreamProxyExcept", &network->proxy.except);
    }
    if (policy_has_network(policy)) {
        Prefix range = network_range(network);
        describe_string(object, "AddressRange", prefix_format(&range).text);
        describe_string(object, "AuditMax", format_size(network_audit_max(network)).text);
    }
}

static void clear(Policy *policy) {
    NetworkPolicy *network = &policy->network;

    rule_list_clear(&network->allow);
    rule_list_clear(&network->deny);
    rule_list_clear(&network->ask);
    rule_list_clear(&network->expected);
    strv_clear(&network->lookups);
    path_secrets_clear(&network->secrets);
    strv_clear(&network->ask_command);
    clear_fields(&network->record);
    free(network->allow_private.items);
    strv_clear(&network->trust_ca);
    free(network->proxy.host);
    free(network->proxy.secret);
    rule_list_clear(&network->proxy.except);
    free(network->host_ports.items);
    free(network->published.items);
    strv_clear(&network->publish_users);
    strv_clear(&network->publish_groups);
}

const Section network_section = {
    .name = "Network",
    .keys = keys,
    .open = open_section,
    .verify = verify,
    .describe = describe,
    .clear = clear,
};
