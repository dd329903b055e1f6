#pragma once

/* The hosts that the agent has asked for, each with the made-up address under which it knows them. An entry
 * lasts as long as the proxy, so an address never changes its meaning. */

#include "rules/address.h"

typedef struct Host {
    char *name;
    Address address;
    /* What earlier connections taught. Only speed depends on it. */
    bool lacks_http2;
    uint64_t unresolvable_until;
} Host;

typedef struct Hosts {
    Prefix range;
    Host **items; /* in the order of their addresses */
    size_t count;
    void *by_name;
} Hosts;

/* Finds or adds. NULL if the range or the table is full. */
Host *hosts_get(Hosts *hosts, const char *name);
Host *hosts_find_address(const Hosts *hosts, const Address *address);
void hosts_clear(Hosts *hosts);
