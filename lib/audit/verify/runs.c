#include <search.h>
#include <sys/param.h>

#include "audit/reader.h"
#include "audit/verify/verifier.h"
#include "base/alloc.h"
#include "base/quantity.h"
#include "base/text.h"

/* Far more than a run has. */
#define SOURCES_MAX 32
#define HOSTNAMES_MAX 32

static int compare_runs(const void *a, const void *b) {
    return strcmp(((const RunState *)a)->invocation, ((const RunState *)b)->invocation);
}

static void run_state_free(void *pointer) {
    RunState *run = pointer;

    for (size_t i = 0; i < run->n_sources; i++)
        free(run->sources[i].name);
    free(run->sources);
    free(run->invocation);
    free(run->name);
    strv_clear(&run->other_hostnames);
    strv_clear(&run->lost_events);
    json_decref(run->findings);
    free(run);
}

RunState *runs_get(Verifier *verifier, const char *invocation, uint64_t time) {
    RunState *run = verifier->recent;

    if (!run || !streq(run->invocation, invocation)) {
        RunState *fresh = xcalloc(1, sizeof(*fresh));

        fresh->invocation = xstrdup(invocation);
        fresh->first = time;
        run = verifier->recent = *(RunState **)must(tsearch(fresh, &verifier->runs, compare_runs));
        if (run != fresh)
            run_state_free(fresh);
    }
    run->first = MIN(run->first, time);
    return run;
}

static Source *get_source(RunState *run, const char *name) {
    for (size_t i = 0; i < run->n_sources; i++)
        if (streq(run->sources[i].name, name))
            return &run->sources[i];
    if (run->n_sources == SOURCES_MAX)
        return &run->sources[0];

    Source *source = ARRAY_APPEND(run->sources, run->n_sources);
    source->name = xstrdup(name);
    return source;
}

static Node *node_of(const Verifier *verifier, const RunState *run) {
    const Strv *names = &run->other_hostnames;
    return run->node ?: nodes_by_name(&verifier->nodes, names->count > 0 ? names->items[0] : NULL);
}

static void advance(Source *source, const Entry *entry) {
    *source = (Source){source->name, entry->sequence, entry->time, entry->digest,
                       MAX(source->latest, entry->stored)};
}

/* The source's entries after its head, up to `last`, are not in the journal. */
static void report_gap(Verifier *verifier, RunState *run, const Source *source, uint64_t last, uint64_t to) {
    if (last - source->count <= source->excused)
        return;

    /* Nothing vouches for the entries before a gap, so it counts wherever one of them is selected. */
    if (to < verifier->request->since)
        to = MAX(to, source->latest);
    FindingKind kind = links_classify_gap(verifier, node_of(verifier, run), to);
    Formatted count = format_number(last - source->count);
    uint64_t from = MIN(source->count > 0 ? source->time : run->first, to);

    if (kind == FINDING_ROTATED)
        finding_for_run(verifier, run, kind, 0, to,
                        "%s of the entries of source '%s' went with the journal's oldest files", count.text,
                        source->name);
    else
        finding_for_run(verifier, run, kind, from, to, "the journal lacks %s of the entries of source '%s'",
                        count.text, source->name);
}

static void take_chained(Verifier *verifier, RunState *run, const Entry *entry) {
    Source *source = get_source(run, entry->source);

    if (run->is_unsigned || (run->has_ended && !run->has_crashed) || entry->sequence <= source->count) {
        finding_for_run(verifier, run, FINDING_ADDED, entry->stored, entry->stored,
                        "this %s entry is there twice, out of order or made up: %s", entry->event,
                        entry->message);
        return;
    }
    if (entry->sequence > source->count + 1)
        report_gap(verifier, run, source, entry->sequence - 1, entry->previous_time);
    else if (!digest_equal(&entry->previous, &source->digest))
        finding_for_run(verifier, run, FINDING_CHANGED, run->first, run->last,
                        "entry %s of source '%s' does not follow from those before it",
                        format_number(entry->sequence).text, source->name);
    advance(source, entry);
}

static void check_head(Verifier *verifier, RunState *run, const char *text) {
    AUTO_FREE char *name = NULL;
    ChainHead head = {0};

    if (!entry_parse_head(text, &name, &head))
        return;
    Source *source = get_source(run, name);
    /* The helper was killed as it was about to send the last one. */
    if (head.unsure && source->count < head.count) {
        head.count--;
        head.digest = head.previous;
    }

    source->has_head = source->count <= head.count;
    if (source->count < head.count)
        report_gap(verifier, run, source, head.count, head.time);
    else if (source->count == head.count && !digest_equal(&source->digest, &head.digest))
        finding_for_run(verifier, run, FINDING_CHANGED, run->first, run->last,
                        "the entries of source '%s' are not those that its exit signs", name);
}

static void check_heads(Verifier *verifier, RunState *run, const Entry *exit) {
    for (size_t i = 0; i < exit->n_fields; i++) {
        const char *text = text_after(exit->fields[i].data, "UNITBOX_HEAD=");
        if (text)
            check_head(verifier, run, text);
    }
    for (const Source *source = run->sources; source && source < run->sources + run->n_sources; source++)
        if (!source->has_head && source->count > 0)
            finding_for_run(verifier, run, FINDING_ADDED, run->first, run->last,
                            "source '%s' has more entries than its exit signs", source->name);
}

/* Without the host's chain, the supervisor's own numbers show what it wrote and the journal lacks. */
static void count_supervisor(Verifier *verifier, RunState *run, const Entry *entry) {
    Source *source = get_source(run, entry->source);

    if (entry->sequence > source->count + 1)
        report_gap(verifier, run, source, entry->sequence - 1, entry->previous_time);
    *source = (Source){source->name, entry->sequence, entry->time, .has_head = true};
}

static void take_start(Verifier *verifier, RunState *run, const Entry *entry) {
    if (run->has_begun || run->n_sources > 0)
        finding_for_run(verifier, run, FINDING_ADDED, run->first, run->last,
                        "it has entries before its start");
    run->is_unsigned = false;
    run->has_begun = true;
    run->boots = run->node->boots;
    run->gaps = run->node->gaps;
}

static void take_signed(Verifier *verifier, RunState *run, const Entry *entry) {
    const VerifyRequest *request = verifier->request;
    bool is_supervisor = streq(entry->source, "supervisor");

    Node *node = links_take(verifier, entry, run);
    if (!node)
        return;
    if (run->node && run->node != node) {
        finding_for_run(verifier, run, FINDING_FOREIGN, entry->stored, entry->stored,
                        "its %s entry is signed by %s, which is not its node", entry->event, entry->node);
        return;
    }
    bool is_first = !run->node;
    run->node = node;

    if (streq(entry->event, "start"))
        take_start(verifier, run, entry);
    if (is_supervisor && request->counts_only && request->invocation)
        count_supervisor(verifier, run, entry);
    else if (request->invocation && is_first && !run->has_begun && run->lost_count == 0 && node->gaps > 0)
        finding_for_run(verifier, run, links_classify_gap(verifier, node, node->gap_time), 0, node->gap_time,
                        "the journal lacks its start");
    if (!streq(entry->event, "exit"))
        return;

    /* Another wrote it, who knew nothing of the helpers. Those may still be writing. */
    run->has_crashed = !is_supervisor;
    run->has_ended = true;
    if (is_supervisor && !request->signed_only)
        check_heads(verifier, run, entry);
}

/* unitbox 0.1 only numbered its entries. No run of it begins once its host signs. */
static void take_unsigned(Verifier *verifier, RunState *run, const Entry *entry) {
    Node *node = nodes_by_name(&verifier->nodes, entry->hostname);

    if (!node && verifier->request->keys) {
        finding_for_run(verifier, run, FINDING_FOREIGN, entry->stored, entry->stored,
                        "its %s entry is not signed, and the list has no key of %s", entry->event,
                        entry->hostname ?: "a host without a name");
        return;
    }
    bool is_too_new = !run->is_unsigned && (run->node || (node && node->count > 0));
    if (is_too_new || (node && node->is_past_unsigned)) {
        finding_for_run(verifier, run, FINDING_ADDED, entry->stored, entry->stored,
                        "this %s entry is in no chain, though its host was signing by then: %s", entry->event,
                        entry->message);
        return;
    }

    if (node)
        node->last_unsigned = MAX(node->last_unsigned, entry->stored);

    Source *source = get_source(run, entry->source ?: "");
    if (entry->sequence > source->count + 1 && run->first >= verifier->request->since)
        report_gap(verifier, run, source, entry->sequence - 1, entry->stored);
    advance(source, entry);
    run->is_unsigned = true;
    run->has_begun |= streq(entry->event, "start");
    /* Its helpers' last entries may follow, and would then have no start. */
    run->has_ended |= streq(entry->event, "exit") && !(node && node->count > 0);
}

static void check_journal_fields(Verifier *verifier, RunState *run, const Entry *entry) {
    Node *node = run->node;

    if (entry->stored + EARLY_USEC < entry->time || entry->stored > entry->time + LATE_USEC)
        finding_for_run(verifier, run, FINDING_CHANGED, entry->time, MAX(entry->time, entry->stored),
                        "the journal dates this %s entry %s: %s", entry->event,
                        format_timestamp(entry->stored).text, entry->message);
    if (!node)
        return;
    if (sd_id128_equal(entry->boot, node->boot) && entry->monotonic < node->monotonic &&
        entry->stored < node->stored)
        finding_for_run(verifier, run, FINDING_CHANGED, entry->stored, node->stored,
                        "this %s entry comes after a later one: %s", entry->event, entry->message);
    node->boot = entry->boot;
    node->monotonic = entry->monotonic;
    node->stored = entry->stored;
}

/* A host that is renamed signs with its new name only at its next entry of root's, so this is judged later.
 */
static void note_hostname(Verifier *verifier, RunState *run, const Entry *entry) {
    Strv *names = &run->other_hostnames;

    if ((run->node && node_has_name(run->node, entry->hostname)) || strv_contains(names, entry->hostname))
        return;
    if (names->count < HOSTNAMES_MAX)
        strv_add(names, entry->hostname);
    else
        finding_for_run(verifier, run, FINDING_CHANGED, run->first, run->last,
                        "the journal has its entries from too many hosts");
}

/* If it ended later, the pass may have been over before its exit was written. */
static bool had_ended(const Verifier *verifier, const RunState *run) {
    uint64_t ended = verifier->request->ended_at ? verifier->request->ended_at(run->invocation) : 0;
    return ended > 0 && ended < verifier->began;
}

static void judge_open(Verifier *verifier, RunState *run) {
    const VerifyRequest *request = verifier->request;
    const Node *node = run->node;

    if (run->has_lost_exit) {
        if (!strv_contains(&run->lost_events, "exit"))
            finding_for_run(verifier, run, FINDING_MISSING, run->first, run->last,
                            "the journal lacks its exit");
    } else if (request->counts_only) {
        if (request->has_ended)
            finding_for_run(verifier, run, FINDING_MISSING, run->last, UINT64_MAX,
                            "the journal lacks its exit");
    } else if (node->gaps > run->gaps)
        finding_for_run(verifier, run, FINDING_MISSING, run->last, MAX(node->gap_time, run->last),
                        "it has no exit, which may be among the entries that are lost");
    else if (node->boots > run->boots)
        finding_for_run(verifier, run, FINDING_CRASHED, run->first, run->last,
                        "it went down with its host, so nothing signs its helpers' entries");
    else if (had_ended(verifier, run))
        finding_for_run(verifier, run, FINDING_MISSING, run->last,
                        MAX(request->ended_at(run->invocation), run->last),
                        "it has ended, but its exit could not be written");
    else if (request->directory && time_is_selected(verifier, node->time, UINT64_MAX))
        finding_for_run(verifier, run, FINDING_UNFINISHED, node->time, UINT64_MAX,
                        "it is still running, or its end has not arrived; --until can leave that time out");
    else
        finding_for_run(verifier, run, FINDING_LIVE, run->first, UINT64_MAX,
                        "it has not ended, so nothing signs its helpers' entries yet");
}

static bool is_alive(const VerifyRequest *request, const RunState *run) {
    return request->is_alive && request->is_alive(run->invocation);
}

/* It has entries of helpers, and neither a start nor an exit. */
static void judge_unclaimed(Verifier *verifier, RunState *run) {
    if (is_alive(verifier->request, run))
        finding_for_run(verifier, run, FINDING_LIVE, run->first, UINT64_MAX,
                        "it has not ended, so nothing signs its helpers' entries yet");
    else if (run->n_faults == 0)
        finding_for_run(verifier, run, FINDING_ADDED, run->first, run->last,
                        "no start or exit signs these entries: they are made up or late, or both are lost");
}

static void judge(Verifier *verifier, RunState *run) {
    const VerifyRequest *request = verifier->request;
    Node *node = node_of(verifier, run);

    if (run->lost_count > 0) {
        AUTO_FREE char *events = strv_join(&run->lost_events, ", ");
        FindingKind kind = links_classify_gap(verifier, node, run->lost_to);

        finding_for_run(verifier, run, kind, run->lost_from, run->lost_to,
                        kind == FINDING_ROTATED
                            ? "%s of its signed entries went with the journal's oldest files: %s"
                            : "the journal lacks %s of its signed entries: %s",
                        format_number(run->lost_count).text, events);
    }
    STRV_FOREACH (name, &run->other_hostnames)
        if (run->node && !node_has_name(run->node, name))
            finding_for_run(verifier, run, FINDING_CHANGED, run->first, run->last,
                            "the journal has some of its entries from %s, which is not its node", name);

    if (run->is_unsigned)
        return;
    if (run->has_crashed)
        finding_for_run(
            verifier, run, FINDING_CRASHED, run->first, run->last,
            "its supervisor was killed or its host went down, so nothing signs its helpers' entries");
    else if (run->node && run->has_begun && !run->has_ended)
        judge_open(verifier, run);
    else if (!run->has_ended && run->n_sources > 0)
        judge_unclaimed(verifier, run);
    else if (request->invocation && !run->name && run->n_faults == 0 && request->since == 0 &&
             !is_alive(request, run))
        finding_for_run(verifier, run, FINDING_MISSING, 0, UINT64_MAX, "the journal has no entry of it");
}

static void close_run(Verifier *verifier, RunState *run) {
    if (!verifier->request->invocation || streq(run->invocation, verifier->request->invocation)) {
        judge(verifier, run);
        findings_take_run(verifier, run);
    }
    tdelete(run, &verifier->runs, compare_runs);
    verifier->recent = NULL;
    run_state_free(run);
}

static bool is_wanted(const VerifyRequest *request, const Entry *entry) {
    return (!request->policy || (entry->policy && audit_policy_covers(request->policy, entry->policy))) &&
           (!request->tenant || (entry->tenant && streq(request->tenant, entry->tenant)));
}

/* Nothing more is to come, or what comes is signed and stands on its own. */
static bool is_complete(const RunState *run, const Entry *entry) {
    if (run->has_ended)
        return !run->has_crashed;
    return !run->has_begun && run->n_sources == 0 && run->node && !streq(entry->source ?: "", "supervisor");
}

void runs_take(Verifier *verifier, const Entry *entry) {
    const VerifyRequest *request = verifier->request;
    RunState *run = runs_get(verifier, entry->invocation, MIN(entry->time, entry->stored));

    if (!run->name || (entry->is_signed && entry->is_intact && !run->node))
        string_replace(&run->name, xstrdup(entry->run));
    run->last = MAX(run->last, entry->stored);
    run->n_entries += time_is_selected(verifier, entry->stored, entry->stored);
    run->is_selected |= is_wanted(request, entry);

    if (!entry->chain_text)
        take_unsigned(verifier, run, entry);
    else if (!entry->is_intact) {
        bool told =
            finding_for_run(verifier, run, FINDING_CHANGED, entry->stored, entry->stored,
                            "this %s entry is not as it was written: %s", entry->event, entry->message);
        if (told && !entry->is_signed && entry->source)
            get_source(run, entry->source)->excused++;
    } else if (entry->is_signed)
        take_signed(verifier, run, entry);
    else {
        note_hostname(verifier, run, entry);
        take_chained(verifier, run, entry);
    }
    if (entry->is_intact)
        check_journal_fields(verifier, run, entry);

    bool is_asked_for = request->invocation && streq(run->invocation, request->invocation);
    if (!is_asked_for && is_complete(run, entry))
        close_run(verifier, run);
}

void runs_finish(Verifier *verifier) {
    if (verifier->request->invocation)
        runs_get(verifier, verifier->request->invocation, UINT64_MAX);
    while (verifier->runs)
        close_run(verifier, *(RunState **)verifier->runs);
}
