#include "dns/stub.h"

#include <resolv.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"

#define TTL 3600
#define TYPE_SVCB 64
#define TYPE_HTTPS 65

typedef struct DnsQuestion {
    char name[NS_MAXDNAME]; /* with escapes for all that is unusual, dots within labels too */
    uint16_t type, class;
    size_t end;
} DnsQuestion;

static bool parse_question(const uint8_t *query, size_t size, DnsQuestion *ret) {
    const uint8_t *start = query + NS_HFIXEDSZ;

    int length = dn_expand(query, query + size, start, ret->name, sizeof(ret->name));
    if (length < 0 || length > NS_MAXCDNAME || size < NS_HFIXEDSZ + (size_t)length + NS_QFIXEDSZ)
        return false;

    const uint8_t *at = start + length;
    ret->type = (uint16_t)(at[0] << 8 | at[1]);
    ret->class = (uint16_t)(at[2] << 8 | at[3]);
    ret->end = NS_HFIXEDSZ + (size_t)length + NS_QFIXEDSZ;
    host_name_normalise(ret->name);
    return true;
}

typedef struct DnsAnswer {
    bool waiting;
    uint16_t count;
    Buffer records;
} DnsAnswer;

static ns_rcode refuse(Proxy *proxy, const DnsQuestion *question, AuditRecord record) {
    record.event = AUDIT_DNS_DENY;
    record.target.host = question->name;
    audit_queue_add(proxy->audit_queue, &record);
    return ns_r_nxdomain;
}

/* What containers call their host. */
static bool names_the_host(const char *name) {
    return streq(name, "host.docker.internal") || streq(name, "host.containers.internal");
}

static ns_rcode refuse_unlisted(Proxy *proxy, const DnsQuestion *question) {
    Target target = {.scheme = SCHEME_HTTPS, .host = question->name, .port = 443};
    AUTO_FREE char *suggestion = suggest_allow(proxy->policy, &target, NULL);

    if (names_the_host(question->name))
        return refuse(
            proxy, question,
            (AuditRecord){.reason = REASON_NO_RULE "; HostPort=PORT brings a port of the host to localhost"});
    return refuse(proxy, question, (AuditRecord){.reason = REASON_NO_RULE, .suggestion = suggestion});
}

static bool is_allowed(const Proxy *proxy, const char *name) {
    return policy_find_server(proxy->policy, SCHEME_ANY, name, 0);
}

static bool asks_for_own_name(const Proxy *proxy, const char *name) {
    AUTO_FREE char *reversed = xstrdup(name);
    Address address;

    if (!text_ends_with(reversed, ".in-addr.arpa"))
        return false;
    reversed[strlen(reversed) - strlen(".in-addr.arpa")] = 0;
    if (!address_parse(reversed, &address) || address.family != AF_INET)
        return false;
    address = (Address){AF_INET, {address.bytes[3], address.bytes[2], address.bytes[1], address.bytes[0]}};
    return address.bytes[0] == 127 || host_table_find_address(&proxy->hosts, &address);
}

/* Programs ask in passing for the name of a made-up address, and browsers, APT and gRPC for other ways to an
 * allowed host. They do well without an answer. */
static bool is_routine(const Proxy *proxy, const DnsQuestion *question) {
    static const char *const prefixes[] = {"_http._tcp.", "_https._tcp.", "_grpclb._tcp.", "_grpc_config."};

    if (question->type == ns_t_ptr)
        return asks_for_own_name(proxy, question->name);
    if (!is_allowed(proxy, lookup_domain(question->name)))
        return false;
    for (size_t i = 0; i < ELEMENTS(prefixes); i++)
        if (text_after(question->name, prefixes[i]))
            return true;
    return question->type == TYPE_SVCB || question->type == TYPE_HTTPS;
}

static bool has_address(const Proxy *proxy, const char *name) {
    return is_allowed(proxy, name) || proxy_asks_about(proxy, name);
}

static void add_address(DnsAnswer *answer, const Address *address) {
    if (address->family == AF_INET)
        record_append(&answer->records, ns_t_a, TTL, address->bytes, NS_INADDRSZ);
    else
        record_append(&answer->records, ns_t_aaaa, TTL, address->bytes, NS_IN6ADDRSZ);
    answer->count++;
}

/* RFC 6761 gives these names to the loopback. A rule that names one means the host's. */
static bool is_loopback(const Proxy *proxy, const char *name) {
    return (streq(name, "localhost") || text_ends_with(name, ".localhost")) && !is_allowed(proxy, name);
}

static ns_rcode answer_loopback(const DnsQuestion *question, DnsAnswer *answer) {
    if (question->type == ns_t_a || question->type == ns_t_aaaa)
        add_address(answer, &loopback_addresses[question->type == ns_t_aaaa]);
    return ns_r_noerror;
}

static ns_rcode answer_address(Proxy *proxy, const DnsQuestion *question, DnsAnswer *answer) {
    if (!has_address(proxy, question->name))
        return refuse_unlisted(proxy, question);
    if (!ceilings_allow_name(&proxy->ceilings, question->name))
        return refuse(proxy, question, (AuditRecord){.reason = REASON_RELOADED});
    if (question->type == ns_t_aaaa)
        return ns_r_noerror;

    const HostEntry *host = host_table_get(&proxy->hosts, question->name);
    if (!host)
        return refuse(proxy, question, (AuditRecord){.reason = REASON_NO_ADDRESS});
    add_address(answer, &host->address);
    return ns_r_noerror;
}

static ns_rcode answer_records(Proxy *proxy, const DnsQuestion *question, DnsAnswer *answer) {
    if (!ceilings_allow_lookup(&proxy->ceilings, question->name))
        return refuse(proxy, question, (AuditRecord){.reason = REASON_RELOADED});

    const RecordSet *set = records_get(&proxy->records, proxy->resolver, question->name, question->type);
    answer->waiting = !set;
    if (!set)
        return ns_r_servfail;
    answer->count = set->count;
    if (set->count > 0)
        buffer_append(&answer->records, set->answers.data, set->answers.size);
    return (ns_rcode)set->rcode;
}

static ns_rcode answer_other(Proxy *proxy, const DnsQuestion *question, DnsAnswer *answer) {
    bool can_be_allowed =
        question->class == ns_c_in && (question->type == ns_t_srv || question->type == ns_t_txt);
    AUTO_FREE char *suggestion = NULL, *reason = NULL;

    if (can_be_allowed && network_allows_lookup(&proxy->policy->network, question->name))
        return answer_records(proxy, question, answer);
    /* The look-up of the address, which goes with these, tells what to add. */
    bool routine = is_routine(proxy, question) || question->type == TYPE_HTTPS;
    if (can_be_allowed)
        reason =
            xasprintf("no AllowLookup= names its %s records", question->type == ns_t_srv ? "SRV" : "TXT");
    else
        reason = xasprintf("it asks for records of type %u, and a run has only addresses, SRV and TXT",
                           question->type);
    if (can_be_allowed && !routine)
        suggestion = xasprintf("AllowLookup=%s", question->name);
    refuse(
        proxy, question,
        (AuditRecord){.reason = reason, .suggestion = suggestion, .state = routine ? STATE_ROUTINE : NULL});
    /* "No such name" would be taken to hold for its address too. */
    return has_address(proxy, question->name) ? ns_r_noerror : ns_r_nxdomain;
}

static ns_rcode judge(Proxy *proxy, const DnsQuestion *question, DnsAnswer *answer) {
    const RuleList *denials = &proxy->policy->network.deny;
    bool wants_address =
        question->class == ns_c_in && (question->type == ns_t_a || question->type == ns_t_aaaa);

    if (!host_name_is_valid(question->name))
        return refuse(proxy, question, (AuditRecord){.reason = "it is not a host name"});
    if (question->class == ns_c_in && is_loopback(proxy, question->name))
        return answer_loopback(question, answer);

    /* With no scheme and no port, only a denial of the whole host matches. */
    const Rule *denial = rule_list_match(denials, &(Target){.host = question->name});
    if (!denial && !wants_address)
        denial = rule_list_match(denials, &(Target){.host = lookup_domain(question->name)});
    if (denial) {
        AUTO_FREE char *reason = describe_denial(denial);
        return refuse(proxy, question, (AuditRecord){.rule = denial, .reason = reason});
    }
    return wants_address ? answer_address(proxy, question, answer) : answer_other(proxy, question, answer);
}

bool stub_answer(Proxy *proxy, const uint8_t *query, size_t size, size_t size_max, Buffer *out) {
    DnsQuestion question = {.end = NS_HFIXEDSZ};
    DnsAnswer answer = {0};
    HEADER asked;

    if (size < NS_HFIXEDSZ)
        return true;
    memcpy(&asked, query, sizeof(asked));
    if (asked.qr)
        return true;

    HEADER header = {.id = asked.id, .qr = 1, .opcode = asked.opcode, .aa = 1, .rd = asked.rd, .ra = 1};
    if (asked.opcode != ns_o_query)
        header.rcode = ns_r_notimpl;
    else if (ntohs(asked.qdcount) != 1 || !parse_question(query, size, &question))
        header.rcode = ns_r_formerr;
    else {
        header.rcode = judge(proxy, &question, &answer) & 0xf;
        header.qdcount = htons(1);
    }
    if (answer.waiting)
        return false;

    header.tc = question.end + answer.records.size > size_max;
    header.ancount = htons(header.tc ? 0 : answer.count);
    buffer_append(out, &header, sizeof(header));
    buffer_append(out, query + NS_HFIXEDSZ, question.end - NS_HFIXEDSZ);
    if (header.ancount)
        buffer_append(out, answer.records.data, answer.records.size);
    buffer_clear(&answer.records);
    return true;
}

Need stub_step(Proxy *proxy, Transport *transport) {
    while (transport->in.size >= 2 && !transport_is_full(transport)) {
        CLEANUP(buffer_clear) Buffer reply = {0};
        size_t size = (size_t)transport->in.data[0] << 8 | transport->in.data[1];
        if (transport->in.size < 2 + size)
            break;

        if (!stub_answer(proxy, transport->in.data + 2, size, NS_MAXMSG, &reply))
            return NEED_WAKING;
        if (reply.size == 0)
            return NEED_CLOSING;
        buffer_append(&transport->out, &(uint16_t){htons((uint16_t)reply.size)}, 2);
        buffer_append(&transport->out, reply.data, reply.size);
        buffer_consume(&transport->in, 2 + size);
    }
    if (transport_is_full(transport))
        return NEED_WAKING;
    if (transport->input_end)
        transport->output_end = END_CLEAN;
    return transport->input_end ? NEED_CLOSING : NEED_INPUT;
}
