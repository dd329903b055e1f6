/* The passes over the journal; see verifier.h. */

#include "audit/audit.h"
#include "audit/reader.h"
#include "audit/verify/verifier.h"
#include "base/alloc.h"
#include "base/fail.h"
#include "base/quantity.h"

static void verifier_clear(Verifier *verifier) {
    nodes_clear(&verifier->nodes);
    closep(&verifier->index_fd);
    json_decref(verifier->findings);
}

static int match_helpers(const VerifyRequest *request, sd_journal *journal) {
    if (request->invocation)
        return audit_match(journal, "INVOCATION", request->invocation);

    int r = sd_journal_add_match(journal, "SYSLOG_IDENTIFIER=unitbox", 0);
    if (r >= 0 && request->counts_only && request->policy)
        r = audit_match_policy(journal, request->policy);
    if (r >= 0 && request->counts_only && request->tenant)
        r = audit_match(journal, "TENANT", request->tenant);
    return r;
}

static int match(const VerifyRequest *request, sd_journal *journal) {
    bool with_helpers = !request->signed_only;
    bool narrows = request->invocation || (request->counts_only && (request->policy || request->tenant));

    sd_journal_flush_matches(journal);
    int r = with_helpers ? match_helpers(request, journal) : 0;
    if (r < 0 || (with_helpers && !narrows) || (request->counts_only && request->invocation))
        return r;
    r = sd_journal_add_disjunction(journal);
    if (r < 0)
        return r;
    r = sd_journal_add_match(journal, "SYSLOG_IDENTIFIER=unitbox", 0);
    if (r < 0)
        return r;
    return sd_journal_add_match(journal, "_UID=0", 0);
}

static bool read_entry(sd_journal *journal, bool with_digest, Entry *entry) {
    const void *data;
    size_t size;

    entry_reset(entry);
    if (sd_journal_get_realtime_usec(journal, &entry->stored) < 0 ||
        sd_journal_get_monotonic_usec(journal, &entry->monotonic, &entry->boot) < 0)
        return false;
    for (sd_journal_restart_data(journal); sd_journal_enumerate_available_data(journal, &data, &size) > 0;)
        entry_add_field(entry, data, size);
    return entry_parse(entry, with_digest);
}

static bool is_from_root(sd_journal *journal) {
    const void *data;
    size_t size;

    return sd_journal_get_data(journal, "_UID", &data, &size) >= 0 && size == strlen("_UID=0") &&
           memcmp(data, "_UID=0", size) == 0;
}

static bool is_older(sd_journal *journal, uint64_t time) {
    uint64_t stored;
    return sd_journal_get_realtime_usec(journal, &stored) >= 0 && stored < time;
}

/* Of the time before the selection, root's entries are enough: they tell which runs are under way. A seek
 * would trust the times to rise, and so pass over an entry that was put among older ones. */
static int take_entries(Verifier *verifier, sd_journal *journal) {
    const VerifyRequest *request = verifier->request;
    CLEANUP(entry_clear) Entry entry = {0};
    bool is_early = !request->counts_only;

    int r = match(request, journal);
    if (r < 0)
        return r;
    if (request->counts_only && !request->invocation)
        r = sd_journal_seek_realtime_usec(journal, request->since);
    else
        r = sd_journal_seek_head(journal);
    if (r < 0)
        return r;

    while ((r = sd_journal_next(journal)) > 0) {
        is_early = is_early && is_older(journal, request->since);
        if (is_early && !is_from_root(journal))
            continue;
        if (read_entry(journal, !request->counts_only, &entry))
            runs_take(verifier, &entry);
    }
    return r;
}

typedef struct Pass {
    bool checks_every_signature;
    bool awaits_journald;
    json_t *report; /* NULL if a signature was false that had been taken on trust */
    bool misses_entries;
} Pass;

/* `given` may be NULL. */
static int make_pass(const VerifyRequest *request, sd_journal *given, Pass *pass) {
    CLEANUP(verifier_clear)
    Verifier verifier = {request, pass->checks_every_signature, .index_fd = -1,
                         .began = now_usec(CLOCK_REALTIME), .findings = must(json_array())};
    AUTO_JOURNAL sd_journal *own = NULL;
    bool has_head = !request->directory && !(request->counts_only && request->invocation), new_boot = false;
    ChainHead head;

    /* In this order: the journal then has all that the head counts, and the list has every key so far. */
    int r = has_head ? host_chain_read_head(&head, &new_boot) : 0;
    if (r < 0)
        return r;
    if (has_head)
        verifier.index_fd = host_index_open();
    if (pass->awaits_journald)
        audit_await_journald();
    r = given ? 0 : audit_open_journal(request->directory, &own);
    if (r < 0)
        return r;
    r = nodes_load(&verifier.nodes, request);
    if (r < 0)
        return r;

    r = take_entries(&verifier, given ?: own);
    links_finish(&verifier, has_head ? &head : NULL, new_boot);
    runs_finish(&verifier);
    if (r < 0)
        return fail(r, "cannot read the journal: %m");
    pass->misses_entries = verifier.n_missing > 0;
    pass->report = verifier.has_bad_signature ? NULL : findings_report(&verifier);
    return 0;
}

int audit_verify(const VerifyRequest *request, sd_journal *journal, json_t **ret) {
    bool is_local = !request->directory;
    Pass pass = {.awaits_journald = is_local && !request->counts_only};

    int r = make_pass(request, pass.awaits_journald ? NULL : journal, &pass);
    /* journald may have been behind, or have renamed a file just as the others were opened. */
    if (r >= 0 && pass.report && pass.misses_entries && is_local) {
        json_decref(pass.report);
        pass = (Pass){.awaits_journald = true};
        r = make_pass(request, NULL, &pass);
    }
    if (r >= 0 && !pass.report) {
        pass.checks_every_signature = true;
        r = make_pass(request, NULL, &pass);
    }
    *ret = pass.report;
    return r;
}
