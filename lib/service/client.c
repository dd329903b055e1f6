#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "base/varlink.h"
#include "service/service.h"

typedef struct Listener {
    ReplyHandler handler;
    void *userdata;
} Listener;

static int reply_directly(Exchange *exchange, json_t *body, const NamedFd *fds, bool continues) {
    CLEANUP(message_clear) Message reply = {json_incref(body)};
    const Listener *listener = exchange->userdata;

    int count = message_name_fds(body, fds, reply.fds);
    for (; (int)reply.n_fds < count; reply.n_fds++)
        if ((reply.fds[reply.n_fds] = fcntl(reply.fds[reply.n_fds], F_DUPFD_CLOEXEC, 3)) < 0)
            return fail(errno, "cannot copy a descriptor: %m");
    return count < 0 ? count : listener->handler(&reply, listener->userdata);
}

static int call_directly(const Method *method, json_t *parameters, Listener *listener) {
    Exchange exchange = {&(Caller){0}, parameters, .reply = reply_directly, .userdata = listener};

    int r = method_run(method, &exchange);
    free(exchange.invalid_parameter);
    return r;
}

static int read_error(const json_t *reply) {
    const json_t *details = json_object_get(reply, "parameters");

    if (json_get_string(details, "message"))
        return fail((int)json_get_number(details, "errno"), "%s", json_get_string(details, "message"));
    return fail(EPROTO, "the broker answered %s; if unitbox was upgraded, restart unitbox-broker.service",
                json_get_string(reply, "error"));
}

static int call_broker(const Method *method, json_t *parameters, Listener *listener) {
    static const struct sockaddr_un address = {AF_UNIX, SERVICE_SOCKET};
    CLEANUP(varlink_clear) Varlink link = {socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), .limit = SIZE_MAX};
    AUTO_JSON json_t *call = must(json_pack("{ss+, sO, sb}", "method", SERVICE_INTERFACE ".", method->name,
                                            "parameters", parameters, "more", method->streams));

    if (link.fd < 0 || connect(link.fd, &address, sizeof(address)) < 0)
        return fail(
            errno, "cannot reach the broker, which callers other than root need (%m); root can start it with "
                   "`systemctl start unitbox-broker.socket`");

    /* A broker that refuses the connection says why before it closes, so a failure to send is not the news.
     */
    varlink_send(&link, call, NULL);
    for (bool continues = true; continues;) {
        CLEANUP(message_clear) Message reply = {0};

        int r = varlink_receive(&link, &reply);
        if (r <= 0)
            return r < 0 ? r : fail(EPIPE, "the broker hung up; see journalctl -u unitbox-broker");
        if (json_get_string(reply.body, "error"))
            return read_error(reply.body);

        AUTO_JSON json_t *whole = reply.body;
        continues = json_get_boolean(whole, "continues");
        reply.body = json_incref(json_object_get(whole, "parameters"));
        if ((r = listener->handler(&reply, listener->userdata)) < 0)
            return r;
    }
    return 0;
}

int service_stream(const char *method, json_t *parameters, bool local, ReplyHandler handler, void *userdata) {
    AUTO_JSON json_t *owned = parameters;
    Listener listener = {handler, userdata};

    /* That is how json_pack() fails. */
    if (!owned)
        return fail(EINVAL, "an argument is not UTF-8");
    return (local || geteuid() == 0 ? call_directly : call_broker)(method_find(method), owned, &listener);
}

static int keep_reply(Message *reply, void *userdata) {
    if (userdata) {
        *(Message *)userdata = *reply;
        *reply = (Message){0};
    }
    return 0;
}

int service_ask(const char *method, json_t *parameters, Message *ret) {
    return service_stream(method, parameters, false, keep_reply, ret);
}

void parameters_put_hex_list(json_t *parameters, const char *name, char *const *items) {
    json_t *list = must(json_array());

    for (; items && *items; items++) {
        AUTO_FREE char *hex = hex_encode(*items, strlen(*items));
        json_array_append_new(list, json_string_nocheck(hex));
    }
    json_object_set_new(parameters, name, list);
}
