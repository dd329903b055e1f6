#include <sys/param.h>
#include <sys/statvfs.h>

#include "api/api.h"
#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "budget/store.h"
#include "launch/paths.h"
#include "launch/pool.h"
#include "metrics/counters.h"
#include "metrics/exposition.h"
#include "policy/load.h"
#include "report.h"
#include "run/live.h"
#include "run/start-times.h"
#include "verb.h"

/* Tenants that have been idle for longer are not read, so that those of the past cost little. */
#define TENANT_IDLE_SECONDS ((time_t)24 * 3600)

typedef struct Scrape {
    Counters counters;
    json_t *samples;
    json_t *invocations; /* by policy, that of one live run */
    uint64_t oldest_question;
} Scrape;

static void scrape_clear(Scrape *scrape) {
    counters_close(&scrape->counters);
    json_decref(scrape->samples);
    json_decref(scrape->invocations);
}

static char *label_policy(Scrape *scrape, const json_t *object, const char *second,
                          const char *second_value) {
    return labels_format("policy",
                         counters_label_policy(&scrape->counters, json_get_string(object, "policy")), second,
                         second_value);
}

static double seconds(uint64_t usec) {
    return (double)usec / (double)USEC_PER_SEC;
}

static int read_audit(Scrape *scrape) {
    uint64_t lag;

    int r = counters_update(&scrape->counters, &lag);
    if (r >= 0)
        samples_add(scrape->samples, METRIC_AUDIT_LAG, NULL, seconds(lag));
    return r;
}

static int read_runs(Scrape *scrape) {
    CLEANUP(message_clear) Message reply = {0};
    json_t *samples = scrape->samples, *run;
    size_t i;

    int r = api_ask("List", json_pack("{sb}", "policyState", true), &reply);
    if (r < 0)
        return r;
    samples_add(samples, METRIC_KEPT_RUNS, NULL, 0);
    samples_add(samples, METRIC_KEPT_SIZE, NULL, 0);
    json_array_foreach (json_object_get(reply.body, "runs"), i, run) {
        if (json_object_get(run, "ended")) {
            samples_add(samples, METRIC_KEPT_RUNS, NULL, 1);
            samples_add(samples, METRIC_KEPT_SIZE, NULL,
                        (double)json_get_number(json_object_get(run, "changes"), "bytes"));
            continue;
        }
        samples_add(samples, METRIC_RUNS, label_policy(scrape, run, "state", json_get_string(run, "state")),
                    1);
        samples_add(samples, METRIC_RUNS_OUTDATED, label_policy(scrape, run, NULL, NULL),
                    streq(json_get_string(run, "policy_state") ?: "", "changed"));
        json_object_set(scrape->invocations, json_get_string(run, "policy"),
                        json_object_get(run, "invocation"));
    }
    return 0;
}

static int read_starts(Scrape *scrape) {
    StartTimes times;

    int r = start_times_read(&times);
    for (size_t warm = 0; r >= 0 && warm < ELEMENTS(times.by_warmth); warm++) {
        const char *start = warm ? "warm" : "cold";
        double count = 0;

        for (size_t i = 0; i <= START_BOUNDS; i++) {
            /* A bound is written as a float, also when it is whole. */
            AUTO_FREE char *bound =
                i < START_BOUNDS
                    ? xasprintf(start_bounds[i] % USEC_PER_SEC ? "%g" : "%.1f", seconds(start_bounds[i]))
                    : xstrdup("+Inf");

            count += (double)times.by_warmth[warm].counts[i];
            samples_add(scrape->samples, METRIC_START_DURATION,
                        xasprintf("_bucket{start=\"%s\",le=\"%s\"}", start, bound), count);
        }
        samples_add(scrape->samples, METRIC_START_DURATION, xasprintf("_count{start=\"%s\"}", start), count);
        samples_add(scrape->samples, METRIC_START_DURATION, xasprintf("_sum{start=\"%s\"}", start),
                    seconds(times.by_warmth[warm].usec));
    }
    return r;
}

static int add_questions(Message *reply, void *userdata) {
    Scrape *scrape = userdata;
    json_t *question;
    size_t i;

    json_array_foreach (json_object_get(reply->body, "questions"), i, question) {
        uint64_t asked = json_get_number(question, "asked");

        if (!json_get_boolean(question, "held"))
            continue;
        samples_add(scrape->samples, METRIC_APPROVALS, label_policy(scrape, question, NULL, NULL), 1);
        scrape->oldest_question = MIN(scrape->oldest_question, asked);
    }
    return 0;
}

static int read_approvals(Scrape *scrape) {
    uint64_t now = scrape->oldest_question = now_usec(CLOCK_REALTIME);

    int r = api_stream("Pending", json_object(), true, add_questions, scrape);
    if (r >= 0)
        samples_add(scrape->samples, METRIC_APPROVAL_WAIT, NULL, seconds(now - scrape->oldest_question));
    return r;
}

/* An account does not hold its limit. That is the installed policy's, or else a live run's. */
static int read_budgets_of(Scrape *scrape, const char *name) {
    const char *invocation = json_get_string(scrape->invocations, name);
    CLEANUP(policy_freep) Policy *policy = NULL;
    double shares[BUDGETS_MAX];

    if (policy_load(&(PolicySource){name}, &policy) < 0 &&
        (!invocation || live_read_policy(invocation, &policy) < 0))
        return 0;
    /* Shares do not add up, so those of different policies cannot have one label. */
    if (!streq(counters_label_policy(&scrape->counters, name), name))
        return 0;

    int r = budget_store_read_shares(policy, time(NULL) - TENANT_IDLE_SECONDS, shares);
    for (size_t i = 0; r >= 0 && i < policy->budgets.count; i++)
        if (policy->budgets.items[i].per != BUDGET_PER_RUN)
            samples_add(scrape->samples, METRIC_BUDGET_SPENT,
                        labels_format("policy", name, "budget", policy->budgets.items[i].name), shares[i]);
    return r;
}

static int read_budgets(Scrape *scrape) {
    CLEANUP(closedirp) DIR *dir = opendir(BUDGETS_DIR);
    int result = 0;

    if (!dir)
        return errno == ENOENT ? 0 : fail(errno, "cannot open " BUDGETS_DIR ": %m");
    for (const struct dirent *entry; (entry = readdir(dir));)
        if (policy_is_installed_name(entry->d_name) && read_budgets_of(scrape, entry->d_name) < 0) {
            report_line("%s", failure_message());
            result = -EBADMSG;
        }
    return result < 0 ? fail(result, "not every budget could be read") : 0;
}

static int read_pools(Scrape *scrape) {
    static const struct {
        Metric metric;
        const char *member;
    } figures[] = {{METRIC_POOL_SIZE, "size"},
                   {METRIC_POOL_READY, "ready"},
                   {METRIC_POOL_SERVED, "served"},
                   {METRIC_POOL_MISSED, "missed"}};
    AUTO_JSON json_t *pools = NULL;
    json_t *pool;
    size_t i;

    /* A host may do without the broker, and then has no pools. */
    int r = pool_list(&pools);
    if (r < 0)
        return r == -ENOENT || r == -ECONNREFUSED ? 0 : r;
    json_array_foreach (pools, i, pool)
        for (size_t j = 0; j < ELEMENTS(figures); j++)
            samples_add(scrape->samples, figures[j].metric, label_policy(scrape, pool, NULL, NULL),
                        (double)json_get_number(pool, figures[j].member));
    return 0;
}

static int read_disks(Scrape *scrape) {
    static const char *const folders[] = {STATE_DIR, CACHE_DIR};

    for (size_t i = 0; i < ELEMENTS(folders); i++) {
        struct statvfs disk;

        int r = statvfs(folders[i], &disk);
        if (r < 0 && errno == ENOENT)
            continue;
        if (r < 0)
            return fail(errno, "cannot measure %s: %m", folders[i]);
        samples_add(scrape->samples, METRIC_DISK_AVAILABLE, labels_format("folder", folders[i], NULL, NULL),
                    (double)disk.f_bavail * (double)disk.f_frsize);
        samples_add(scrape->samples, METRIC_DISK_SIZE, labels_format("folder", folders[i], NULL, NULL),
                    (double)disk.f_blocks * (double)disk.f_frsize);
    }
    return 0;
}

/* A source that fails must not hide the others: a host in trouble is when they are needed. */
static void read_sources(Scrape *scrape) {
    static const struct {
        const char *name;
        int (*read)(Scrape *scrape);
    } sources[] = {{"runs", read_runs},     {"pools", read_pools},         {"audit", read_audit},
                   {"starts", read_starts}, {"approvals", read_approvals}, {"budgets", read_budgets},
                   {"disks", read_disks}};

    for (size_t i = 0; i < ELEMENTS(sources); i++) {
        int r = sources[i].read(scrape);
        if (r < 0)
            report_line("%s", failure_message());
        samples_add(scrape->samples, METRIC_SOURCE_UP, labels_format("source", sources[i].name, NULL, NULL),
                    r >= 0);
    }
}

static int run(Call *call) {
    CLEANUP(scrape_clear)
    Scrape scrape = {.samples = must(json_object()), .invocations = must(json_object())};
    const char *name = NULL;
    Format format = FORMAT_BOTH;

    int r = call_parse(call,
                       (const Option[]){{"format", 0, "openmetrics|prometheus",
                                         "Type the counters, for that format's readers alone", .text = &name},
                                        {NULL}});
    if (r < 0)
        return r;
    if (name && !streq(name, "openmetrics") && !streq(name, "prometheus"))
        return fail(EINVAL, "--format takes openmetrics or prometheus");
    if (name)
        format = streq(name, "openmetrics") ? FORMAT_OPENMETRICS : FORMAT_PROMETHEUS;

    r = paths_prepare();
    if (r < 0)
        return r;
    r = counters_open(&scrape.counters);
    if (r < 0)
        return r;
    read_sources(&scrape);
    r = counters_commit(&scrape.counters, scrape.samples);
    if (r < 0)
        return r;
    /* A slow reader of the output must not hold up other scrapes. */
    closep(&scrape.counters.lock_fd);
    samples_print(scrape.samples, format);
    return EXIT_SUCCESS;
}

const Verb verb_metrics = {"metrics",        "",        "Print the host's metrics as OpenMetrics", 0, 0,
                           .for_root = true, .run = run};
