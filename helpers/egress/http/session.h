#pragma once

/* One version of HTTP in one role, between a wire and its exchanges. Sessions know no sockets. */

#include "http/exchange.h"

typedef struct Session Session;

typedef struct SessionType {
    Need (*step)(Session *session);
    /* Leaves all its exchanges. */
    void (*free)(Session *session);

    /* Towards a server only. */
    bool (*has_room)(const Session *session);
    bool (*is_idle)(const Session *session);
    void (*take)(Session *session, Exchange *exchange);
} SessionType;

struct Session {
    const SessionType *type;
    Wire *wire;
    Proxy *proxy;
    Route route;
};

#define HTTP2_PREFACE "PRI * HTTP/2.0\r\n"

Session *h1_agent_new(Proxy *proxy, const Route *route, Wire *wire);
Session *h1_server_new(Proxy *proxy, const Route *route, Wire *wire);
Session *h2_agent_new(Proxy *proxy, const Route *route, Wire *wire);
Session *h2_server_new(Proxy *proxy, const Route *route, Wire *wire);
