#include "report.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "missing.h"
#include "notices.h"

const char *colour(const char *code) {
    static int wanted = -1;

    if (wanted < 0) {
        const char *off = getenv("NO_COLOR"), *terminal = getenv("TERM");
        wanted = !(off && *off) && !(terminal && streq(terminal, "dumb")) && isatty(STDOUT_FILENO);
    }
    return wanted ? code : "";
}

char *report_format(const char *format, va_list arguments) {
    AUTO_FREE char *text = NULL;

    int r = vasprintf(&text, format, arguments);
    return text_escape(must(r < 0 ? NULL : text));
}

void report_line(const char *format, ...) {
    va_list arguments;

    va_start(arguments, format);
    AUTO_FREE char *text = report_format(format, arguments);
    va_end(arguments);
    fprintf(stderr, "unitbox: %s\n", text);
}

void report_row(const char *title, const char *format, ...) {
    va_list arguments;

    va_start(arguments, format);
    AUTO_FREE char *text = report_format(format, arguments);
    va_end(arguments);
    printf("%11s: %s\n", title, text);
}

Formatted report_count(uint64_t count, const char *noun) {
    Formatted result;

    snprintf(result.text, sizeof(result.text), "%ju %s%s", (uintmax_t)count, noun, count == 1 ? "" : "s");
    return result;
}

void report_json(const json_t *value) {
    json_dumpf(value, stdout, JSON_ENSURE_ASCII | (isatty(STDOUT_FILENO) ? JSON_INDENT(2) : JSON_COMPACT));
    putchar('\n');
}

int report_end(const Run *run, bool quiet) {
    const Outcome *outcome = &run->outcome;

    if (outcome->cause == CAUSE_NOT_STARTED)
        report_line("run %s did not start: %s", run->name, outcome->reason);
    else if (outcome->cause != CAUSE_EXITED && outcome->cause != CAUSE_SIGNAL &&
             outcome->cause != CAUSE_CLOSED &&
             (!quiet || outcome->status == EXIT_UNITBOX || outcome->cause == CAUSE_HELPER_FAILED))
        report_line("run %s ended: %s", run->name, outcome->reason);
    if (!quiet)
        STRV_FOREACH (note, &run->notes)
            if (!notices_have_shown(note))
                report_line("run %s: %s", run->name, note);
    if (outcome->status == EXIT_NOT_FOUND && outcome->cause == CAUSE_EXITED && !quiet)
        report_missing_program(run);
    return (int)outcome->status;
}

int report_command_end(const json_t *ended) {
    const char *cause = json_get_string(ended, "cause");

    if (!cause || !json_is_integer(json_object_get(ended, "status")))
        return fail(EPIPE, "the run was lost before the command had ended");
    if (!streq(cause, cause_name(CAUSE_EXITED)) && !streq(cause, cause_name(CAUSE_SIGNAL)))
        report_line("the command ended: %s", json_get_string(ended, "reason"));
    return (int)json_get_number(ended, "status");
}

const char *report_state_colour(const Run *run) {
    if (!run_has_ended(run))
        return colour(COLOUR_GREEN);
    return colour(run_has_succeeded(run) ? "" : COLOUR_RED);
}
