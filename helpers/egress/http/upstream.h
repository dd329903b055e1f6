#pragma once

/* The pool of connections to servers. Each is verified for one host and port, and carries no other's
 * requests. */

#include "http/exchange.h"

void upstream_dispatch(Exchange *exchange);
bool upstreams_are_sending(const Proxy *proxy);
/* After the agent's connections have been closed. */
void upstreams_close(Proxy *proxy);
