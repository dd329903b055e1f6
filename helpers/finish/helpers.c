#include <poll.h>
#include <sys/socket.h>

#include "base/alloc.h"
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

    /* It was never needed. Should it start even now, its first report fails and it ends. */
    if (kind->on_demand && poll(&status, 1, 0) == 0)
        shutdown(status_fd, SHUT_RDWR);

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
    return failure || done || !started ? failure : xasprintf("its %s died", kind->title);
}

char *helpers_finish(Stage *stage, bool command_started) {
    char *first = NULL;

    for (const HelperKind *kind = helper_kinds; kind->name; kind++) {
        AUTO_CLOSE int status_fd = message_take_fd(&stage->parcel, kind->name);
        AUTO_FREE char *failure =
            status_fd < 0 ? NULL : finish_one(stage, kind, status_fd, command_started && !kind->on_demand);

        if (!first)
            first = TAKE(failure);
    }
    return first;
}
