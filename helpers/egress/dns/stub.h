#pragma once

/* The run's name server. It answers from the policy, and forwards no query. */

#include <arpa/nameser.h>

#include "proxy/proxy.h"

/* Appends the reply to `out`, or nothing if the query is to be ignored. One of more than `size_max` bytes is
 * cut, so that the client asks again over TCP. Returns false if the answer is still to come: see
 * Records.task. */
bool stub_answer(Proxy *proxy, const uint8_t *query, size_t size, size_t size_max, Buffer *out);

/* DNS over TCP. */
Need stub_step(Proxy *proxy, Transport *transport);
