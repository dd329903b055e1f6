#pragma once

/* The agent's connections that the proxy answers itself: HTTP, with or without TLS, and DNS. */

#include "proxy.h"

/* Takes `fd`. With `route` NULL, it serves DNS. */
void agent_start(Proxy *proxy, const Route *route, int fd);
/* Whether a connection that the agent has closed is yet to be read to its end. */
bool agents_have_parting_words(const Proxy *proxy);
void agents_close(Proxy *proxy);
