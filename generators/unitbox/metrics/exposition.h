#pragma once

/* Metrics as text. OpenMetrics 1.0 and Prometheus's older format agree in all that is used here but one
 * thing: a counter's family is named without
 * "_total" in the first, and with it in the second. So text that is valid as both leaves the counters' type
 * unsaid. */

#include "base/json.h"

typedef enum Format {
    FORMAT_BOTH,
    FORMAT_OPENMETRICS,
    FORMAT_PROMETHEUS,
} Format;

typedef enum Metric {
    METRIC_RUNS,
    METRIC_RUNS_OUTDATED,
    METRIC_RUNS_STARTED,
    METRIC_RUNS_FAILED,
    METRIC_RUNS_ENDED,
    METRIC_START_DURATION,
    METRIC_REFUSALS,
    METRIC_APPROVALS,
    METRIC_APPROVAL_WAIT,
    METRIC_BUDGET_SPENT,
    METRIC_TOKEN_FAILURES,
    METRIC_POOL_SIZE,
    METRIC_POOL_READY,
    METRIC_POOL_SERVED,
    METRIC_POOL_MISSED,
    METRIC_DISK_AVAILABLE,
    METRIC_DISK_SIZE,
    METRIC_KEPT_RUNS,
    METRIC_KEPT_SIZE,
    METRIC_AUDIT_LAG,
    METRIC_SOURCE_UP,
    N_METRICS,
} Metric;

/* Samples are a JSON object, so that they can be stored: {FAMILY: {SUFFIX_AND_LABELS: NUMBER}}. */

/* Takes `labels`, which may be NULL. */
void samples_add(json_t *samples, Metric metric, char *labels, double value);
/* {NAME="VALUE"}, or two of them if `second` is not NULL. */
char *labels_format(const char *first, const char *first_value, const char *second, const char *second_value);
void samples_print(const json_t *samples, Format format);
