#include "screen.h"

#include <netdb.h>

#include "base/fail.h"

DEFINE_CLEANUP(struct addrinfo *, freeaddrinfo)

int screen_address(const NetworkPolicy *network, const struct sockaddr *socket) {
    Address address;

    if (!address_from_socket(socket, &address))
        return fail(EACCES, "its address is neither IPv4 nor IPv6");

    AddressText text = address_format(&address);
    const Rule *denial = rule_list_find_server(&network->deny, SCHEME_ANY, text.text, 0);
    if (denial)
        return fail(EACCES, "its address is %s, which %s denies", text.text, denial->origin);
    if (prefix_list_contains(&network->allow_private, &address))
        return 0;
    if (address_is_private(&address) || address_is_own(&address))
        return fail(
            EACCES,
            "its address is %s, and an own policy reaches a private one only within the site's AllowPrivate=",
            text.text);
    return 0;
}

int screen_host(const NetworkPolicy *network, const char *host) {
    CLEANUP(freeaddrinfop) struct addrinfo *found = NULL;

    if (getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found) != 0)
        return 0;
    for (const struct addrinfo *each = found; each; each = each->ai_next) {
        int r = screen_address(network, each->ai_addr);
        if (r < 0)
            return r;
    }
    return 0;
}
