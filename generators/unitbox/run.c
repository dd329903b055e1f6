#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "relay.h"
#include "report.h"
#include "run/launch.h"
#include "run/outcome.h"
#include "run/record.h"
#include "verb.h"

typedef struct RunOptions {
    RunRequest request;
    Strv variables;
    const char *changes;
    bool same_dir, pty, pipe, detach, dry_run, quiet, json;
} RunOptions;

static int parse_options(Call *call, RunOptions *options) {
    RunRequest *request = &options->request;

    return call_parse(
        call,
        (const Option[]){
            {"policy", 0, "NAME|FILE", "The policy; \"default\" grants no network and no credentials",
             .text = &request->policy.policy},
            {"property", 'p', "KEY=VALUE", "Set a key of an unnamed section",
             .list = &request->policy.properties},
            {"setenv", 'E', "NAME[=VALUE]", "Set a variable, or pass one on", .list = &options->variables},
            {"same-dir", 'd', NULL, "The current folder is the workspace", .flag = &options->same_dir},
            {"workspace", 0, "DIR", "This folder is the workspace", .text = &request->workspace},
            {"continue", 0, "RUN", "Start from the changes that this run left", .text = &request->continues},
            {"changes", 0, "keep|apply|discard", "What becomes of changes to the workspace",
             .text = &options->changes},
            {"unit", 'u', "ID", "The run's name", .text = &request->name},
            {"tenant", 0, "NAME", "Whose data the run handles", .text = &request->policy.tenant},
            {"pty", 't', NULL, "Give the command a terminal", .flag = &options->pty},
            {"pipe", 'P', NULL, "Give the command pipes", .flag = &options->pipe},
            {"detach", 0, NULL, "Print the run's name and return; output goes to the journal",
             .flag = &options->detach},
            {"dry-run", 0, NULL, "Print the units and start nothing", .flag = &options->dry_run},
            {"json", 0, NULL, "Print JSON, with --detach or --dry-run", .flag = &options->json},
            {"quiet", 'q', NULL, "Say nothing unless unitbox itself fails", .flag = &options->quiet},
            {NULL},
        });
}

static int resolve_variables(RunOptions *options) {
    STRV_FOREACH (variable, &options->variables) {
        AUTO_FREE char *name = xstrndup(variable, strcspn(variable, "="));

        if (!variable_name_is_valid(name))
            return fail(EINVAL, "-E: '%s' is not a variable's name", name);
        if (strchr(variable, '='))
            strv_add(&options->request.environment, variable);
        else if (getenv(name))
            strv_take(&options->request.environment, xasprintf("%s=%s", name, getenv(name)));
    }
    return 0;
}

static bool same_file(int a, int b) {
    struct stat x, y;
    return fstat(a, &x) == 0 && fstat(b, &y) == 0 && x.st_dev == y.st_dev && x.st_ino == y.st_ino;
}

static Streams choose_streams(const RunOptions *options) {
    bool interactive = isatty(STDOUT_FILENO) && isatty(STDERR_FILENO) && tcgetpgrp(STDIN_FILENO) == getpgrp();

    if (options->detach)
        return STREAMS_JOURNAL;
    /* Both options together mean what neither does, as with systemd-run. */
    if (options->pty == options->pipe ? interactive : options->pty)
        return STREAMS_TERMINAL;
    return same_file(STDOUT_FILENO, STDERR_FILENO) ? STREAMS_MERGED_PIPES : STREAMS_PIPES;
}

static int make_request(Call *call, RunOptions *options) {
    RunRequest *request = &options->request;

    int r = parse_options(call, options);
    if (r < 0 || (r = resolve_variables(options)) < 0)
        return r;
    if (options->same_dir && request->workspace)
        return fail(EINVAL, "--same-dir and --workspace both name the workspace; use one");
    if (options->detach && (options->pty || options->pipe))
        return fail(EINVAL, "a detached run has neither a terminal nor pipes");
    if (options->json && !options->detach && !options->dry_run)
        return fail(EINVAL, "standard output is the command's, so --json needs --detach or --dry-run");

    if (options->same_dir)
        request->workspace = ".";
    if (options->changes)
        strv_take(&request->policy.properties, xasprintf("Changes=%s", options->changes));
    request->command = call->arguments;
    request->caller = call->caller;
    request->caller_environment = environ;
    request->streams = choose_streams(options);
    if (request->streams == STREAMS_TERMINAL && ioctl(STDOUT_FILENO, TIOCGWINSZ, &request->window) < 0)
        request->window = (struct winsize){.ws_row = 24, .ws_col = 80};
    return 0;
}

static void print_plan(const Plan *plan, bool as_json) {
    AUTO_JSON json_t *units = must(json_object());

    for (size_t i = 0; i < plan->count; i++) {
        const Unit *unit = plan->units[i];
        CLEANUP(strv_clear) Strv lines = {0};

        for (size_t j = 0; j < unit->count; j++)
            strv_take(&lines, text_escape(unit->properties[j].line));
        describe_words(units, unit->name, &lines);

        AUTO_FREE char *text = strv_join(&lines, "\n");
        if (!as_json)
            printf("%s%s# %s%s\n%s\n", i ? "\n" : "", colour(COLOUR_BOLD), unit->name, colour(COLOUR_OFF),
                   text);
    }
    if (as_json)
        report_json(units);
}

static int follow(Launch *launch, const RunOptions *options) {
    AUTO_JSON json_t *record = NULL;
    Relay relay = {
        launch->line_fd,
        launch->caller_fd,
        take_fd(&launch->stdin_fd),
        take_fd(&launch->stdout_fd),
        take_fd(&launch->stderr_fd),
        .until_started = options->detach,
    };

    int relayed = relay_run(&relay);
    if (relayed < 0)
        report_line("%s", failure_message());
    if (options->detach && relay.started) {
        if (options->json)
            report_json(launch->record);
        else
            puts(json_get_string(launch->record, "run"));
        return EXIT_SUCCESS;
    }

    record = json_incref(launch->record);
    int r = record_wait(&record);
    if (r < 0)
        return r;

    int status = report_end(record, options->quiet);
    if (relay.saw_nested_sandbox && !launch->policy->process.nested_sandbox && !options->quiet)
        report_line("run %s: to let it make a sandbox of its own, set NestedSandbox=yes",
                    json_get_string(record, "run"));
    return relayed < 0 && status == 0 ? EXIT_UNITBOX : status;
}

static int launch_and_follow(const RunOptions *options) {
    CLEANUP(launch_deinit) Launch launch;

    int r = launch_prepare(&launch, &options->request);
    if (r < 0)
        return r;
    if (options->dry_run) {
        print_plan(&launch.plan, options->json);
        return EXIT_SUCCESS;
    }

    relay_block_signals();
    r = launch_start(&launch);
    return r < 0 ? r : follow(&launch, options);
}

static int run(Call *call) {
    RunOptions options = {.request.policy.policy = "default"};

    int r = make_request(call, &options);
    if (r >= 0)
        r = launch_and_follow(&options);
    strv_clear(&options.variables);
    strv_clear(&options.request.environment);
    strv_clear(&options.request.policy.properties);
    return r;
}

const Verb verb_run = {
    "run",      "[--] COMMAND [ARG...]", "Run a command under a policy", 1,
    ANY_NUMBER, .takes_command = true,   .failure_status = EXIT_UNITBOX, .run = run,
};
