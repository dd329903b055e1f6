#include "api/api.h"
#include "base/alloc.h"
#include "base/fail.h"
#include "notices.h"
#include "parameters.h"
#include "relay.h"
#include "report.h"
#include "verb.h"

/* Undoes what a full-screen program may have set: the alternate screen, colours, a hidden cursor, the
 * scrolling region, and the modes for the mouse, focus, pasting and keys. */
#define RESET                                                                                                \
    "\033[?1049l\033[0m\033[?25h\0337\033[r\0338\033[?1000l\033[?1002l\033[?1003l\033[?1006l\033[?"          \
    "1004l\033[?2004l\033[?1l\033>\033[<u\033[>4m\033[999B\n"

static int run(Call *call) {
    CLEANUP(message_clear) Message reply = {0};
    CLEANUP(run_freep) Run *ended = NULL;

    int r = call_parse(call, (const Option[]){{NULL}});
    if (r < 0)
        return r;
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
        return fail(ENOTTY, "`unitbox attach` needs a terminal");

    AUTO_JSON json_t *parameters = must(json_pack("{so}", "run", json_text(call->arguments.items[0])));
    relay_block_signals();
    r = api_call(connect_to_any_broker(), "Attach", parameters, api_keep_reply, &reply);
    if (r < 0)
        return r;

    Relay relay = {message_peek_fd(&reply, "control"),
                   -1,
                   -1,
                   -1,
                   .run_goes_on = true,
                   .terminal_fd = message_take_fd(&reply, "terminal"),
                   .window_fd = message_take_fd(&reply, "window")};
    notices_enable(call->arguments.items[0]);
    r = relay_run(&relay);
    AUTO_JSON json_t *record = relay.record;
    if (r < 0)
        return r;
    if (!record) {
        fputs(RESET, stdout);
        fflush(stdout);
        notices_flush();
        report_line("detached; `unitbox attach %s` comes back", call->arguments.items[0]);
        return EXIT_SUCCESS;
    }
    r = run_from_json(record, &ended);
    return r < 0 ? r : report_end(ended, false);
}

const Verb verb_attach = {"attach",  "RUN", "Come back to a run's terminal; Ctrl-] three times leaves it",
                          1,         1,     .failure_status = EXIT_UNITBOX,
                          .run = run};
