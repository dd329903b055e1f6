/* Passes the refusals of the proxy and the SSH helper on to the callers who watch the run. Each is sent a
 * kind once, and only so many that its control channel always has room for the end. */

#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "supervisor.h"

void refusal_tell(int control_fd, ToldRefusals *told, const RefusalNotice *notice) {
    const char *text = notice->text;

    if (told->count > REFUSAL_KINDS_MAX)
        return;
    for (size_t i = 0; i < told->count; i++)
        if (told->kinds[i] == notice->kind)
            return;
    if (told->count == REFUSAL_KINDS_MAX)
        text = "Further refusals are only in `unitbox audit`";
    told->kinds[told->count++] = notice->kind;

    AUTO_JSON json_t *body = must(json_pack("{ss}", "refusal", text));
    channel_send(control_fd, body, NULL, MSG_DONTWAIT);
}

int refusal_pass_on(Supervisor *supervisor, Message *message) {
    CLEANUP(refusal_notice_clear) RefusalNotice notice = {0};

    int r = refusal_notice_decode(message, &notice);
    if (r < 0)
        return r;
    if (strlen(notice.text) > REFUSAL_TEXT_MAX || !text_is_printable(notice.text))
        return -EBADMSG;

    if (supervisor->attached)
        refusal_tell(sd_event_source_get_io_fd(supervisor->attached), &supervisor->told_refusals, &notice);
    else if (supervisor->claim.command.wants_refusals)
        refusal_tell(supervisor->claim.control_fd, &supervisor->told_refusals, &notice);
    execs_tell_refusal(supervisor, &notice);
    return 0;
}

static int pass_on(Supervisor *supervisor) {
    CLEANUP(message_clear) Message message = {0};

    int r = channel_receive(supervisor->refusals_fd, &message, MSG_DONTWAIT);
    if (r <= 0)
        return r < 0 ? r : -EPIPE;
    return refusal_pass_on(supervisor, &message);
}

static int on_refusal(sd_event_source *source, int fd, uint32_t events, void *userdata) {
    int r = pass_on(userdata);

    /* The proxy has gone, which its own channel tells too. */
    return r < 0 && r != -EAGAIN ? source_stop(source) : 0;
}

void refusals_catch_up(Supervisor *supervisor) {
    for (unsigned i = 0; supervisor->refusals_fd > 0 && i < 4 * REFUSAL_KINDS_MAX; i++)
        if (pass_on(supervisor) < 0)
            break;
}

int refusals_watch(Supervisor *supervisor, int *ret_proxy_fd) {
    int r = channel_pair(&supervisor->refusals_fd, ret_proxy_fd);
    if (r < 0)
        return r;
    return supervisor_watch(supervisor, supervisor->refusals_fd, on_refusal, supervisor);
}
