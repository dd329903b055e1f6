#include "api/api.h"
#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "notices.h"
#include "parameters.h"
#include "relay.h"
#include "report.h"
#include "verb.h"

typedef struct ExecOptions {
    Strv variables;
    const char *folder, *timeout;
    bool pty, pipe;
} ExecOptions;

static int put_timeout(json_t *parameters, const char *text) {
    uint64_t usec;

    if (!text)
        return 0;
    int r = parse_duration(text, &usec);
    if (r < 0)
        return fail_context(r, "--timeout");
    if (usec == 0)
        return fail(EINVAL, "--timeout: no command ends in no time; `infinity` lifts it");
    if (usec != UNLIMITED)
        json_put_number(parameters, "timeout", usec);
    return 0;
}

static void put_terminal_variables(json_t *parameters) {
    CLEANUP(strv_clear) Strv own = {0};

    for (char *const *entry = environ; *entry; entry++)
        if (text_after(*entry, "TERM=") || text_after(*entry, "COLORTERM="))
            strv_add(&own, *entry);
    parameters_put_hex_list(parameters, "callerEnvironment", own.items);
}

static int start(const Call *call, const ExecOptions *options, Message *ret) {
    AUTO_JSON json_t *parameters = must(json_pack("{sb}", "hex", true));
    char *const *command = call->arguments.items + 1;

    int r = parameters_put_variables(parameters, &options->variables);
    if (r < 0 || (r = put_timeout(parameters, options->timeout)) < 0)
        return r;
    json_put_string(parameters, "run", call->arguments.items[0]);
    json_put_string(parameters, "folder", options->folder);
    parameters_put_hex_list(parameters, "command", command + streq(command[0], "--"));
    put_terminal_variables(parameters);
    /* They may be those of another command, which a program that reads the errors could not tell. */
    json_object_set_new(parameters, "refusals", json_boolean(isatty(STDERR_FILENO)));
    parameters_put_streams(parameters, options->pty, options->pipe, false);
    return api_call(connect_to_any_broker(), "Exec", parameters, api_keep_reply, ret);
}

static int start_and_follow(const Call *call, const ExecOptions *options) {
    CLEANUP(message_clear) Message reply = {0};

    relay_block_signals();
    int r = start(call, options, &reply);
    if (r < 0)
        return r;

    Relay relay = {message_peek_fd(&reply, "control"), message_take_fd(&reply, "stdin"),
                   message_take_fd(&reply, "stdout"), message_take_fd(&reply, "stderr"), .run_goes_on = true};
    notices_enable(call->arguments.items[0]);
    r = relay_run(&relay);
    notices_flush();
    AUTO_JSON json_t *ended = relay.record;
    return r < 0 ? r : report_command_end(ended);
}

static int run(Call *call) {
    ExecOptions options = {0};

    int r = call_parse(
        call,
        (const Option[]){
            {"setenv", 'E', "NAME[=VALUE]", "Set a variable, or pass one on", .list = &options.variables},
            {"cwd", 0, "DIR", "Start in this folder of the run", .text = &options.folder},
            {"timeout", 0, "SPAN", "Then kill the command and all that it started", .text = &options.timeout},
            {"pty", 't', NULL, "Give the command a terminal", .flag = &options.pty},
            {"pipe", 'P', NULL, "Give the command pipes", .flag = &options.pipe},
            {NULL},
        });
    if (r >= 0)
        r = start_and_follow(call, &options);
    strv_clear(&options.variables);
    return r;
}

const Verb verb_exec = {"exec",     "RUN COMMAND [ARG...]", "Run another command in a live run", 2,
                        ANY_NUMBER, .takes_command = true,  .failure_status = EXIT_UNITBOX,      .run = run};
