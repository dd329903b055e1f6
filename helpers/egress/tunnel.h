#pragma once

/* tls://, tcp:// and HostPort=: bytes pass unread, and never enter the proxy's memory. */

#include "proxy.h"

/* Takes `fd`. */
void tunnel_start(Proxy *proxy, const Route *route, int fd);
/* Whether a tunnel that the agent has closed still holds some of its bytes. */
bool tunnels_have_parting_words(const Proxy *proxy);
/* Resets those that a new denial covers, in this turn, and returns their number. */
size_t tunnels_cut(Proxy *proxy, const Rule *rule);
void tunnels_close(Proxy *proxy);
