#include "verification.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/text.h"
#include "report.h"

#define WARNINGS_MAX 5

static char *describe_time(const json_t *finding) {
    uint64_t from = json_get_number(finding, "from"), to = json_get_number(finding, "to");
    Formatted first = format_timestamp(from), last = format_timestamp(to);

    if (from == 0 && to == 0)
        return xstrdup("");
    if (from == 0)
        return xasprintf(", up to %s", last.text);
    if (to == 0)
        return xasprintf(", after %s", first.text);
    if (streq(first.text, last.text))
        return xasprintf(", at %s", last.text);
    return xasprintf(", between %s and %s", first.text, last.text);
}

static char *describe_subject(const json_t *finding) {
    const char *node = json_get_string(finding, "node"), *run = json_get_string(finding, "run"),
               *invocation = json_get_string(finding, "invocation");

    if (!invocation)
        return node ? xasprintf("Node %s", node) : xstrdup("The journal");

    AUTO_FREE char *place = node ? xasprintf(" on %s", node) : xstrdup("");
    return run ? xasprintf("Run %s (%s)%s", run, invocation, place)
               : xasprintf("Run %s%s", invocation, place);
}

static char *describe(const json_t *finding) {
    AUTO_FREE char *subject = describe_subject(finding), *time = describe_time(finding);
    AUTO_FREE char *line = xasprintf("%s%s: %s", subject, time, json_get_string(finding, "message"));

    return text_escape(line);
}

int verification_print(const json_t *verification, bool as_json) {
    uint64_t unlisted = json_get_number(verification, "unlisted"),
             entries = json_get_number(verification, "entries");
    bool whole = json_get_boolean(verification, "whole");
    json_t *finding;
    size_t i;

    if (as_json) {
        report_json(verification);
        return whole ? EXIT_SUCCESS : EXIT_FAILURE;
    }
    json_array_foreach (json_object_get(verification, "findings"), i, finding) {
        AUTO_FREE char *line = describe(finding);

        printf("%s%-10s%s %s\n", colour(json_get_boolean(finding, "fault") ? COLOUR_RED : COLOUR_YELLOW),
               json_get_string(finding, "kind"), colour(COLOUR_OFF), line);
    }
    if (unlisted > 0)
        printf("And %s more; a narrower selection shows them.\n", format_number(unlisted).text);
    printf("Checked %s %s of %s: %s.\n", format_number(entries).text, entries == 1 ? "entry" : "entries",
           report_count(json_get_number(verification, "runs"), "run").text,
           whole ? "none was found missing, changed or added" : "the audit is not whole");
    return whole ? EXIT_SUCCESS : EXIT_FAILURE;
}

void verification_warn(const json_t *verification) {
    const json_t *findings = json_object_get(verification, "findings");

    fflush(stdout);
    for (size_t i = 0; i < json_array_size(findings) && i < WARNINGS_MAX; i++) {
        AUTO_FREE char *line = describe(json_array_get(findings, i));
        report_line("%s", line);
    }
    if (json_array_size(findings) > 0)
        report_line("the audit is not whole; --verify checks all of it");
}
