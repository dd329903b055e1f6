#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct Address {
    int family;
    /* Network order; IPv4 uses the first four. */
    uint8_t bytes[16];
} Address;

typedef struct Prefix {
    Address address;
    unsigned length;
} Prefix;

typedef struct PrefixList {
    Prefix *items;
    size_t count;
} PrefixList;

typedef struct AddressText {
    char text[INET6_ADDRSTRLEN + 4];
} AddressText;

/* 127.0.0.1 and ::1. */
#define N_LOOPBACKS 2
extern const Address loopback_addresses[N_LOOPBACKS];

/* Dotted decimal or IPv6 only: none of the octal and short forms. */
bool address_parse(const char *text, Address *ret);
AddressText address_format(const Address *address);
bool address_equal(const Address *a, const Address *b);

typedef union SocketAddress {
    struct sockaddr any;
    struct sockaddr_in in;
    struct sockaddr_in6 in6;
} SocketAddress;

/* False for another family than IPv4 and IPv6. */
bool address_from_socket(const struct sockaddr *socket, Address *ret);
SocketAddress address_to_socket(const Address *address, uint16_t port);

/* ADDRESS or ADDRESS/LENGTH. */
int prefix_parse(const char *text, Prefix *ret);
AddressText prefix_format(const Prefix *prefix);
bool prefix_contains(const Prefix *prefix, const Address *address);
bool prefix_list_contains(const PrefixList *list, const Address *address);

/* Every range that is not the public Internet. */
extern const Prefix private_prefixes[];
extern const size_t n_private_prefixes;

bool address_is_private(const Address *address);
/* Whether it is one of this host's. If those cannot be listed, any address is. */
bool address_is_own(const Address *address);
