#include "base/channel.h"

#include <string.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fail.h"

typedef union Control {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int) * CHANNEL_FDS_MAX)];
} Control;

int channel_pair(int *ret_a, int *ret_b) {
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return fail(errno, "cannot make a socket pair: %m");
    *ret_a = pair[0];
    *ret_b = pair[1];
    return 0;
}

int channel_send(int fd, const json_t *body, const NamedFd *fds, int flags) {
    AUTO_JSON json_t *whole = must(body ? json_deep_copy(body) : json_object()), *names = must(json_object());
    Control control = {0};
    size_t n_fds = 0;

    for (; fds && fds->name; fds++) {
        if (fds->fd < 0)
            continue;
        if (n_fds == CHANNEL_FDS_MAX)
            return fail(EMFILE, "too many descriptors for one message");
        memcpy(CMSG_DATA(&control.header) + n_fds * sizeof(int), &fds->fd, sizeof(int));
        json_put_number(names, fds->name, n_fds++);
    }
    if (n_fds > 0)
        json_object_set(whole, "fds", names);

    AUTO_FREE char *text = json_format(whole);
    struct iovec data = {text, strlen(text)};
    struct msghdr header = {.msg_iov = &data, .msg_iovlen = 1};
    if (n_fds > 0) {
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        control.header.cmsg_len = CMSG_LEN(n_fds * sizeof(int));
        header.msg_control = &control;
        header.msg_controllen = CMSG_SPACE(n_fds * sizeof(int));
    }

    int r = 0;
    if (data.iov_len > CHANNEL_MESSAGE_MAX)
        r = fail(EMSGSIZE, "a message of %zu bytes is too long", data.iov_len);
    else if (TEMP_FAILURE_RETRY(sendmsg(fd, &header, flags | MSG_NOSIGNAL)) < 0)
        r = fail(errno, "cannot send a message: %m");
    explicit_bzero(text, data.iov_len);
    return r;
}

int channel_receive(int fd, Message *ret, int flags) {
    AUTO_FREE char *text = must(malloc(CHANNEL_MESSAGE_MAX));
    Control control;
    struct iovec data = {text, CHANNEL_MESSAGE_MAX};
    struct msghdr header = {
        .msg_iov = &data, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof(control)};
    ssize_t size;

    *ret = (Message){0};
    /* ECONNRESET only says that the peer left something unread; what it sent before is still queued. */
    while ((size = recvmsg(fd, &header, flags | MSG_CMSG_CLOEXEC)) < 0)
        if (errno != EINTR && errno != ECONNRESET)
            return fail(errno, "cannot receive a message: %m");

    const struct cmsghdr *rights = CMSG_FIRSTHDR(&header);
    if (rights && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
        ret->n_fds = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(ret->fds, CMSG_DATA(&control.header), ret->n_fds * sizeof(int));
    }

    int r = 0;
    if (header.msg_flags & (MSG_TRUNC | MSG_CTRUNC))
        r = fail(EMSGSIZE, "a message was cut short");
    else if (size > 0 && (r = json_parse(text, (size_t)size, &ret->body)) >= 0)
        r = 1;
    explicit_bzero(text, (size_t)size);
    if (r <= 0)
        message_clear(ret);
    return r;
}

static size_t find_fd(const Message *message, const char *name) {
    const json_t *index = json_object_get(json_object_get(message->body, "fds"), name);
    return json_is_integer(index) ? (size_t)json_integer_value(index) : SIZE_MAX;
}

int message_take_fd(Message *message, const char *name) {
    size_t index = find_fd(message, name);
    return index < message->n_fds ? take_fd(&message->fds[index]) : -1;
}

int message_peek_fd(const Message *message, const char *name) {
    size_t index = find_fd(message, name);
    return index < message->n_fds ? message->fds[index] : -1;
}

void message_clear(Message *message) {
    for (size_t i = 0; i < message->n_fds; i++)
        closep(&message->fds[i]);
    json_decref(message->body);
    *message = (Message){0};
}
