/* unitbox-ssh: lets a run log in with the keys of Type=ssh-key, which it never holds.
 *
 *   ssh, in the run ── /etc/ssh/agent.socket ── this helper ── ssh-agent
 *
 * ssh-agent holds the keys, and its destination constraints decide what is signed: a login of one user, in a
 * session that a pinned host key has signed. It serves only its own user, so this helper stands between. That
 * also lets it audit each signature, and keep from ssh-agent every request that would change the keys. */

#include <poll.h>
#include <sys/prctl.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "relay.h"
#include "run/helper.h"

/* Others wait in the socket's backlog. ssh leaves as soon as it has logged in. */
#define CLIENTS_MAX 256

typedef struct Service {
    Helper helper;
    Relay relay;
    SshListener given;
    Client clients[CLIENTS_MAX];
    size_t n_clients;
} Service;

static int serve_clients(Service *service, const struct pollfd *fds) {
    /* Backwards, so that the one which takes a free place has had its turn. */
    for (size_t i = service->n_clients; i-- > 0;) {
        int r = fds[i].revents ? client_serve(&service->clients[i], &service->relay) : 1;
        if (r < 0)
            return r;
        if (r == 0) {
            client_close(&service->clients[i]);
            service->clients[i] = service->clients[--service->n_clients];
        }
    }
    return 0;
}

static void serve_rotation(Service *service) {
    Helper *helper = &service->helper;
    CLEANUP(rotation_clear) Rotation rotation = {0};

    int r = rotation_receive(helper->setup.rotations_fd, &rotation);
    if (r == -EPIPE)
        closep(&helper->setup.rotations_fd);
    if (r >= 0)
        helper_answer_rotation(
            &rotation, keyring_rotate(&service->relay.keyring, helper->policy, &rotation, helper->audit));
}

/* Returns 0 once the run has ended. */
static int take_turn(Service *service, int signal_fd) {
    struct pollfd fds[4 + CLIENTS_MAX] = {
        {signal_fd, POLLIN},
        {HELPER_CHANNEL_FD, POLLIN},
        {service->n_clients < CLIENTS_MAX ? service->given.listener_fd : -1, POLLIN},
        {service->helper.setup.rotations_fd, POLLIN},
    };

    for (size_t i = 0; i < service->n_clients; i++)
        fds[4 + i] = (struct pollfd){service->clients[i].fd, POLLIN};
    if (TEMP_FAILURE_RETRY(poll(fds, 4 + service->n_clients, -1)) < 0)
        return fail(errno, "cannot wait for requests: %m");
    if (fds[0].revents)
        return 0;
    if (fds[1].revents) {
        int r = ssh_listener_receive(HELPER_CHANNEL_FD, &service->given);
        if (r < 0)
            return r == -EPIPE ? 0 : r;
    }

    if (fds[3].revents)
        serve_rotation(service);

    int r = serve_clients(service, fds + 4);
    if (r >= 0 && fds[2].revents)
        r = client_accept(&service->clients[service->n_clients], service->given.listener_fd);
    if (r < 0)
        return r;
    service->n_clients += (size_t)r;
    return 1;
}

static int serve(Service *service) {
    const Helper *helper = &service->helper;

    service->relay.audit = helper->audit;
    service->relay.audit_left = network_audit_max(&helper->policy->network);
    int r = keyring_load(&service->relay.keyring, helper->policy, helper->audit);
    if (r < 0)
        return r;

    AUTO_CLOSE int signal_fd = helper_watch_stop();
    if (signal_fd < 0)
        return signal_fd;
    r = helper_report_ready(NULL);
    if (r < 0)
        return r;
    do
        r = take_turn(service, signal_fd);
    while (r > 0);
    return r;
}

int main(void) {
    static Service service = {.given.listener_fd = -1};

    prctl(PR_SET_DUMPABLE, 0);
    int r = helper_init(&service.helper, "ssh", 0);
    if (r >= 0)
        r = serve(&service);
    if (r >= 0)
        r = helper_report_done(&service.relay.refusals);
    if (r < 0)
        helper_report_failure_unread();

    while (service.n_clients > 0)
        client_close(&service.clients[--service.n_clients]);
    ssh_listener_clear(&service.given);
    keyring_clear(&service.relay.keyring);
    strv_clear(&service.relay.refusals);
    helper_deinit(&service.helper);
    return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
