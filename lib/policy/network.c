#include "policy/network.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "policy/policy.h"

#define PREFIXES_MAX 256

static int key_prefixes(Policy *policy, const Setting *setting, void *field) {
    CLEANUP(strv_clear) Strv words = {0};
    PrefixList *list = field;

    if (!*setting->value) {
        free(list->items);
        *list = (PrefixList){0};
    }
    int r = strv_split(&words, setting->value);
    for (size_t i = 0; r >= 0 && i < words.count; i++) {
        if (list->count == PREFIXES_MAX)
            return fail(E2BIG, "more than %d ranges", PREFIXES_MAX);
        r = prefix_parse(words.items[i], ARRAY_APPEND(list->items, list->count));
    }
    return r;
}

static const Key keys[] = {
    {"Allow", key_allow, offsetof(NetworkPolicy, allow)},
    {"Deny", key_deny, offsetof(NetworkPolicy, deny)},
    {"AllowPrivate", key_prefixes, offsetof(NetworkPolicy, allow_private)},
    {"TrustCA", key_paths, offsetof(NetworkPolicy, trust_ca)},
    {NULL},
};

bool network_is_used(const NetworkPolicy *network) {
    return network->allow.count > 0;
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

static int verify(Policy *policy) {
    AUTO_FREE const Rule **rules = policy_allow_rules(policy);

    for (const Rule **at = rules; *at; at++) {
        const Rule *rule = *at;
        Address address;

        if (address_parse(rule->host, &address) && address_is_private(&address) &&
            !prefix_list_contains(&policy->network.allow_private, &address))
            return fail(EINVAL,
                        "%s: %s is a private address, so the rule can never match; add AllowPrivate=%s",
                        rule->origin, rule->host, rule->host);

        /* A connection is given one treatment before any byte of it is read. */
        for (const Rule **other = rules; other < at; other++)
            if ((*other)->port == rule->port && (*other)->scheme != rule->scheme &&
                rule_hosts_overlap(*other, rule))
                return fail(EINVAL, "%s: '%s' and '%s' (%s) give one host and port two schemes; keep one",
                            rule->origin, rule->text, (*other)->text, (*other)->origin);
    }
    return 0;
}

static void *open_section(Policy *policy, const Setting *setting) {
    return &policy->network;
}

static void describe(const Policy *policy, json_t *object) {
    const NetworkPolicy *network = &policy->network;
    CLEANUP(strv_clear) Strv ranges = {0};

    for (size_t i = 0; i < network->allow_private.count; i++)
        strv_add(&ranges, prefix_format(&network->allow_private.items[i]).text);
    describe_rules(object, "Allow", &network->allow);
    describe_rules(object, "Deny", &network->deny);
    describe_words(object, "AllowPrivate", &ranges);
    describe_words(object, "TrustCA", &network->trust_ca);
}

static void clear(Policy *policy) {
    NetworkPolicy *network = &policy->network;

    rule_list_clear(&network->allow);
    rule_list_clear(&network->deny);
    free(network->allow_private.items);
    strv_clear(&network->trust_ca);
}

const Section network_section = {
    .name = "Network",
    .keys = keys,
    .open = open_section,
    .verify = verify,
    .describe = describe,
    .clear = clear,
};
