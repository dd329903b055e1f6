#include "run/proxy.h"

#include <sys/socket.h>

#include "base/fail.h"
#include "run/live.h"

int proxy_connect(const Run *run, time_t patience_sec) {
    struct timeval patience = {.tv_sec = patience_sec};
    struct sockaddr_un address = live_control_address(run->invocation);

    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) < 0 ||
        connect(fd, &address, sizeof(address)) < 0)
        return fail(errno, "cannot reach the run's proxy, so it is still starting or has just ended: %m");
    return take_fd(&fd);
}

int proxy_fail_unanswered(void) {
    return fail(EPIPE, "the run's proxy did not answer; if the run is still alive, try again or stop it");
}

static int receive_answer(int fd, RuleAnswer *ret) {
    CLEANUP(message_clear) Message message = {0};

    if (channel_receive(fd, &message, 0) <= 0)
        return proxy_fail_unanswered();
    int r = rule_answer_decode(&message, ret);
    if (r < 0)
        return r;
    if (ret->reason)
        return fail(EINVAL, "%s", ret->reason);
    return 0;
}

int proxy_propose_rule(int fd, const RuleProposal *proposal) {
    CLEANUP(rule_answer_clear) RuleAnswer answer = {0};

    if (message_send_untyped(fd, &rule_proposal_schema, proposal, 0) < 0)
        return proxy_fail_unanswered();
    return receive_answer(fd, &answer);
}

int proxy_confirm(int fd, RuleAnswer *ret) {
    if (channel_send(fd, NULL, NULL, 0) < 0)
        return proxy_fail_unanswered();
    return receive_answer(fd, ret);
}
