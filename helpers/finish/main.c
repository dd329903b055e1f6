/* unitbox-finish: the root stage that systemd runs however the run ended, once all its processes are dead. It
 * is the one way out: nothing under the agent's user reports on a run. */

#include <stdio.h>
#include <sys/socket.h>
#include <systemd/sd-daemon.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "finish.h"
#include "run/outcome.h"
#include "run/output.h"

static void drain_output(Stage *stage, Shelf *shelf) {
    AUTO_CLOSE int output = message_take_fd(&stage->parcel, "output"),
                   journal = shelf_take_fd(shelf, "journal");
    uint64_t cost = 0;

    while (output >= 0 && journal >= 0 && output_move(output, journal, &cost) > 0)
        ;
}

static int finish(Stage *stage) {
    CLEANUP(shelf_clear) Shelf shelf;

    shelf_collect(&shelf);
    drain_output(stage, &shelf);

    AUTO_FREE char *helper_failure = helpers_finish(stage, &shelf);
    cause_decide(stage, &shelf, helper_failure);
    if (files_finish(stage, &shelf) < 0)
        outcome_set(stage->record, CAUSE_HELPER_FAILED, EXIT_UNITBOX, "%s (status %d), but %s",
                    json_get_string(stage->record, "reason"), (int)json_get_number(stage->record, "status"),
                    failure_message());

    int r = outcome_publish(stage->record, stage->audit);
    /* So that a caller has the result even while the broker is away. It may well have left. */
    AUTO_JSON json_t *ended = must(json_pack("{sO}", "ended", stage->record));
    if (r >= 0)
        channel_send(message_peek_fd(&stage->parcel, "caller"), ended, NULL, MSG_DONTWAIT);
    return r;
}

int main(void) {
    CLEANUP(stage_deinit) Stage stage;

    /* The unit's stop time-out is the agent's few seconds of grace; sealing may take far longer. */
    sd_notify(true, "EXTEND_TIMEOUT_USEC=3600000000");

    if (stage_init(&stage, "finish", 0) >= 0 && finish(&stage) >= 0)
        return EXIT_SUCCESS;

    AUTO_FREE char *message = text_escape(failure_message());
    fprintf(stderr, "%s\n", message);
    return EXIT_FAILURE;
}
