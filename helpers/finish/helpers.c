#include <poll.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "finish.h"
#include "run/record.h"

/* Longer than systemd gives a helper to stop and to run its own last stage. */
#define PATIENCE_MSEC (300 * 1000)
#define NOTES_MAX 32

static char *finish_one(Stage *stage, const HelperKind *kind, int status_fd, bool started) {
    struct pollfd status = {status_fd, POLLIN};
    char *failure = NULL;
    bool done = false;

    /* The bound is for a helper that has been taken over. */
    for (unsigned n = 0; n < 16 && poll(&status, 1, PATIENCE_MSEC) > 0; n++) {
        CLEANUP(message_clear) Message report = {0};
        json_t *note;
        size_t i;

        if (channel_receive(status_fd, &report, MSG_DONTWAIT) <= 0)
            break;
        const char *state = json_get_string(report.body, "state"),
                   *reason = json_get_string(report.body, "reason");
        started = true;
        done = done || (state && streq(state, "done"));
        if (reason && !failure)
            failure = xasprintf("its %s failed: %s", kind->title, reason);
        json_array_foreach (json_object_get(report.body, "notes"), i, note)
            if (json_is_string(note) && i < NOTES_MAX)
                record_add_note(stage->record, "%s", json_string_value(note));
    }
    if (failure || done || !started)
        return failure;
    return xasprintf("its %s died; see journalctl -u unitbox-%s-%s", kind->title, kind->name,
                     json_get_string(stage->record, "run"));
}

/* What the command sent just before it ended must still be passed on, or be audited as refused. */
static char *release_proxy(Stage *stage, Shelf *shelf, bool *ret_must_report) {
    AUTO_CLOSE int input = message_take_fd(&stage->parcel, "proxy_input"),
                   demand = shelf_take_fd(shelf, "demand");
    int status = message_peek_fd(&stage->parcel, "egress");
    struct pollfd fds[] = {{status, POLLIN}, {demand, POLLIN}};

    poll(fds, ELEMENTS(fds), 0);
    bool ended = json_get_boolean(shelf->notes, "proxy_ended"),
         wanted = !fds[0].revents && fds[1].revents && !ended;
    *ret_must_report = ended || wanted;
    int r = wanted ? stage_start_proxy(stage, input, -1) : 0;
    /* This tells it to end. If it was never started, its end of the channel goes away with `input`. */
    shutdown(status, SHUT_WR);
    return r < 0 ? xstrdup(failure_message()) : NULL;
}

char *helpers_finish(Stage *stage, Shelf *shelf) {
    bool proxy_started;
    char *first = release_proxy(stage, shelf, &proxy_started);

    for (const HelperKind *kind = helper_kinds; kind->name; kind++) {
        AUTO_CLOSE int status_fd = message_take_fd(&stage->parcel, kind->name);
        bool started = kind->on_demand ? proxy_started : json_get_boolean(shelf->notes, "started");
        AUTO_FREE char *failure = status_fd < 0 ? NULL : finish_one(stage, kind, status_fd, started);

        if (!first)
            first = TAKE(failure);
    }
    return first;
}
