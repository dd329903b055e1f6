#include "exposition.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/text.h"

#define PREFIX "unitbox_"

static const struct {
    const char *name, *type, *help;
} families[N_METRICS] = {
    [METRIC_RUNS] = {"runs", "gauge", "Runs that are alive."},
    [METRIC_RUNS_OUTDATED] = {"runs_outdated", "gauge",
                              "Live runs whose policy has changed, and that have not been reloaded."},
    [METRIC_RUNS_STARTED] = {"runs_started", "counter", "Runs that have begun."},
    [METRIC_RUNS_FAILED] = {"runs_failed", "counter", "Runs that have ended without success."},
    [METRIC_RUNS_ENDED] = {"runs_ended", "counter", "Runs that have ended, by cause."},
    [METRIC_START_DURATION] = {"start_duration_seconds", "histogram",
                               "Time from an accepted request to the start of its command."},
    [METRIC_REFUSALS] = {"refusals", "counter",
                         "Look-ups, connections, requests and SSH logins that were refused."},
    [METRIC_APPROVALS] = {"approvals_waiting", "gauge", "Requests that are held until a person answers."},
    [METRIC_APPROVAL_WAIT] = {"approval_wait_seconds", "gauge", "How long the oldest of those has waited."},
    [METRIC_BUDGET_SPENT] =
        {"budget_spent_ratio", "gauge",
         "Share that is spent of a budget per policy, or by the tenant that has spent most."},
    [METRIC_TOKEN_FAILURES] = {"token_failures", "counter", "Failures to get or to revoke a token."},
    [METRIC_POOL_SIZE] = {"pool_size", "gauge", "Sandboxes that a pool is to hold."},
    [METRIC_POOL_READY] = {"pool_ready", "gauge", "Sandboxes that wait ready."},
    [METRIC_POOL_SERVED] = {"pool_served", "counter", "Starts that a pool has served."},
    [METRIC_POOL_MISSED] = {"pool_missed", "counter", "Starts for which a pool had no sandbox."},
    [METRIC_DISK_AVAILABLE] = {"disk_available_bytes", "gauge",
                               "Free space on the file system of one of unitbox's folders."},
    [METRIC_DISK_SIZE] = {"disk_size_bytes", "gauge", "Size of that file system."},
    [METRIC_KEPT_RUNS] = {"kept_runs", "gauge", "Ended runs whose changes wait."},
    [METRIC_KEPT_SIZE] = {"kept_bytes", "gauge", "Size of those changes."},
    [METRIC_AUDIT_LAG] = {"audit_lag_seconds", "gauge", "How far the counters are behind the audit."},
    [METRIC_SOURCE_UP] = {"metrics_source_up", "gauge", "Whether a source of these metrics could be read."},
};

void samples_add(json_t *samples, Metric metric, char *labels, double value) {
    AUTO_FREE char *key = labels ?: xstrdup("");

    if (!json_object_get(samples, families[metric].name))
        json_object_set_new(samples, families[metric].name, json_object());
    json_t *family = json_object_get(samples, families[metric].name);
    json_object_set_new(family, key, json_real(json_number_value(json_object_get(family, key)) + value));
}

static char *escape(const char *value) {
    AUTO_FREE char *line = text_escape(value);
    char *escaped = xcalloc(2 * strlen(line) + 1, 1), *end = escaped;

    for (const char *c = line; *c; c++) {
        if (*c == '"' || *c == '\\')
            *end++ = '\\';
        *end++ = *c;
    }
    return escaped;
}

char *labels_format(const char *first, const char *first_value, const char *second,
                    const char *second_value) {
    AUTO_FREE char *one = escape(first_value), *two = second ? escape(second_value) : NULL;

    if (!second)
        return xasprintf("{%s=\"%s\"}", first, one);
    return xasprintf("{%s=\"%s\",%s=\"%s\"}", first, one, second, two);
}

static void print_metadata(Metric metric, Format format) {
    const char *name = families[metric].name, *type = families[metric].type, *unit = strrchr(name, '_');
    bool is_counter = streq(type, "counter");
    const char *suffix = is_counter && format != FORMAT_OPENMETRICS ? "_total" : "";

    if (!is_counter || format != FORMAT_BOTH)
        printf("# TYPE " PREFIX "%s%s %s\n", name, suffix, type);
    if (unit && (streq(unit, "_seconds") || streq(unit, "_bytes") || streq(unit, "_ratio")))
        printf("# UNIT " PREFIX "%s %s\n", name, unit + 1);
    printf("# HELP " PREFIX "%s%s %s\n", name, suffix, families[metric].help);
}

void samples_print(const json_t *samples, Format format) {
    for (Metric metric = 0; metric < N_METRICS; metric++) {
        json_t *family = json_object_get(samples, families[metric].name), *value;
        const char *suffix = streq(families[metric].type, "counter") ? "_total" : "", *labels;

        print_metadata(metric, format);
        json_object_foreach (family, labels, value)
            printf(PREFIX "%s%s%s %.16g\n", families[metric].name, suffix, labels, json_number_value(value));
    }
    puts("# EOF");
}
