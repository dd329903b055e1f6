#include "run/outcome.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/quantity.h"
#include "base/text.h"
#include "run/record.h"

static const char *const causes[] = {
    [CAUSE_EXITED] = "exited",
    [CAUSE_SIGNAL] = "signal",
    [CAUSE_OUT_OF_MEMORY] = "out-of-memory",
    [CAUSE_TIME_LIMIT] = "time-limit",
    [CAUSE_STOPPED] = "stopped",
    [CAUSE_CALLER_GONE] = "caller-gone",
    [CAUSE_DISK_FULL] = "disk-full",
    [CAUSE_OUTPUT_LIMIT] = "output-limit",
    [CAUSE_NOT_STARTED] = "not-started",
    [CAUSE_HELPER_FAILED] = "helper-failed",
    [CAUSE_LOST] = "lost",
};

void outcome_set(json_t *record, Cause cause, int status, const char *format, ...) {
    char text[2048];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    AUTO_FREE char *reason = text_escape(text);
    json_put_number(record, "status", (uint64_t)status);
    json_put_string(record, "cause", causes[cause]);
    json_put_string(record, "reason", reason);
    json_object_set_new(record, "succeeded", json_boolean(cause == CAUSE_EXITED && status == 0));
}

bool outcome_is(const json_t *record, Cause cause) {
    const char *name = json_get_string(record, "cause");
    return name && streq(name, causes[cause]);
}

static const char *number_field(const json_t *record, const char *key, Formatted *buffer) {
    *buffer = format_number(json_get_number(record, key));
    return json_object_get(record, key) ? buffer->text : NULL;
}

static int audit_exit(const json_t *record, Audit *audit) {
    Formatted status, memory, cpu, kills;
    uint64_t killed = json_get_number(record, "oom_kills");

    return audit_emit(
        audit, AUDIT_EXIT,
        AUDIT_FIELDS({"STATUS", number_field(record, "status", &status)},
                     {"CAUSE", json_get_string(record, "cause")},
                     {"RESULT", json_get_boolean(record, "succeeded") ? "succeeded" : "failed"},
                     {"MEMORY_PEAK", number_field(record, "memory_peak", &memory)},
                     {"CPU_USEC", number_field(record, "cpu_usec", &cpu)},
                     {"OOM_KILLS", number_field(record, "oom_kills", &kills)}),
        "Run %s ended with status %s: %s%s", json_get_string(record, "run"),
        format_number(json_get_number(record, "status")).text, json_get_string(record, "reason"),
        killed && !outcome_is(record, CAUSE_OUT_OF_MEMORY) ? "; a process in it ran out of memory" : "");
}

int outcome_publish(json_t *record, Audit *audit) {
    json_put_number(record, "ended", now_usec(CLOCK_REALTIME));
    if (audit_exit(record, audit) < 0)
        record_add_note(record, "the audit has no exit entry: %s", failure_message());

    int r = record_write(record);
    if (r >= 0) {
        live_file_remove(json_get_string(record, "invocation"));
        return 0;
    }

    /* The disk is full, but /run is not on it. The next reader moves the record from there. */
    record_add_note(record, "its record could not be stored yet: %s", failure_message());
    return live_file_bequeath(record);
}
