#include <stdarg.h>

#include "base/alloc.h"
#include "base/text.h"
#include "plan/plan.h"
#include "report.h"
#include "run/record.h"
#include "verb.h"

static PRINTF(2, 3) void row(const char *title, const char *format, ...) {
    char text[4096];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    AUTO_FREE char *escaped = text_escape(text);
    printf("%11s: %s\n", title, escaped);
}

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
    row("Status", "%d (%s)", (int)json_get_number(shown, "status"), json_get_string(shown, "reason"));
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
    json_t *note;
    size_t i;

    printf("%s%s%s %s - %s\n", report_state_colour(shown),
           !record_has_ended(shown)               ? "●"
           : json_get_boolean(shown, "succeeded") ? "○"
                                                  : "×",
           colour(COLOUR_OFF), json_get_string(shown, "run"), command);
    print_state(shown);
    row("Policy", "%s (%.12s)", json_get_string(shown, "policy"), json_get_string(shown, "policy_hash"));
    row("Caller", "%s", format_number(json_get_number(shown, "caller")).text);
    for (i = 0; i < ELEMENTS(texts); i++)
        if (json_get_string(shown, texts[i].member))
            row(texts[i].title, "%s", json_get_string(shown, texts[i].member));
    row("Unit", "%s", unit);

    if (json_object_get(shown, "tasks"))
        row("Tasks", "%s", format_number(json_get_number(shown, "tasks")).text);
    if (json_object_get(shown, "memory"))
        row("Memory", "%s", format_size(json_get_number(shown, "memory")).text);
    if (json_object_get(shown, "memory_peak"))
        row("Peak memory", "%s", format_size(json_get_number(shown, "memory_peak")).text);
    if (json_object_get(shown, "cpu_usec"))
        row("CPU", "%s", format_duration(json_get_number(shown, "cpu_usec")).text);
    if (changes)
        row("Waiting", "%s changed, %s", format_number(json_get_number(changes, "files")).text,
            format_size(json_get_number(changes, "bytes")).text);
    json_array_foreach (json_object_get(shown, "notes"), i, note)
        row("Note", "%s", json_string_value(note));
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
