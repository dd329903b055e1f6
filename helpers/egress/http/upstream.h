#pragma once

/* The pool of connections to servers. Each is verified for one host and port, and carries no other's
 * requests. */

#include "http/exchange.h"

void upstream_dispatch(Exchange *exchange);
/* After the agent's connections have been closed. */
void upstreams_close(Proxy *proxy);
