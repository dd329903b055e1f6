#pragma once

/* An own policy's issuers are its caller's choice, so they are held to the addresses that its agent may
 * reach. */

#include "policy/policy.h"

int screen_address(const NetworkPolicy *network, const struct sockaddr *socket);

/* For a host that a company proxy will connect to. A name that does not resolve here is left to that. */
int screen_host(const NetworkPolicy *network, const char *host);
