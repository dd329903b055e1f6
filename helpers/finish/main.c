/* unitbox-finish: the root stage that systemd runs however the run ended, once all its processes are dead. It
 * is the one way out: nothing under the agent's user reports on a run. */

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/socket.h>
#include <systemd/sd-daemon.h>
#include <systemd/sd-journal.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "finish.h"
#include "run/outcome.h"
#include "run/output.h"
#include "run/record.h"

static void drain_output(Shelf *shelf) {
    AUTO_CLOSE int output = shelf_take_fd(shelf, "output"), journal = shelf_take_fd(shelf, "journal");
    uint64_t cost = 0;

    while (output >= 0 && journal >= 0 && output_move(output, journal, &cost) > 0)
        ;
}

static int finish(Stage *stage) {
    CLEANUP(shelf_clear) Shelf shelf;

    shelf_collect(&shelf);
    if (stage_is_standby(stage)) {
        live_file_remove(json_get_string(stage->record, "invocation"));
        return 0;
    }
    drain_output(&shelf);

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

/* The unit's stop time-out is the agent's few seconds of grace; sealing may take far longer. */
static void ask_for_time(void) {
    sd_notify(false, "EXTEND_TIMEOUT_USEC=3600000000");
}

/* A daemon-reload forgets the time that was asked for. systemd then sends SIGTERM, and waits once more. */
static void *ask_again_at_sigterm(void *signals) {
    for (int number; sigwait(signals, &number) == 0;)
        ask_for_time();
    return NULL;
}

int main(void) {
    CLEANUP(stage_deinit) Stage stage;
    static sigset_t signals;
    pthread_t thread;

    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    ask_for_time();

    /* The thread stays in the namespace that systemd made, which spares this one the wait for its end. */
    if (pthread_create(&thread, NULL, ask_again_at_sigterm, &signals) == 0)
        pthread_detach(thread);
    unshare(CLONE_FS);
    if (stage_init(&stage, "finish", 0) >= 0 && finish(&stage) >= 0)
        return EXIT_SUCCESS;

    AUTO_FREE char *message = text_escape(failure_message());
    sd_journal_print(LOG_ERR, "%s", message);
    return EXIT_FAILURE;
}
