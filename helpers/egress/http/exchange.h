#pragma once

/* One request and its reply. The agent's session fills in one side and a server's session the other, in
 * whichever version of HTTP each speaks; rules, credentials and audit happen here, between them. Each session
 * only changes the exchange and wakes the other. It is freed when both have left. */

#include "proxy.h"

#define INTERIM_MAX 8

/* A body on its way. */
typedef struct Flow {
    Buffer data;
    Head trailers;
    End end; /* follows `data` */
} Flow;

struct Exchange {
    Proxy *proxy;
    Route route;
    Task *agent, *server; /* NULL when that side is absent */

    Head request;
    bool from_http2;
    bool agent_ended; /* it has shut its side of the connection, and may still be reading */
    Flow up;

    Head *interim; /* 1xx replies that the agent's side has yet to take */
    size_t n_interim;
    Head reply;       /* its status is 0 until it has come */
    bool until_close; /* only the end of the server's connection marks the end of the body */
    uint32_t reset;   /* the HTTP/2 error with which the server broke off */
    Flow fetched;     /* from the server; exchange_pull() turns it into `down` */
    Flow down;

    /* For exchange.c alone. */
    LIST_ENTRY(Exchange) link;
    Target target;
    CredentialUse use;
    Buffer gathered, replay;
    uint64_t upload_size, gathering_size;
    unsigned retries;
    bool gathering, replayable, sent, audited, cancelled, server_done;
};

/* The agent's side. It fills in `request`, then starts the exchange or refuses it. */
Exchange *exchange_new(Proxy *proxy, const Route *route, Task *agent);
void exchange_start(Exchange *exchange);
/* At any time, with failure_message() as the reason. The error decides the status. */
void exchange_refuse(Exchange *exchange, int error);
/* Empties `data`. Trailers go into `up` before the end. */
void exchange_upload(Exchange *exchange, Buffer *data);
void exchange_upload_end(Exchange *exchange);
/* Brings `down` up to date. Call it before each look there, and again after emptying it. */
void exchange_pull(Exchange *exchange);
void exchange_drop_interim(Exchange *exchange);
void exchange_leave_agent(Exchange *exchange);

/* Refuses those under way that a new denial covers, and returns their number. */
size_t exchanges_cut(Proxy *proxy, const Rule *rule);

/* The server's side. It leaves as soon as it sees that the exchange is cancelled. */
bool exchange_is_cancelled(const Exchange *exchange);
/* Just before it writes the head. */
void exchange_sending(Exchange *exchange);
/* Just before it takes the first `size` bytes of `up`. With `keep`, a short body can be sent again. */
void exchange_taking(Exchange *exchange, size_t size, bool keep);
/* Takes an interim or final head, and leaves *reply empty. The body is then appended to `fetched`. */
void exchange_reply(Exchange *exchange, Head *reply);
/* Ends the exchange for want of a server; `suggestion` may be NULL. */
void exchange_fail(Exchange *exchange, unsigned status, const char *reason, const char *suggestion);
/* If the reply is not complete, it fails with `reason`. */
void exchange_leave_server(Exchange *exchange, const char *reason);
/* Leaves, and looks for another server if the request can be sent again: always if the server has said that
 * it did not act on it, else only if it changes nothing. */
void exchange_retry(Exchange *exchange, bool untouched, const char *reason);
