#include "counters.h"

#include <sys/file.h>
#include <sys/param.h>

#include "audit/reader.h"
#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "config.h"
#include "exposition.h"
#include "policy/ruling.h"
#include "run/run.h"

#define METRICS_DIR RUNTIME_DIR "/metrics"
#define COUNTERS_PATH METRICS_DIR "/counters.json"
#define POLICIES_MAX 64
/* No policy has this name. */
#define OTHER_POLICIES "_other"
#define FIRST_LOOK_BACK (USEC_PER_SEC * 24 * 3600)
#define READING_USEC (500 * USEC_PER_MSEC)

static const char *const refusals[][2] = {
    {"dns-deny", "dns"}, {"connect-deny", "connect"}, {"request-deny", "request"}, {"ssh-deny", "ssh"}};
static const char *const token_events[][2] = {{"token-issue", "issue"}, {"token-revoke", "revoke"}};

static json_t *samples_of(const Counters *counters) {
    return json_object_get(counters->state, "samples");
}

static json_t *make_state(void) {
    uint64_t since = now_usec(CLOCK_REALTIME) - MIN(now_usec(CLOCK_BOOTTIME), FIRST_LOOK_BACK);
    json_t *state = must(json_pack("{sI, s{}, s{}}", "since", (json_int_t)since, "policies", "samples"));

    for (Cause cause = CAUSE_EXITED; cause <= CAUSE_IDLE; cause++)
        samples_add(json_object_get(state, "samples"), METRIC_RUNS_ENDED,
                    labels_format("cause", cause_name(cause), NULL, NULL), 0);
    return state;
}

int counters_open(Counters *counters) {
    int r = mkdir_parents(AT_FDCWD, METRICS_DIR, 0700);
    if (r < 0)
        return r;
    counters->lock_fd = open(METRICS_DIR, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (counters->lock_fd < 0 || TEMP_FAILURE_RETRY(flock(counters->lock_fd, LOCK_EX)) < 0)
        return fail(errno, "cannot lock " METRICS_DIR ": %m");

    AUTO_CLOSE int fd = open(COUNTERS_PATH, O_RDONLY | O_CLOEXEC);
    if (fd < 0 && errno != ENOENT)
        return fail(errno, "cannot open " COUNTERS_PATH ": %m");
    if (fd >= 0)
        return json_read_fd(fd, &counters->state) < 0 ? fail_context(EBADMSG, COUNTERS_PATH) : 0;
    counters->state = make_state();
    return 0;
}

void counters_close(Counters *counters) {
    json_decref(counters->state);
    if (counters->lock_fd > 0)
        closep(&counters->lock_fd);
}

/* A rate misses the first event of a series that did not exist before it. */
static void start_series(json_t *samples, const char *policy) {
    samples_add(samples, METRIC_RUNS_STARTED, labels_format("policy", policy, NULL, NULL), 0);
    samples_add(samples, METRIC_RUNS_FAILED, labels_format("policy", policy, NULL, NULL), 0);
    samples_add(samples, METRIC_REFUSALS, labels_format("policy", policy, "kind", "budget"), 0);
    for (size_t i = 0; i < ELEMENTS(refusals); i++)
        samples_add(samples, METRIC_REFUSALS, labels_format("policy", policy, "kind", refusals[i][1]), 0);
    for (size_t i = 0; i < ELEMENTS(token_events); i++)
        samples_add(samples, METRIC_TOKEN_FAILURES,
                    labels_format("policy", policy, "action", token_events[i][1]), 0);
}

const char *counters_label_policy(Counters *counters, const char *policy) {
    json_t *known = json_object_get(counters->state, "policies");

    if (!policy || !name_is_valid(policy) ||
        (!json_object_get(known, policy) && json_object_size(known) >= POLICIES_MAX))
        policy = OTHER_POLICIES;
    if (!json_object_get(known, policy)) {
        json_object_set_new(known, policy, json_true());
        start_series(samples_of(counters), policy);
    }
    return policy;
}

static const char *field(const json_t *entry, const char *name) {
    return json_get_string(entry, name) ?: "";
}

static void count_entry(Counters *counters, const json_t *entry) {
    const char *event = field(entry, "UNITBOX_EVENT"),
               *policy = counters_label_policy(counters, field(entry, "UNITBOX_POLICY"));
    bool failed = streq(field(entry, "UNITBOX_RESULT"), "failed");
    uint64_t count = audit_number(entry, "UNITBOX_COUNT") ?: 1;
    json_t *samples = samples_of(counters);

    if (streq(event, "start"))
        samples_add(samples, METRIC_RUNS_STARTED, labels_format("policy", policy, NULL, NULL), 1);
    if (streq(event, "exit")) {
        samples_add(samples, METRIC_RUNS_ENDED,
                    labels_format("cause", field(entry, "UNITBOX_CAUSE"), NULL, NULL), 1);
        samples_add(samples, METRIC_RUNS_FAILED, labels_format("policy", policy, NULL, NULL), failed);
    }
    for (size_t i = 0; i < ELEMENTS(token_events); i++)
        if (failed && streq(event, token_events[i][0]))
            samples_add(samples, METRIC_TOKEN_FAILURES,
                        labels_format("policy", policy, "action", token_events[i][1]), 1);
    for (size_t i = 0; i < ELEMENTS(refusals); i++) {
        const char *kind = text_after(field(entry, "UNITBOX_REASON"), "budget '") ? "budget" : refusals[i][1];

        if (streq(event, refusals[i][0]) && !streq(field(entry, "UNITBOX_STATE"), STATE_ROUTINE))
            samples_add(samples, METRIC_REFUSALS, labels_format("policy", policy, "kind", kind),
                        (double)count);
    }
}

static int open_audit(const Counters *counters, sd_journal **ret) {
    const char *cursor = json_get_string(counters->state, "cursor");

    int r = audit_open_journal(NULL, ret);
    if (r >= 0)
        r = audit_match(*ret, "EVENT", "start");
    if (r >= 0)
        r = audit_match(*ret, "EVENT", "exit");
    for (size_t i = 0; r >= 0 && i < ELEMENTS(refusals); i++)
        r = audit_match(*ret, "EVENT", refusals[i][0]);
    for (size_t i = 0; r >= 0 && i < ELEMENTS(token_events); i++)
        r = audit_match(*ret, "EVENT", token_events[i][0]);
    if (r < 0)
        return r;
    r = cursor ? sd_journal_seek_cursor(*ret, cursor)
               : sd_journal_seek_realtime_usec(*ret, json_get_number(counters->state, "since"));
    return r < 0 ? fail(r, "cannot seek in the journal: %m") : 0;
}

int counters_update(Counters *counters, uint64_t *ret_lag_usec) {
    uint64_t deadline = now_usec(CLOCK_MONOTONIC) + READING_USEC;
    AUTO_JOURNAL sd_journal *journal = NULL;

    *ret_lag_usec = 0;
    int r = open_audit(counters, &journal);
    while (r >= 0) {
        AUTO_JSON json_t *entry = NULL;
        AUTO_FREE char *cursor = NULL;

        r = audit_step(journal, true, &entry);
        if (r <= 0)
            break;
        r = sd_journal_get_cursor(journal, &cursor);
        if (r < 0)
            return fail(r, "cannot tell a place in the journal: %m");
        if (streq(cursor, json_get_string(counters->state, "cursor") ?: ""))
            continue;
        count_entry(counters, entry);
        json_put_string(counters->state, "cursor", cursor);
        if (now_usec(CLOCK_MONOTONIC) > deadline) {
            uint64_t now = now_usec(CLOCK_REALTIME), written = audit_number(entry, "__REALTIME_TIMESTAMP");

            *ret_lag_usec = now > written ? now - written : 0;
            break;
        }
    }
    return r;
}

int counters_commit(const Counters *counters, json_t *samples) {
    AUTO_FREE char *text = json_format(counters->state);

    int r = file_replace(COUNTERS_PATH, 0600, text, strlen(text), false);
    if (r >= 0)
        json_object_update(samples, samples_of(counters));
    return r;
}
