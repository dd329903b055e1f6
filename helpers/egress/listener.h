#pragma once

/* The sockets that the proxy has inside the run's network namespace. */

#include "proxy/proxy.h"

/* A query over UDP whose answer is still to come. */
typedef struct HeldQuery {
    SocketAddress peer;
    socklen_t peer_size;
    Buffer query;
} HeldQuery;

typedef struct Listener {
    Task task;
    IoSource source;
    Timer timer;
    Proxy *proxy;
    Task on_records;
    HeldQuery *held;
    size_t n_held;
} Listener;

/* `fd` is a UDP socket for DNS, or a listening TCP socket. */
int listener_start(Listener *listener, Proxy *proxy, int fd);
void listener_stop(Listener *listener);
