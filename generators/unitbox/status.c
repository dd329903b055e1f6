#include <pwd.h>

#include "base/alloc.h"
#include "base/text.h"
#include "plan/plan.h"
#include "report.h"
#include "verb.h"

static void print_state(const Run *run) {
    uint64_t ended = run_has_ended(run) ? run->ended : now_usec(CLOCK_REALTIME);
    Formatted took = format_duration(ended > run->started ? ended - run->started : 0);

    printf("%11s: %s%s%s", "State", report_state_colour(run), run_state(run), colour(COLOUR_OFF));
    if (!run_has_ended(run)) {
        printf(" since %s; for %s\n", format_timestamp(run->started).text, took.text);
        return;
    }
    printf(" at %s; after %s\n", format_timestamp(ended).text, took.text);
    report_row("Status", "%u (%s)", run->outcome.status, run->outcome.reason);
}

static void print_text(const char *title, const char *text) {
    if (text)
        report_row(title, "%s", text);
}

static void print_figure(const char *title, uint64_t figure, Formatted (*format)(uint64_t)) {
    if (figure != NUMBER_UNKNOWN)
        report_row(title, "%s", format(figure).text);
}

static const char *state_mark(const Run *run) {
    if (!run_has_ended(run))
        return "●";
    return run_has_succeeded(run) ? "○" : "×";
}

static void print_waiting(const Run *run, const json_t *changes) {
    const char *name = json_get_boolean(changes, "superseded") ? run->invocation : run->name;
    Formatted size = format_size(json_get_number(changes, "bytes"));

    if (json_get_boolean(changes, "unsealed"))
        report_row("Waiting", "unsealed, %s; `unitbox diff %s` seals and shows them", size.text, name);
    else
        report_row("Waiting", "%s changed, %s; see `unitbox diff %s`",
                   report_count(json_get_number(changes, "files"), "file").text, size.text, name);
}

static const char *explain_policy_state(const char *state) {
    if (!state)
        return "";
    return streq(state, "changed") ? "; it has changed since, see `unitbox reload`"
                                   : "; partly reloaded, and only a new run gets the rest";
}

static void print_status(const Run *run, const json_t *record) {
    const json_t *changes = json_object_get(record, "changes");
    AUTO_FREE char *command = text_escape(run->command), *unit = plan_unit_name("run", run->name, "service");
    const struct passwd *account = getpwuid(run->caller.uid);

    printf("%s%s%s %s - %s\n", report_state_colour(run), state_mark(run), colour(COLOUR_OFF), run->name,
           command);
    print_state(run);
    report_row("Policy", "%s (%.12s)%s", run->policy, run->policy_hash,
               explain_policy_state(json_get_string(record, "policy_state")));
    report_row("Caller", "%u (%s)", run->caller.uid, account ? account->pw_name : "unknown");
    print_text("Tenant", run->tenant);
    STRV_FOREACH (assignment, &run->parameters)
        print_text("Parameter", assignment);
    print_text("Workspace", run->workspace);
    print_text("Base", run->base);
    print_text("Continues", run->continues);
    print_text("Invocation", run->invocation);
    print_text("Unit", unit);

    print_figure("Tasks", run->usage.tasks, format_number);
    print_figure("Memory", run->usage.memory, format_size);
    print_figure("Peak memory", run->usage.memory_peak, format_size);
    print_figure("CPU", run->usage.cpu_usec, format_duration);
    if (changes)
        print_waiting(run, changes);
    STRV_FOREACH (note, &run->notes)
        print_text("Note", note);
}

static int run(Call *call) {
    CLEANUP(message_clear) Message reply = {0};
    CLEANUP(run_freep) Run *shown = NULL;
    bool as_json = false;

    int r = call_parse(call, (const Option[]){OPTION_JSON(&as_json), {NULL}});
    if (r < 0 || (r = call_about_run(call, "Status", &reply)) < 0)
        return r;

    json_t *record = json_object_get(reply.body, "run");
    r = run_from_json(record, &shown);
    if (r < 0)
        return r;
    if (as_json)
        report_json(record);
    else
        print_status(shown, record);
    return EXIT_SUCCESS;
}

const Verb verb_status = {"status", "RUN", "Show how a run stands", 1, 1, .run = run};
