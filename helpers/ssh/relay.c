#include "relay.h"

#include <sys/param.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "run/helper.h"

/* More than any entry takes. */
#define ENTRY_COST (2 * KIB)
#define USER_SHOWN_MAX 64
#define NOTES_MAX 10

int client_accept(Client *client, int listener_fd) {
    AUTO_CLOSE int fd = accept4(listener_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0)
        return errno == EAGAIN || errno == ECONNABORTED ? 0 : fail(errno, "cannot accept a client: %m");

    int agent_fd = keyring_connect();
    if (agent_fd < 0)
        return agent_fd;
    *client = (Client){take_fd(&fd), agent_fd, {xcalloc(SSH_HEADER_SIZE + SSH_MESSAGE_MAX, 1)}};
    return 1;
}

void client_close(Client *client) {
    closep(&client->fd);
    closep(&client->agent_fd);
    free(client->input.data);
    free(client->host_key.data);
}

static const char *explain(const Client *client, const SshRequest *request, const Destination *destination) {
    if (request->kind == SSH_REQUEST_OTHER)
        return "the run's keys cannot be added to, removed or locked";
    if (request->kind == SSH_REQUEST_SIGN && request->user.size == 0)
        return "a key signs only logins, not commits or files";
    if (client->host_key.size == 0)
        return "the client did not prove which server it is for, as OpenSSH does from 8.9 on";
    if (!destination)
        return "no HostKey= of a credential has the server's key";
    if (destination->is_lost)
        return "the reloaded policy no longer allows that login";
    return "no credential allows that login";
}

/* A repeat is sent too, for a caller who has come since. */
static void tell_caller(Relay *relay, const char *text) {
    size_t kind = 0;

    while (kind < relay->refusals.count && !streq(relay->refusals.items[kind], text))
        kind++;
    if (kind == NOTES_MAX)
        return;
    if (kind == relay->refusals.count)
        strv_add(&relay->refusals, text);
    else if (relay->n_repeats++ >= SSH_NOTICES_MAX - NOTES_MAX)
        return;
    codec_send(HELPER_CHANNEL_FD, &refusal_notice_schema,
               &(RefusalNotice){(unsigned)kind, relay->refusals.items[kind]}, MSG_DONTWAIT);
}

static int record(const Client *client, Relay *relay, const SshRequest *request, bool granted) {
    const Destination *destination = keyring_find(&relay->keyring, client->host_key, request);
    const char *credential = destination ? destination->credential->name : NULL,
               *host = destination ? destination->host : NULL,
               *reason = granted ? NULL : explain(client, request, destination);
    AUTO_FREE char *host_key = NULL, *user = NULL;

    if (relay->audit_left < ENTRY_COST)
        return fail(EDQUOT, "the run's requests for SSH signatures have filled its audit (AuditMax=)");
    relay->audit_left -= ENTRY_COST;
    if (client->host_key.size > 0)
        host_key = ssh_fingerprint(client->host_key);
    if (request->user.size > 0)
        user = text_escape_bytes((const char *)request->user.data, MIN(request->user.size, USER_SHOWN_MAX));

    const AuditField *fields = AUDIT_FIELDS({"CREDENTIAL", credential}, {"HOST", host}, {"USER", user},
                                            {"HOST_KEY", host_key}, {"REASON", reason});
    if (granted)
        return audit_emit(relay->audit, AUDIT_SSH_SIGN, fields, "Signed a login to %s@%s with credential %s",
                          user ?: "?", host ?: "?", credential ?: "?");

    AUTO_FREE char *text = user && host
                               ? xasprintf("Refused to sign a login to %s@%s: %s", user, host, reason)
                               : xasprintf("Refused a request to ssh-agent: %s", reason);
    tell_caller(relay, text);
    return audit_emit(relay->audit, AUDIT_SSH_DENY, fields, "%s", text);
}

/* Before the client has the answer. */
static int note_answer(Client *client, Relay *relay, const SshRequest *request, Bytes answer) {
    switch (request->kind) {
    case SSH_REQUEST_BIND:
        if (*answer.data == SSH_AGENT_SUCCESS) {
            free(client->host_key.data);
            client->host_key = bytes_copy(request->key);
        }
        return 0;
    case SSH_REQUEST_LIST:
        /* ssh-agent hides the keys that are not for a server, so no signature is asked for there. */
        return ssh_answer_count_keys(answer, &(Bytes){0}) > 0 ? 0 : record(client, relay, request, false);
    default:
        return record(client, relay, request, *answer.data == SSH_AGENT_SIGN_RESPONSE);
    }
}

static int answer_request(Client *client, Relay *relay, Bytes message) {
    const SshRequest request = ssh_request_parse(message);
    Bytes answer = {&(uint8_t){SSH_AGENT_FAILURE}, 1};
    bool passes = request.kind != SSH_REQUEST_OTHER;

    if (request.kind == SSH_REQUEST_SIGN)
        passes = keyring_allows(&relay->keyring, client->host_key, &request);
    int r = passes ? keyring_ask(client->agent_fd, message, &answer) : 0;
    if (r < 0)
        return r;
    r = note_answer(client, relay, &request, answer);
    if (r < 0)
        return r;
    /* A client that leaves its answers unread is not waited for. */
    return ssh_message_send(client->fd, answer, MSG_DONTWAIT) >= 0;
}

/* Of the request at hand, with its length, as far as that is known. */
static size_t expected_size(Bytes input) {
    return SSH_HEADER_SIZE + (input.size < SSH_HEADER_SIZE ? 0 : ssh_read_length(input.data));
}

int client_serve(Client *client, Relay *relay) {
    Bytes *input = &client->input;

    ssize_t n = recv(client->fd, input->data + input->size, expected_size(*input) - input->size, 0);
    if (n <= 0)
        return n < 0 && errno == EAGAIN;
    input->size += (size_t)n;
    if (expected_size(*input) > SSH_HEADER_SIZE + SSH_MESSAGE_MAX)
        return 0;
    if (input->size < expected_size(*input))
        return 1;

    const Bytes message = {input->data + SSH_HEADER_SIZE, input->size - SSH_HEADER_SIZE};
    input->size = 0;
    return answer_request(client, relay, message);
}
