#pragma once

/* A channel is a SOCK_SEQPACKET pair on which each message is a JSON object and a few descriptors.
 * A message waits in the kernel until it is read, so it can be left for a process that has yet to start. */

#include "base/json.h"

#define CHANNEL_MESSAGE_MAX ((size_t)128 * 1024)
#define CHANNEL_FDS_MAX 96

typedef struct Message {
    json_t *body;
    int fds[CHANNEL_FDS_MAX];
    size_t n_fds;
} Message;

/* A descriptor to send under a name. Negative ones are left out. A list ends with a NULL name. */
typedef struct NamedFd {
    const char *name;
    int fd;
} NamedFd;

int channel_pair(int *ret_a, int *ret_b);

/* `body` and `fds` may be NULL. `flags` is 0 or MSG_DONTWAIT. */
int channel_send(int fd, const json_t *body, const NamedFd *fds, int flags);

/* The message only lends its descriptors. */
int channel_send_message(int fd, const Message *message, int flags);

/* Returns 1 with a message, 0 once the peer has closed, or an error (-EAGAIN under MSG_DONTWAIT). */
int channel_receive(int fd, Message *ret, int flags);

/* Moves a descriptor out of the message; -1 if it has none of that name. */
int message_take_fd(Message *message, const char *name);
/* Lends one instead. */
int message_peek_fd(const Message *message, const char *name);
void message_clear(Message *message);

/* What Varlink shares with channels. The first adds "fds" to `body` and returns their number. Descriptors
 * that arrive replace those that `message` has. */
int message_name_fds(json_t *body, const NamedFd *fds, int ret[CHANNEL_FDS_MAX]);
ssize_t socket_send(int fd, void *data, size_t size, const int *fds, size_t n_fds, int flags);
ssize_t socket_receive(int fd, void *buffer, size_t capacity, Message *message, int flags);
