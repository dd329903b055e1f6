#include "io/tcp.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "base/cleanup.h"

static void set_linger(int fd, int on) {
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = on}, sizeof(struct linger));
}

void tcp_prepare(int fd) {
    /* Probes find a peer that vanished, and keep address translators from forgetting a quiet stream. */
    static const int options[][3] = {
        {IPPROTO_TCP, TCP_NODELAY, 1},
        {SOL_SOCKET, SO_KEEPALIVE, 1},
        {IPPROTO_TCP, TCP_KEEPIDLE, 60},
        {IPPROTO_TCP, TCP_KEEPINTVL, 15},
    };

    for (size_t i = 0; i < ELEMENTS(options); i++)
        setsockopt(fd, options[i][0], options[i][1], &options[i][2], sizeof(int));
    set_linger(fd, 1);
}

void tcp_allow_clean_close(int fd) {
    set_linger(fd, 0);
}
