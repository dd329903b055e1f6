#pragma once

/* tls://, tcp:// and HostPort=: bytes pass unread, and never enter the proxy's memory. */

#include "proxy.h"

/* Takes `fd`. */
void tunnel_start(Proxy *proxy, const Route *route, int fd);
void tunnels_close(Proxy *proxy);
