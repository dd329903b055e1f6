#pragma once

#include "policy/path-secrets.h"
#include "policy/section.h"
#include "rules/address.h"
#include "rules/index.h"

#define LOOKUP_NAMES_MAX 64
#define PORTS_MAX 16 /* of HostPort=, and of Publish= */

typedef struct UpstreamProxy {
    char *host; /* NULL: none */
    uint16_t port;
    char *secret; /* USER:PASSWORD, as a name in systemd's credential store or an absolute path; or NULL */
    RuleList except;
} UpstreamProxy;

/* A port of the host's loopback, and the port of the run's loopback that it is joined to. */
typedef struct PortPair {
    uint16_t host, inner;
} PortPair;

typedef struct PortList {
    PortPair *items;
    size_t count;
} PortList;

typedef struct NetworkPolicy {
    RuleList allow, deny;
    RuleList ask;        /* of credentials too */
    RuleList expected;   /* ExpectRefusal= */
    Strv lookups;        /* AllowLookup= */
    PathSecrets secrets; /* of all sections */
    Strv ask_command;
    bool ask_unlisted;
    FieldNameList record;
    PrefixList allow_private;
    Strv trust_ca; /* paths */
    UpstreamProxy proxy;
    PortList host_ports, published;
    Strv publish_users, publish_groups;
    /* Zero for the default: read them with the functions below. */
    Prefix range;
    uint64_t audit_max, ask_timeout;
} NetworkPolicy;

extern const Section network_section;

bool network_is_used(const NetworkPolicy *network);
bool network_uses_proxy(const NetworkPolicy *network, const char *host);
/* Where the DNS stub takes its made-up addresses from. */
Prefix network_range(const NetworkPolicy *network);
uint64_t network_audit_max(const NetworkPolicy *network);
/* In microseconds. */
uint64_t network_ask_timeout(const NetworkPolicy *network);
const PortPair *port_list_find(const PortList *list, uint16_t inner);

/* "example.com" for "_service._tcp.example.com", and any other name as it is. */
const char *lookup_domain(const char *name);
/* Whether AllowLookup= has the name, or a service of which it is the domain. */
bool network_allows_lookup(const NetworkPolicy *network, const char *name);

/* Whether an ExpectRefusal= covers what was refused. The target may be as malformed as the agent likes. */
bool network_expects_refusal(const NetworkPolicy *network, const Target *target);

/* As rule_list_find_server(), among the allowing rules of [Network] and then of each credential. */
const Rule *policy_find_server(const Policy *policy, Scheme scheme, const char *host, uint16_t port);

/* Whether a Deny=, an Ask= or a budget's Match= for the target passes the test. */
bool policy_has_restriction(const Policy *policy, const Target *target, RuleTest *test);

/* Adds a line for each Allow= whose conditions a wider one makes void. */
void network_advise(const Policy *policy, Strv *advice);

/* Fails if one of the rules, which hold or count requests, is for a server that is reached by a tunnel. */
int policy_check_readable(const Policy *policy, const RuleList *rules);

/* The allowing rules of [Network] and of every credential, as a list of pointers that ends with NULL. */
const Rule **policy_allow_rules(const Policy *policy);
