#include "audit/reader.h"
#include "base/alloc.h"
#include "base/fail.h"
#include "base/quantity.h"
#include "base/text.h"
#include "report.h"
#include "run/record.h"
#include "verb.h"

/* journald may still be behind a run that has just ended. */
#define CATCH_UP_USEC (5 * USEC_PER_SEC)

typedef struct Timeline {
    bool as_json, ended;
    json_t *sequences; /* the last number seen, by source */
    size_t count;
} Timeline;

static uint64_t number_of(const json_t *entry, const char *field) {
    return json_get_string(entry, field) ? strtoull(json_get_string(entry, field), NULL, 10) : 0;
}

static void check_sequence(Timeline *timeline, const json_t *entry) {
    const char *source = json_get_string(entry, "UNITBOX_SOURCE");
    if (!source)
        return;

    uint64_t number = number_of(entry, "UNITBOX_SEQUENCE"),
             expected = json_get_number(timeline->sequences, source) + 1;
    if (number > expected) {
        fflush(stdout);
        report_line("the journal lacks %s entries of source '%s' here", format_number(number - expected).text,
                    source);
    }
    json_put_number(timeline->sequences, source, number);
}

static void show(Timeline *timeline, const json_t *entry) {
    const char *event = json_get_string(entry, "UNITBOX_EVENT");
    uint64_t usec = number_of(entry, "__REALTIME_TIMESTAMP");
    time_t seconds = (time_t)(usec / USEC_PER_SEC);
    char clock[32] = "";
    struct tm local;

    check_sequence(timeline, entry);
    timeline->count++;
    timeline->ended = timeline->ended || streq(event, "exit");
    if (timeline->as_json) {
        json_dumpf(entry, stdout, JSON_COMPACT | JSON_ENSURE_ASCII);
        putchar('\n');
        return;
    }

    if (localtime_r(&seconds, &local))
        strftime(clock, sizeof(clock), "%b %d %H:%M:%S", &local);
    printf("%s.%03u %s%-12s%s %s\n", clock, (unsigned)(usec % USEC_PER_SEC / USEC_PER_MSEC),
           colour(number_of(entry, "PRIORITY") <= 5 ? COLOUR_RED : ""), event, colour(COLOUR_OFF),
           json_get_string(entry, "MESSAGE"));
}

static int show_new_entries(sd_journal *journal, Timeline *timeline) {
    for (;;) {
        AUTO_JSON json_t *entry = NULL;
        int r = audit_step(journal, true, &entry);
        if (r <= 0)
            return r;
        show(timeline, entry);
    }
}

/* The journal may reach back further than the records do. */
static int find_in_journal(sd_journal *journal, const char *run, char **ret_invocation) {
    AUTO_JSON json_t *entry = NULL;

    int r = audit_match(
        journal, strlen(run) == 32 && text_only(run, ASCII_DIGITS "abcdef") ? "INVOCATION" : "RUN", run);
    if (r < 0 || (r = audit_match(journal, "EVENT", "start")) < 0)
        return r;
    sd_journal_seek_tail(journal);
    r = audit_step(journal, false, &entry);
    sd_journal_flush_matches(journal);
    if (r <= 0)
        return r < 0 ? r : fail(ENOENT, "no run named '%s', in the records or the journal", run);
    *ret_invocation = xstrdup(json_get_string(entry, "UNITBOX_INVOCATION"));
    return 0;
}

/* Whether more entries are to be expected. */
static bool is_worth_waiting(const char *invocation, bool follow) {
    AUTO_JSON json_t *record = NULL;

    if (record_read(invocation, &record) < 0)
        return false;
    return record_has_ended(record)
               ? now_usec(CLOCK_REALTIME) < json_get_number(record, "ended") + CATCH_UP_USEC
               : follow;
}

static int tell(sd_journal *journal, const char *invocation, bool follow, Timeline *timeline) {
    int r = audit_match(journal, "INVOCATION", invocation);
    if (r < 0)
        return r;

    sd_journal_seek_head(journal);
    while ((r = show_new_entries(journal, timeline)) >= 0 && !timeline->ended &&
           is_worth_waiting(invocation, follow)) {
        fflush(stdout);
        sd_journal_wait(journal, USEC_PER_SEC);
    }
    return r >= 0 && timeline->count == 0 ? fail(ENOENT, "the journal holds no entry of this run") : r;
}

static int run(Call *call) {
    AUTO_JOURNAL sd_journal *journal = NULL;
    AUTO_JSON json_t *record = NULL, *sequences = must(json_object());
    AUTO_FREE char *invocation = NULL;
    Timeline timeline = {.sequences = sequences};
    bool follow = false;

    int r = call_parse(call, (const Option[]){
                                 {"follow", 'f', NULL, "Go on until the run ends", .flag = &follow},
                                 {"json", 0, NULL, "Print an object a line", .flag = &timeline.as_json},
                                 {NULL},
                             });
    if (r < 0 || (r = audit_open_journal(NULL, &journal)) < 0)
        return r;

    r = call_find_run(call, &record);
    if (r >= 0)
        invocation = xstrdup(json_get_string(record, "invocation"));
    else if (r == -ENOENT)
        r = find_in_journal(journal, call->arguments.items[0], &invocation);
    return r < 0 ? r : tell(journal, invocation, follow, &timeline);
}

const Verb verb_audit = {"audit", "RUN", "Show what a run did and was refused", 1, 1, .run = run};
