#include "report.h"

#include <locale.h>

#include "base/alloc.h"
#include "base/text.h"
#include "missing.h"
#include "run/outcome.h"
#include "run/record.h"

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

int report_end(const json_t *record, bool quiet) {
    const char *run = json_get_string(record, "run"), *reason = json_get_string(record, "reason");
    int status = (int)json_get_number(record, "status");
    json_t *note;
    size_t i;

    if (outcome_is(record, CAUSE_NOT_STARTED))
        report_line("run %s did not start: %s", run, reason);
    else if (!outcome_is(record, CAUSE_EXITED) && !outcome_is(record, CAUSE_SIGNAL) &&
             (!quiet || status == EXIT_UNITBOX))
        report_line("run %s ended: %s", run, reason);
    if (!quiet)
        json_array_foreach (json_object_get(record, "notes"), i, note)
            report_line("run %s: %s", run, json_string_value(note));
    if (status == EXIT_NOT_FOUND && outcome_is(record, CAUSE_EXITED) && !quiet)
        report_missing_program(record);
    return status;
}

const char *report_state_colour(const json_t *record) {
    return colour(!record_has_ended(record)               ? COLOUR_GREEN
                  : json_get_boolean(record, "succeeded") ? ""
                                                          : COLOUR_RED);
}

struct libscols_table *table_new(const char *const *titles) {
    struct libscols_table *table = must(scols_new_table());

    /* For the width of characters. */
    setlocale(LC_CTYPE, "C.UTF-8");
    /* table_add() escapes. */
    scols_table_enable_noencoding(table, true);
    scols_table_enable_colors(table, *colour(COLOUR_OFF));
    for (; *titles; titles++) {
        struct libscols_column *column =
            must(scols_table_new_column(table, *titles, 0, titles[1] ? 0 : SCOLS_FL_TRUNC));
        scols_cell_set_color(scols_column_get_header(column), COLOUR_UNDERLINE);
    }
    return table;
}

struct libscols_line *table_add(struct libscols_table *table, const char *const *cells) {
    struct libscols_line *line = must(scols_table_new_line(table, NULL));

    for (size_t i = 0; i < scols_table_get_ncols(table); i++) {
        AUTO_FREE char *escaped = text_escape(cells[i] ? cells[i] : "-");
        scols_line_set_data(line, i, escaped);
    }
    return line;
}
