#include "rules/address.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/quantity.h"
#include "base/text.h"

const Address loopback_addresses[N_LOOPBACKS] = {{AF_INET, {127, 0, 0, 1}}, {AF_INET6, {[15] = 1}}};

/* From IANA's special-purpose address registries. */
const Prefix private_prefixes[] = {
    {{AF_INET, {0}}, 8},
    {{AF_INET, {10}}, 8},
    {{AF_INET, {100, 64}}, 10},
    {{AF_INET, {127}}, 8},
    {{AF_INET, {168, 63, 129, 16}}, 32}, /* Azure's host agent: private in all but number */
    {{AF_INET, {169, 254}}, 16},
    {{AF_INET, {172, 16}}, 12},
    {{AF_INET, {192, 0, 0}}, 24},
    {{AF_INET, {192, 0, 2}}, 24},
    {{AF_INET, {192, 88, 99}}, 24},
    {{AF_INET, {192, 168}}, 16},
    {{AF_INET, {198, 18}}, 15},
    {{AF_INET, {198, 51, 100}}, 24},
    {{AF_INET, {203, 0, 113}}, 24},
    {{AF_INET, {224}}, 3},
    /* All outside 2000::/3, which takes in the mapped, compatible and NAT64 forms of IPv4. */
    {{AF_INET6, {0x00}}, 3},
    {{AF_INET6, {0x40}}, 2},
    {{AF_INET6, {0x80}}, 1},
    {{AF_INET6, {0x20, 0x01}}, 23}, /* with Teredo */
    {{AF_INET6, {0x20, 0x01, 0x0d, 0xb8}}, 32},
    {{AF_INET6, {0x20, 0x02}}, 16}, /* 6to4 */
    {{AF_INET6, {0x3f, 0xff}}, 20},
};
const size_t n_private_prefixes = ELEMENTS(private_prefixes);

bool address_parse(const char *text, Address *ret) {
    *ret = (Address){.family = strchr(text, ':') ? AF_INET6 : AF_INET};
    return inet_pton(ret->family, text, ret->bytes) == 1;
}

AddressText address_format(const Address *address) {
    AddressText out = {"?"};
    inet_ntop(address->family, address->bytes, out.text, sizeof(out.text));
    return out;
}

bool address_equal(const Address *a, const Address *b) {
    return a->family == b->family && memcmp(a->bytes, b->bytes, a->family == AF_INET ? 4 : 16) == 0;
}

bool address_from_socket(const struct sockaddr *socket, Address *ret) {
    *ret = (Address){.family = socket->sa_family};
    if (ret->family == AF_INET)
        memcpy(ret->bytes, (const char *)socket + offsetof(struct sockaddr_in, sin_addr), 4);
    else if (ret->family == AF_INET6)
        memcpy(ret->bytes, (const char *)socket + offsetof(struct sockaddr_in6, sin6_addr), 16);
    else
        return false;
    return true;
}

SocketAddress address_to_socket(const Address *address, uint16_t port) {
    SocketAddress socket = {.in6 = {.sin6_family = (sa_family_t)address->family, .sin6_port = htons(port)}};

    if (address->family == AF_INET)
        memcpy(&socket.in.sin_addr, address->bytes, 4);
    else
        memcpy(&socket.in6.sin6_addr, address->bytes, 16);
    return socket;
}

static bool bit(const Address *address, unsigned index) {
    return address->bytes[index / 8] >> (7 - index % 8) & 1;
}

int prefix_parse(const char *text, Prefix *ret) {
    const char *slash = strchrnul(text, '/');
    AUTO_FREE char *address = xstrndup(text, (size_t)(slash - text));

    if (!address_parse(address, &ret->address))
        return fail(EINVAL, "'%s' is not an address or a range such as 10.20.0.0/16", text);

    unsigned bits = ret->address.family == AF_INET ? 32 : 128;
    uint64_t length = bits;
    if (*slash && parse_number(slash + 1, 0, bits, &length) < 0)
        return fail_context(EINVAL, "the prefix length of '%s'", text);
    ret->length = (unsigned)length;

    /* 10.20.0.5/16 may mean one host or the network; guessing wrong would grant too much. */
    for (unsigned i = ret->length; i < bits; i++)
        if (bit(&ret->address, i))
            return fail(EINVAL,
                        "'%s' is not the start of its range: write %s for one host, or the first address",
                        text, address);
    return 0;
}

AddressText prefix_format(const Prefix *prefix) {
    AddressText out = address_format(&prefix->address);
    size_t length = strlen(out.text);
    snprintf(out.text + length, sizeof(out.text) - length, "/%u", prefix->length);
    return out;
}

bool prefix_contains(const Prefix *prefix, const Address *address) {
    if (prefix->address.family != address->family)
        return false;
    for (unsigned i = 0; i < prefix->length; i++)
        if (bit(&prefix->address, i) != bit(address, i))
            return false;
    return true;
}

static bool any_contains(const Prefix *prefixes, size_t count, const Address *address) {
    for (size_t i = 0; i < count; i++)
        if (prefix_contains(&prefixes[i], address))
            return true;
    return false;
}

bool prefix_list_contains(const PrefixList *list, const Address *address) {
    return any_contains(list->items, list->count, address);
}

bool address_is_private(const Address *address) {
    return any_contains(private_prefixes, n_private_prefixes, address);
}

DEFINE_CLEANUP(struct ifaddrs *, freeifaddrs)

bool address_is_own(const Address *address) {
    CLEANUP(freeifaddrsp) struct ifaddrs *list = NULL;
    Address own;

    if (getifaddrs(&list) < 0)
        return true;
    for (const struct ifaddrs *entry = list; entry; entry = entry->ifa_next)
        if (entry->ifa_addr && address_from_socket(entry->ifa_addr, &own) && address_equal(&own, address))
            return true;
    return false;
}
