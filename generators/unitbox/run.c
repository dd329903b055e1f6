#include "run/run.h"
#include "api/api.h"
#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "edited.h"
#include "notices.h"
#include "parameters.h"
#include "relay.h"
#include "report.h"
#include "run/secret.h"
#include "verb.h"

typedef struct RunOptions {
    const char *policy, *name, *tenant, *workspace, *continues, *changes;
    Strv properties, variables, values, secrets;
    bool same_dir, pty, pipe, detach, dry_run, quiet, json;
} RunOptions;

static int parse_options(Call *call, RunOptions *options) {
    return call_parse(
        call,
        (const Option[]){
            {"policy", 0, "NAME|FILE", "The policy; \"default\" grants no network and no credentials",
             .text = &options->policy},
            {"property", 'p', "KEY=VALUE", "Set a key of an unnamed section", .list = &options->properties},
            {"setenv", 'E', "NAME[=VALUE]", "Set a variable, or pass one on", .list = &options->variables},
            {"same-dir", 'd', NULL, "The current folder is the workspace", .flag = &options->same_dir},
            {"workspace", 0, "DIR", "This folder is the workspace", .text = &options->workspace},
            {"continue", 0, "RUN", "Start from the changes that this run left", .text = &options->continues},
            {"changes", 0, "keep|apply|discard", "What becomes of changes to the workspace",
             .text = &options->changes},
            {"unit", 'u', "ID", "The run's name", .text = &options->name},
            {"tenant", 0, "NAME", "Whose data the run handles", .text = &options->tenant},
            OPTION_SET(&options->values),
            {"secret", 0, "NAME=FILE", "Hand in a secret for caller:NAME", .list = &options->secrets},
            {"pty", 't', NULL, "Give the command a terminal", .flag = &options->pty},
            {"pipe", 'P', NULL, "Give the command pipes", .flag = &options->pipe},
            {"detach", 0, NULL, "Print the run's name and return; see attach, logs and exec",
             .flag = &options->detach},
            {"dry-run", 0, NULL, "Print the units and start nothing", .flag = &options->dry_run},
            {"json", 0, NULL, "Print JSON, with --detach or --dry-run", .flag = &options->json},
            {"quiet", 'q', NULL, "Say nothing unless unitbox itself fails", .flag = &options->quiet},
            {NULL},
        });
}

static int check_options(const RunOptions *options) {
    if (options->same_dir && options->workspace)
        return fail(EINVAL, "--same-dir and --workspace both name the workspace; use one");
    if (options->detach && options->pipe)
        return fail(EINVAL, "a detached run has no pipes");
    if (options->json && !options->detach && !options->dry_run)
        return fail(EINVAL, "standard output is the command's, so --json needs --detach or --dry-run");
    return 0;
}

static int check_secret_file(const char *path, const char *workspace) {
    AUTO_FREE char *file = realpath(path, NULL), *folder = workspace ? realpath(workspace, NULL) : NULL;

    if (file && folder && path_is_within(file, folder))
        return fail(EPERM, "--secret: %s is in the workspace, where the agent could read it", path);
    return 0;
}

/* An inherited descriptor is read as it is: a socket, or another user's pipe, cannot be opened again. */
static int read_secret(const char *path, char **ret_text, size_t *ret_size) {
    const char *number = text_after(path, "/dev/fd/") ?: text_after(path, "/proc/self/fd/");
    uint64_t fd = STDIN_FILENO;

    if (streq(path, "/dev/stdin") || (number && parse_number(number, 0, INT32_MAX, &fd) >= 0))
        return fd_read_rest((int)fd, SECRET_SIZE_MAX, ret_text, ret_size);
    return file_read(AT_FDCWD, path, SECRET_SIZE_MAX, ret_text, ret_size);
}

static int put_secrets(json_t *parameters, const Strv *options, const char *workspace) {
    CLEANUP(strv_clear) Strv secrets = {0};

    STRV_FOREACH (option, options) {
        const char *path = strchr(option, '=');
        AUTO_FREE char *text = NULL;
        size_t size;

        /* No message repeats what follows the name, in case it is the secret itself. */
        if (!path)
            return fail(EINVAL, "--secret takes NAME=FILE");
        path++;
        int r = read_secret(path, &text, &size);
        if (r < 0)
            return fail(r, "--secret %.*sFILE: cannot read the file: %m", (int)(path - option), option);
        if (strlen(text) != size)
            return fail(EINVAL, "--secret %.*sFILE: the file is not text", (int)(path - option), option);
        if ((r = check_secret_file(path, workspace)) < 0)
            return r;
        strv_take(&secrets, xasprintf("%.*s%s", (int)(path - option), option, text));
    }
    if (secrets.count > 0)
        parameters_put_hex_list(parameters, "secrets", secrets.items);
    return 0;
}

/* The launcher resolves it. The broker has another current folder, so it is told this one. */
static int put_workspace(json_t *parameters, const char *path, bool remote) {
    AUTO_FREE char *folder = getcwd(NULL, 0);
    bool as_it_is = path[0] == '/' || !*path || !remote;

    if (!as_it_is && !folder)
        return fail(errno, "the workspace: cannot find the current folder: %m");
    AUTO_FREE char *whole = as_it_is ? xstrdup(path) : xasprintf("%s/%s", folder, path);
    if (!text_is_printable(whole))
        return fail(EINVAL, "the workspace: the path %s has a control character or is not UTF-8", whole);
    json_put_string(parameters, "workspace", whole);
    return 0;
}

/* For the relative paths of an own policy. */
static void put_folder(json_t *parameters, const RunOptions *options) {
    bool may_need_it = options->properties.count > 0 || (options->policy && strpbrk(options->policy, "/."));
    AUTO_FREE char *folder = may_need_it && geteuid() != 0 ? getcwd(NULL, 0) : NULL;

    if (folder && text_is_printable(folder))
        json_put_string(parameters, "folder", folder);
}

static int connect_to_broker(void) {
    return geteuid() == 0 ? api_connect_privately() : api_connect();
}

/* Root needs the host's broker only for its pools. Anything that a pool cannot serve, errors included, is
 * left to a private one. */
static bool start_warm_as_root(json_t *parameters, const RunOptions *options, const char *workspace,
                               Message *ret) {
    AUTO_FREE char *mark = xasprintf(POOLED_DIR "/%s", options->policy ?: "default");

    if (options->name || options->dry_run || access(mark, F_OK) < 0)
        return false;
    AUTO_JSON json_t *warm = must(json_copy(parameters));
    json_object_set_new(warm, "warmOnly", json_true());
    if (workspace && put_workspace(warm, workspace, true) < 0)
        return false;
    return api_call(api_connect(), "Start", warm, api_keep_reply, ret) >= 0;
}

static int start(const Call *call, RunOptions *options, Message *ret) {
    AUTO_JSON json_t *parameters = must(json_pack("{sb, sb}", "hex", true, "dryRun", options->dry_run));
    const char *workspace = options->same_dir ? "." : options->workspace;

    int r = parameters_put_variables(parameters, &options->variables);
    if (r < 0 || (workspace && (r = put_workspace(parameters, workspace, geteuid() != 0)) < 0))
        return r;
    if ((r = put_secrets(parameters, &options->secrets, workspace)) < 0)
        return r;
    if (options->values.count > 0)
        parameters_put_hex_list(parameters, "parameters", options->values.items);
    put_folder(parameters, options);
    if (options->changes)
        strv_take(&options->properties, xasprintf("Changes=%s", options->changes));
    parameters_put_hex_list(parameters, "command", call->arguments.items);
    parameters_put_hex_list(parameters, "properties", options->properties.items);
    json_put_string(parameters, "policy", options->policy);
    json_put_string(parameters, "name", options->name);
    json_put_string(parameters, "tenant", options->tenant);
    json_put_string(parameters, "continues", options->continues);
    parameters_put_hex_list(parameters, "callerEnvironment", environ);
    json_object_set_new(parameters, "refusals", json_boolean(!options->quiet));
    parameters_put_streams(parameters, options->pty, options->pipe, options->detach);
    if (geteuid() == 0 && start_warm_as_root(parameters, options, workspace, ret))
        return 0;
    r = api_call(connect_to_broker(), "Start", parameters, api_keep_reply, ret);
    if (r != -EPROTO)
        return r;
    /* In the middle of an upgrade the broker is older, and a run can do without this. */
    json_object_del(parameters, "refusals");
    return api_call(connect_to_broker(), "Start", parameters, api_keep_reply, ret);
}

static void print_units(json_t *units) {
    const char *name, *gap = "";
    json_t *lines, *line;
    size_t i;

    json_object_foreach (units, name, lines) {
        printf("%s%s# %s%s\n", gap, colour(COLOUR_BOLD), name, colour(COLOUR_OFF));
        json_array_foreach (lines, i, line)
            puts(json_string_value(line));
        gap = "\n";
    }
}

/* `record` is what the supervisor sent last, or NULL if it hung up without. */
static int find_end(json_t *record, const Run *begun, Run **ret) {
    AUTO_JSON json_t *parameters = must(json_pack("{ss}", "run", begun->invocation));
    CLEANUP(message_clear) Message waited = {0};

    if (record)
        return run_from_json(record, ret);
    int r = api_call(connect_to_broker(), "Wait", parameters, api_keep_reply, &waited);
    if (r < 0)
        return r;
    return run_from_json(json_object_get(waited.body, "run"), ret);
}

static int follow(Message *reply, const Run *begun, bool quiet) {
    CLEANUP(run_freep) Run *ended = NULL;
    Relay relay = {message_peek_fd(reply, "control"), message_take_fd(reply, "stdin"),
                   message_take_fd(reply, "stdout"), message_take_fd(reply, "stderr")};

    if (!quiet)
        notices_enable(begun->name);
    int relayed = relay_run(&relay);
    if (relayed < 0)
        report_line("%s", failure_message());

    AUTO_JSON json_t *record = relay.record;
    int r = find_end(record, begun, &ended);
    if (r < 0)
        return r;

    int status = report_end(ended, quiet);
    if (ended->outcome.cause == CAUSE_EXITED && status != 0 && !quiet)
        report_edited_settings(ended);
    if (relay.saw_nested_sandbox && !begun->nested_sandbox && !quiet)
        report_line("run %s: to let it make a sandbox of its own, set NestedSandbox=yes", begun->name);
    if (relay.saw_tracer && !quiet)
        report_line("run %s: to let it use strace, add SystemCallFilter=ptrace", begun->name);
    if (relay.sought_port && !quiet)
        report_line("run %s: its localhost is its own; to reach the host's port %u, add HostPort=%u",
                    begun->name, relay.sought_port, relay.sought_port);
    if (relayed < 0 && status == 0)
        report_line("run %s had succeeded by then", begun->name);
    return relayed < 0 ? EXIT_UNITBOX : status;
}

static int report_detached(const json_t *record, const Run *run, const RunOptions *options) {
    if (!run_has_ended(run)) {
        if (options->json)
            report_json(record);
        else
            puts(run->name);
        return EXIT_SUCCESS;
    }

    /* Its own words have gone to the journal. */
    if (run->outcome.status == EXIT_NOT_FOUND)
        report_line("%s: not found in the run", run->program);
    if (run->outcome.status == EXIT_CANNOT_RUN)
        report_line("%s: cannot be run", run->program);
    return report_end(run, options->quiet);
}

static int start_and_follow(const Call *call, RunOptions *options) {
    CLEANUP(message_clear) Message reply = {0};
    CLEANUP(run_freep) Run *begun = NULL;

    if (!options->detach && !options->dry_run)
        relay_block_signals();
    int r = start(call, options, &reply);
    if (r < 0)
        return r;
    if (options->dry_run) {
        json_t *units = json_object_get(reply.body, "units");

        if (options->json)
            report_json(units);
        else
            print_units(units);
        return EXIT_SUCCESS;
    }

    json_t *record = json_object_get(reply.body, "run");
    r = run_from_json(record, &begun);
    if (r < 0)
        return r;
    return options->detach ? report_detached(record, begun, options) : follow(&reply, begun, options->quiet);
}

static int run(Call *call) {
    RunOptions options = {0};

    int r = parse_options(call, &options);
    if (r >= 0 && call->arguments.count == 0 && !options.detach)
        r = fail(EINVAL,
                 "usage: unitbox run [OPTION...] [--] COMMAND [ARG...]; only --detach needs no command");
    if (r >= 0 && (r = check_options(&options)) >= 0)
        r = start_and_follow(call, &options);
    strv_clear(&options.variables);
    strv_clear(&options.values);
    strv_clear(&options.secrets);
    strv_clear(&options.properties);
    return r;
}

const Verb verb_run = {
    "run",      "[--] COMMAND [ARG...]", "Run a command under a policy", 0,
    ANY_NUMBER, .takes_command = true,   .failure_status = EXIT_UNITBOX, .run = run,
};
