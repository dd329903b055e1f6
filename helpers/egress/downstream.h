#pragma once

/* A downstream is a connection from the agent that the proxy answers itself: HTTP, with or without TLS, or
 * DNS. */

#include "proxy/proxy.h"

/* Takes `fd`. With `route` NULL, it serves DNS. */
void downstream_start(Proxy *proxy, const Route *route, int fd);
/* For those that wait for SRV or TXT records. */
void downstreams_wake_dns(const Proxy *proxy);
/* Whether a connection that the agent has closed is yet to be read to its end. */
bool downstreams_are_draining(const Proxy *proxy);
void downstreams_close(Proxy *proxy);
