#include <pwd.h>

#include "base/alloc.h"
#include "base/text.h"
#include "plan/plan.h"
#include "report.h"
#include "run/record.h"
#include "verb.h"

static void print_state(const json_t *shown) {
    uint64_t started = json_get_number(shown, "started"), now = now_usec(CLOCK_REALTIME);
    uint64_t ended = record_has_ended(shown) ? json_get_number(shown, "ended") : now;
    Formatted took = format_duration(ended > started ? ended - started : 0);

    printf("%11s: %s%s%s", "State", report_state_colour(shown), record_state(shown), colour(COLOUR_OFF));
    if (!record_has_ended(shown)) {
        printf(" since %s; for %s\n", format_timestamp(started).text, took.text);
        return;
    }
    printf(" at %s; after %s\n", format_timestamp(ended).text, took.text);
    report_row("Status", "%d (%s)", (int)json_get_number(shown, "status"), json_get_string(shown, "reason"));
}

static void print_status(const json_t *shown, const char *unit) {
    static const struct {
        const char *title, *member;
    } texts[] = {{"Tenant", "tenant"},
                 {"Workspace", "workspace"},
                 {"Base", "base"},
                 {"Continues", "continues"},
                 {"Invocation", "invocation"}};
    const json_t *changes = json_object_get(shown, "changes");
    AUTO_FREE char *command = text_escape(json_get_string(shown, "command"));
    uid_t caller = (uid_t)json_get_number(shown, "caller");
    const struct passwd *account = getpwuid(caller);
    json_t *note;
    size_t i;

    printf("%s%s%s %s - %s\n", report_state_colour(shown),
           !record_has_ended(shown)               ? "●"
           : json_get_boolean(shown, "succeeded") ? "○"
                                                  : "×",
           colour(COLOUR_OFF), json_get_string(shown, "run"), command);
    print_state(shown);
    report_row("Policy", "%s (%.12s)", json_get_string(shown, "policy"),
               json_get_string(shown, "policy_hash"));
    report_row("Caller", "%u (%s)", caller, account ? account->pw_name : "unknown");
    for (i = 0; i < ELEMENTS(texts); i++)
        if (json_get_string(shown, texts[i].member))
            report_row(texts[i].title, "%s", json_get_string(shown, texts[i].member));
    report_row("Unit", "%s", unit);

    if (json_object_get(shown, "tasks"))
        report_row("Tasks", "%s", format_number(json_get_number(shown, "tasks")).text);
    if (json_object_get(shown, "memory"))
        report_row("Memory", "%s", format_size(json_get_number(shown, "memory")).text);
    if (json_object_get(shown, "memory_peak"))
        report_row("Peak memory", "%s", format_size(json_get_number(shown, "memory_peak")).text);
    if (json_object_get(shown, "cpu_usec"))
        report_row("CPU", "%s", format_duration(json_get_number(shown, "cpu_usec")).text);
    if (changes)
        report_row("Waiting", "%s changed, %s; see `unitbox diff %s`",
                   report_count(json_get_number(changes, "files"), "file").text,
                   format_size(json_get_number(changes, "bytes")).text, json_get_string(shown, "run"));
    json_array_foreach (json_object_get(shown, "notes"), i, note)
        report_row("Note", "%s", json_string_value(note));
}

static int run(Call *call) {
    CLEANUP(message_clear) Message reply = {0};
    bool as_json = false;

    int r = call_parse(call, (const Option[]){OPTION_JSON(&as_json), {NULL}});
    if (r < 0 || (r = call_about_run(call, "Status", &reply)) < 0)
        return r;

    const json_t *shown = json_object_get(reply.body, "run");
    AUTO_FREE char *unit = plan_unit_name("run", json_get_string(shown, "run"), "service");
    if (as_json)
        report_json(shown);
    else
        print_status(shown, unit);
    return EXIT_SUCCESS;
}

const Verb verb_status = {"status", "RUN", "Show how a run stands", 1, 1, .run = run};
