#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <syslog.h>

#include "api/api.h"
#include "audit/reader.h"
#include "audit/verify/verify.h"
#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/quantity.h"
#include "base/text.h"
#include "ocsf.h"
#include "report.h"
#include "summary.h"
#include "verb.h"
#include "verification.h"

typedef enum Output {
    OUTPUT_SHORT,
    OUTPUT_JSON,
    OUTPUT_OCSF
} Output;

typedef struct Timeline {
    Output output;
    bool names_runs, lists_runs, summary_only;
    json_t *verification; /* from the last reply */
    size_t count;
    Summary summary;
} Timeline;

static void timeline_clear(Timeline *timeline) {
    summary_clear(&timeline->summary);
    json_decref(timeline->verification);
}

static const char *event_colour(const json_t *entry, const char *event) {
    if (streq(event, "policy-change") || streq(event, "ask") || streq(event, "answer"))
        return COLOUR_YELLOW;
    if (audit_number(entry, "PRIORITY") <= LOG_NOTICE)
        return COLOUR_RED;
    return streq(event, "start") || streq(event, "exit") ? COLOUR_BOLD : "";
}

/* Makes an entry that stands for many requests stand for those that were selected. */
static void keep_selected_paths(json_t *entry) {
    json_t *selected = json_object_get(entry, "__PATH"), *path;
    CLEANUP(strv_clear) Strv paths = {0};
    size_t i;

    if (!selected)
        return;
    json_array_foreach (selected, i, path)
        strv_add(&paths, json_string_value(path));

    AUTO_FREE char *list = strv_join(&paths, " ");
    AUTO_FREE char *message = xasprintf("%s, among them %s", json_get_string(entry, "MESSAGE"), list);
    json_put_string(entry, "MESSAGE", message);
    json_put_string(entry, "UNITBOX_COUNT", format_number(paths.count).text);
    json_object_set(entry, "UNITBOX_PATH", selected);
}

static void show(Timeline *timeline, json_t *entry) {
    const char *event = json_get_string(entry, "UNITBOX_EVENT");
    uint64_t usec = audit_number(entry, "__REALTIME_TIMESTAMP");
    time_t seconds = (time_t)(usec / USEC_PER_SEC);
    char clock[32] = "";
    struct tm local;

    timeline->count++;
    if (timeline->output == OUTPUT_JSON) {
        json_dumpf(entry, stdout, JSON_COMPACT | JSON_ENSURE_ASCII);
        putchar('\n');
        return;
    }

    keep_selected_paths(entry);
    if (timeline->output == OUTPUT_OCSF) {
        ocsf_print(entry);
        return;
    }

    summary_add(&timeline->summary, entry);
    if (timeline->lists_runs)
        summary_add_to_run(&timeline->summary, entry);
    if (timeline->summary_only)
        return;
    if (localtime_r(&seconds, &local))
        strftime(clock, sizeof(clock), "%b %d %H:%M:%S", &local);
    printf("%s.%03u ", clock, (unsigned)(usec % USEC_PER_SEC / USEC_PER_MSEC));
    if (timeline->names_runs)
        printf("%-8s ", json_get_string(entry, "UNITBOX_RUN"));
    printf("%s%-13s%s %s\n", colour(event_colour(entry, event)), event, colour(COLOUR_OFF),
           json_get_string(entry, "MESSAGE"));
}

static int show_batch(Message *reply, void *userdata) {
    Timeline *timeline = userdata;
    json_t *entry;
    size_t i;

    timeline->verification =
        timeline->verification ?: json_incref(json_object_get(reply->body, "verification"));
    json_array_foreach (json_object_get(reply->body, "entries"), i, entry)
        show(timeline, entry);
    return fflush(stdout) == 0 ? 0 : fail(errno, "cannot write to standard output: %m");
}

/* Otherwise `audit --follow | grep -q` would last until the next entry, which may never come. */
static void *end_with_reader(void *unused) {
    if (TEMP_FAILURE_RETRY(poll(&(struct pollfd){STDOUT_FILENO, 0}, 1, -1)) > 0)
        raise(SIGPIPE);
    return NULL;
}

static int put_time(json_t *parameters, const char *name, const char *text) {
    uint64_t usec = 0;

    int r = text ? parse_timestamp(text, now_usec(CLOCK_REALTIME), &usec) : 0;
    json_put_number(parameters, name, usec);
    return r < 0 ? fail_context(r, "--%s", name) : 0;
}

/* Each item of `list` goes after `prefix`. */
static int put_list(json_t *parameters, const char *name, const char *prefix, const Strv *list) {
    if (list->count > 0 && !json_object_get(parameters, name))
        json_object_set_new(parameters, name, json_array());
    STRV_FOREACH (item, list)
        if (json_array_append_new(json_object_get(parameters, name), json_sprintf("%s%s", prefix, item)) < 0)
            return fail(EINVAL, "an argument is not UTF-8");
    return 0;
}

static int choose_output(const char *name, bool as_json, Timeline *timeline) {
    if (!name)
        name = as_json ? "json" : "short";
    if (as_json && !streq(name, "json"))
        return fail(EINVAL, "--json is --output json, not %s", name);
    if (streq(name, "json"))
        timeline->output = OUTPUT_JSON;
    else if (streq(name, "ocsf"))
        timeline->output = OUTPUT_OCSF;
    else if (!streq(name, "short"))
        return fail(EINVAL, "--output takes short, json or ocsf, not '%s'", name);
    if (timeline->output != OUTPUT_SHORT && timeline->summary_only)
        return fail(EINVAL, "%s%s prints entries, and no summary", as_json ? "--" : "--output ", name);
    return 0;
}

static int print_public_keys(void) {
    AUTO_FREE char *lines = NULL;

    if (geteuid() != 0)
        return fail(EPERM, "--public-key needs root");
    int r = audit_public_keys(&lines);
    if (r < 0)
        return r;
    fputs(lines, stdout);
    return EXIT_SUCCESS;
}

/* Takes `given`. */
static int verify(json_t *given, const char *keys_path, Timeline *timeline) {
    AUTO_JSON json_t *parameters = given;
    bool is_local = json_get_string(parameters, "directory");
    AUTO_FREE char *keys = NULL;

    if (json_get_boolean(parameters, "follow") || timeline->summary_only || timeline->output == OUTPUT_OCSF)
        return fail(EINVAL,
                    "--verify prints no entries, so it goes with neither --follow, --summary nor OCSF");
    int r = keys_path ? file_read(AT_FDCWD, keys_path, 16 * MIB, &keys, NULL) : 0;
    if (r < 0)
        return fail_context(r, "--keys");
    if (keys && json_object_set_new(parameters, "keys", json_string(keys)) < 0)
        return fail(EINVAL, "--keys: %s is not UTF-8", keys_path);
    json_object_set_new(parameters, "verify", json_true());
    r = api_stream("Audit", TAKE(parameters), is_local, show_batch, timeline);
    if (r < 0)
        return r;
    return verification_print(timeline->verification, timeline->output == OUTPUT_JSON);
}

static int run(Call *call) {
    const char *policy = NULL, *tenant = NULL, *since = NULL, *until = NULL, *directory = NULL;
    const char *output = NULL, *keys = NULL;
    CLEANUP(strv_clear) Strv hosts = {0}, paths = {0}, assignments = {0}, matches = {0};
    bool follow = false, refusals = false, as_json = false, verifies = false, prints_key = false;
    CLEANUP(timeline_clear) Timeline timeline = {0};

    int r = call_parse(
        call,
        (const Option[]){
            {"follow", 'f', NULL, "Go on until the run ends", .flag = &follow},
            {"refusals", 0, NULL, "Only what was refused", .flag = &refusals},
            {"summary", 0, NULL, "Only the summary", .flag = &timeline.summary_only},
            {"policy", 0, "NAME", "Only runs of this policy", .text = &policy},
            {"tenant", 0, "NAME", "Only runs for this tenant", .text = &tenant},
            {"set", 0, "NAME=VALUE", "Only runs with this value of a parameter", .list = &assignments},
            {"host", 0, "HOST", "Only what concerns this host, or *.DOMAIN", .list = &hosts},
            {"path", 0, "PREFIX", "Only requests for this path or below it", .list = &paths},
            {"match", 0, "FIELD=VALUE", "Only entries with this field", .list = &matches},
            {"since", 'S', "TIME", "From a time such as \"2027-01-31 09:00\", today or -2h", .text = &since},
            {"until", 'U', "TIME", "Up to a time", .text = &until},
            {"directory", 'D', "DIR", "Read the journal files in a folder", .text = &directory},
            {"output", 'o', "short|json|ocsf", "A timeline, or an object a line", .text = &output},
            {"json", 0, NULL, "The same as --output json", .flag = &as_json},
            {"verify", 0, NULL, "Check that nothing is missing, changed or added", .flag = &verifies},
            {"keys", 0, "FILE", "The public keys of the nodes in --directory", .text = &keys},
            {"public-key", 0, NULL, "Print this host's lines for that file", .flag = &prints_key},
            {NULL},
        });
    if (r < 0 || (r = choose_output(output, as_json, &timeline)) < 0)
        return r;

    if (keys && (!verifies || !directory))
        return fail(EINVAL, "--keys goes with --verify and --directory");
    if (prints_key && (verifies || directory || call->arguments.count > 0))
        return fail(EINVAL, "--public-key stands alone");
    if (prints_key)
        return print_public_keys();

    const char *name = call->arguments.count > 0 ? call->arguments.items[0] : NULL;
    AUTO_JSON json_t *parameters =
        json_pack("{ss?, ss?, ss?, ss*, sb, sb}", "run", name, "policy", policy, "tenant", tenant,
                  "directory", directory, "follow", follow, "refusals", refusals);
    if ((r = put_time(parameters, "since", since)) < 0 || (r = put_time(parameters, "until", until)) < 0)
        return r;

    if ((r = put_list(parameters, "hosts", "", &hosts)) < 0 ||
        (r = put_list(parameters, "paths", "", &paths)) < 0 ||
        (r = put_list(parameters, "matches", "PARAMETER_", &assignments)) < 0 ||
        (r = put_list(parameters, "matches", "", &matches)) < 0)
        return r;

    if (verifies)
        return verify(TAKE(parameters), keys, &timeline);

    bool searches = hosts.count + paths.count + assignments.count + matches.count > 0;
    bool whole = name && !policy && !tenant && !since && !until && !refusals && !searches;
    timeline.lists_runs = searches && !name;
    timeline.names_runs = !name;
    pthread_t watcher;
    if (follow && pthread_create(&watcher, NULL, end_with_reader, NULL) == 0)
        pthread_detach(watcher);
    r = api_stream("Audit", TAKE(parameters), directory, show_batch, &timeline);
    if (r >= 0 && timeline.count > 0 && timeline.output == OUTPUT_SHORT) {
        summary_print_runs(&timeline.summary, !directory);
        summary_print(&timeline.summary, refusals);
    }
    verification_warn(timeline.verification);
    if (r < 0 || timeline.count > 0)
        return r;
    if (whole)
        return fail(ENOENT, "the journal holds no entry of this run");
    if (timeline.output == OUTPUT_SHORT)
        report_line("no entry matches");
    return EXIT_SUCCESS;
}

const Verb verb_audit = {"audit", "[RUN]", "Show what runs did and were refused", 0, 1, .run = run};
