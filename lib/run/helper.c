#include "run/helper.h"

#include <stdio.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"

static int init(Helper *helper, const char *name, int flags) {
    *helper = (Helper){.status_fd = -1, .tokens_fd = -1};

    /* There is one parcel, so a helper that is started a second time stops here. */
    if (channel_receive(STDIN_FILENO, &helper->parcel, flags | MSG_DONTWAIT) <= 0)
        return fail(ENOMSG, "no orders on standard input; only `unitbox run` starts this program");
    helper->status_fd = message_take_fd(&helper->parcel, "status");
    helper->tokens_fd = message_take_fd(&helper->parcel, "tokens");

    AUTO_CLOSE int orders_fd = message_take_fd(&helper->parcel, "orders");
    int r = json_read_fd(orders_fd, &helper->orders);
    if (r < 0 || (r = policy_import(json_object_get(helper->orders, "settings"), &helper->policy)) < 0)
        return fail_context(r, "cannot read the orders");
    return audit_new(helper->orders, name, &helper->audit);
}

int helper_init(Helper *helper, const char *name) {
    return init(helper, name, 0);
}

int helper_init_peek(Helper *helper, const char *name) {
    return init(helper, name, MSG_PEEK);
}

void helper_deinit(Helper *helper) {
    message_clear(&helper->parcel);
    json_decref(TAKE(helper->orders));
    policy_free(TAKE(helper->policy));
    audit_free(TAKE(helper->audit));
    closep(&helper->tokens_fd);
    closep(&helper->status_fd);
}

int helper_report_ready(Helper *helper, json_t *environment) {
    AUTO_JSON json_t *body = must(json_pack("{ss, sO*}", "state", "ready", "environment", environment));
    return channel_send(helper->status_fd, body, NULL, 0);
}

void helper_report_failure(Helper *helper) {
    AUTO_FREE char *reason = text_escape(failure_message());
    AUTO_JSON json_t *body = must(json_pack("{ss, ss}", "state", "failed", "reason", reason));

    fprintf(stderr, "%s\n", reason);
    channel_send(helper->status_fd, body, NULL, 0);
}

int helper_report_done(Helper *helper, json_t *notes) {
    AUTO_JSON json_t *body = must(json_pack("{ss, sO*}", "state", "done", "notes", notes));
    return channel_send(helper->status_fd, body, NULL, 0);
}
