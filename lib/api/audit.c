#include "audit/audit.h"
#include "api/methods.h"
#include "audit/reader.h"
#include "audit/selection.h"
#include "audit/verify/verify.h"
#include "base/alloc.h"
#include "base/fail.h"
#include "base/quantity.h"
#include "base/text.h"
#include "launch/allowance.h"
#include "run/live.h"
#include "run/record.h"

/* journald may still be behind a run that has just ended. */
#define CATCH_UP_USEC (5 * USEC_PER_SEC)
#define BATCH_MAX 128
#define CALLERS_MAX 4096 /* remembered at a time */

typedef struct Search {
    MethodCall *call;
    sd_journal *journal;
    char *invocation; /* NULL: any run's entries */
    Selection selection;
    bool sees_all;      /* root or an auditor */
    json_t *callers;    /* by invocation: the user's number as text, or null if it is not known */
    sd_journal *starts; /* a second place in the journal, to look those up */
    bool ended;
    bool had_ended; /* by its record, before any entry was read */
} Search;

static void search_clear(Search *search) {
    sd_journal_close(search->journal);
    free(search->invocation);
    selection_clear(&search->selection);
    json_decref(search->callers);
    sd_journal_close(search->starts);
}

/* The journal may reach back further than the records do, or be another host's. */
static int find_in_journal(Search *search, const char *run) {
    AUTO_FREE char *invocation = record_invocation_of(run);
    AUTO_JSON json_t *entry = NULL;
    uid_t uid = search->call->caller->uid;

    int r = audit_match(search->journal, invocation ? "INVOCATION" : "RUN", run);
    if (r < 0 || (r = audit_match(search->journal, "EVENT", "start")) < 0 ||
        (!search->sees_all && (r = audit_match(search->journal, "CALLER", format_number(uid).text)) < 0))
        return r;
    sd_journal_seek_tail(search->journal);
    r = audit_step(search->journal, false, &entry);
    sd_journal_flush_matches(search->journal);
    if (r <= 0)
        return r < 0 ? r : fail(ENOENT, "no run named '%s'; `unitbox list --all` shows them", run);
    search->invocation = xstrdup(json_get_string(entry, "UNITBOX_INVOCATION"));
    return 0;
}

static int find_run(Search *search) {
    const json_t *given = search->call->parameters;
    CLEANUP(run_freep) Run *run = NULL;

    int r = json_get_string(given, "directory") ? -ENOENT : method_find_run(search->call, &run);
    if (r < 0)
        return r == -ENOENT ? find_in_journal(search, json_get_string(given, "run")) : r;
    search->invocation = xstrdup(run->invocation);
    search->had_ended = run_has_ended(run);
    return 0;
}

/* Each further match costs a search, for every entry, among those of all runs. */
static int narrow_to_run(Search *search) {
    int r = audit_match(search->journal, "INVOCATION", search->invocation);
    if (r >= 0)
        r = selection_narrow(&search->selection, "UNITBOX_EVENT", search->journal);
    /* The exit entry tells when to stop waiting. */
    return r > 0 ? audit_match(search->journal, "EVENT", "exit") : r;
}

static int narrow_to_selection(Search *search) {
    const json_t *given = search->call->parameters;
    const char *policy = json_get_string(given, "policy");

    int r = selection_narrow(&search->selection, NULL, search->journal);
    /* While it follows, another user may start an own policy of that name. */
    if (r < 0 || !policy || strchr(policy, '*') || json_get_boolean(given, "follow"))
        return r;
    return audit_match_policy(search->journal, policy);
}

static int narrow(Search *search) {
    int r = search->invocation ? narrow_to_run(search) : narrow_to_selection(search);
    if (r < 0)
        return r;
    if (!search->invocation)
        r = sd_journal_add_match(search->journal, "SYSLOG_IDENTIFIER=unitbox", 0);
    if (r >= 0)
        r = sd_journal_seek_realtime_usec(search->journal,
                                          json_get_number(search->call->parameters, "since"));
    return r < 0 ? fail(r, "cannot search the journal: %m") : 0;
}

/* Returns text or null. The record is there for 30 days, and the start entry until it is rotated out. */
static json_t *look_up_caller(Search *search, const char *invocation) {
    const char *directory = json_get_string(search->call->parameters, "directory");
    AUTO_FREE char *checked = record_invocation_of(invocation);
    CLEANUP(run_freep) Run *run = NULL;
    AUTO_JSON json_t *start = NULL;

    if (checked && !directory && record_read(checked, &run) >= 0)
        return json_string(format_number(run->caller.uid).text);
    if (!search->starts && audit_open_journal(directory, &search->starts) < 0)
        return json_null();
    sd_journal_flush_matches(search->starts);
    if (audit_match(search->starts, "INVOCATION", invocation) < 0 ||
        audit_match(search->starts, "EVENT", "start") < 0 || sd_journal_seek_head(search->starts) < 0 ||
        audit_step(search->starts, true, &start) <= 0)
        return json_null();
    return json_text(json_get_string(start, "UNITBOX_CALLER"));
}

/* Who started the run of an entry. NULL if that is not known. */
static const char *find_caller(Search *search, const json_t *entry) {
    const char *invocation = json_get_string(entry, "UNITBOX_INVOCATION");

    if (!json_object_get(search->callers, invocation)) {
        bool is_start = streq(json_get_string(entry, "UNITBOX_EVENT"), "start");

        if (json_object_size(search->callers) >= CALLERS_MAX)
            json_object_clear(search->callers);
        json_object_set_new(search->callers, invocation,
                            is_start ? json_text(json_get_string(entry, "UNITBOX_CALLER"))
                                     : look_up_caller(search, invocation));
    }
    return json_get_string(search->callers, invocation);
}

/* Whether the entry is selected, and is the caller's to see. It then gets __CALLER. */
static bool admit(Search *search, json_t *entry) {
    if (!selection_takes(&search->selection, entry))
        return false;

    /* They tell how many runs others have started, and when. */
    if (!search->sees_all && json_object_del(entry, "UNITBOX_LINK") == 0)
        json_object_del(entry, "UNITBOX_CHAIN");

    const char *caller = find_caller(search, entry);
    if (caller)
        json_put_string(entry, "__CALLER", caller);
    return search->sees_all || search->invocation ||
           (caller && streq(caller, format_number(search->call->caller->uid).text));
}

/* Returns 1 if there may be more. */
static int read_batch(Search *search, json_t *batch) {
    const json_t *given = search->call->parameters;

    while (json_array_size(batch) < BATCH_MAX) {
        AUTO_JSON json_t *entry = NULL;

        int r = audit_step(search->journal, true, &entry);
        if (r <= 0)
            return r;
        /* A clock that was set back, or one made-up entry, must not hide those that follow. */
        uint64_t time = audit_number(entry, "__REALTIME_TIMESTAMP"), until = json_get_number(given, "until");
        if (until > 0 && time > until) {
            search->ended = true;
            audit_skip_later(search->journal, until);
            continue;
        }
        if (time < json_get_number(given, "since"))
            continue;

        bool last = streq(json_get_string(entry, "UNITBOX_EVENT"), "exit");
        search->ended = search->ended || (last && search->invocation);
        if (admit(search, entry))
            json_array_append(batch, entry);
    }
    return 1;
}

static bool is_worth_waiting(const Search *search) {
    const json_t *given = search->call->parameters;
    CLEANUP(run_freep) Run *run = NULL;

    if (search->ended)
        return false;
    if (!search->invocation || json_get_string(given, "directory"))
        return json_get_boolean(given, "follow");
    if (record_read(search->invocation, &run) < 0)
        return false;
    return run_has_ended(run) ? now_usec(CLOCK_REALTIME) < run->ended + CATCH_UP_USEC
                              : json_get_boolean(given, "follow");
}

static int is_callers(const char *invocation, void *userdata) {
    Search *search = userdata;
    AUTO_JSON json_t *caller = look_up_caller(search, invocation);

    if (!json_is_string(caller))
        return -ENOENT;
    return streq(json_string_value(caller), format_number(search->call->caller->uid).text);
}

static bool is_alive(const char *invocation) {
    AUTO_FREE char *checked = record_invocation_of(invocation);
    return checked && live_probe(checked) > 0;
}

static uint64_t ended_at(const char *invocation) {
    AUTO_FREE char *checked = record_invocation_of(invocation);
    CLEANUP(run_freep) Run *run = NULL;

    return checked && record_load(checked, &run) >= 0 && run_has_ended(run) ? run->ended : 0;
}

/* Puts the verification in `body`. Unless that was asked for, it only counts, and tells only of losses. */
static int verify(Search *search, json_t *body) {
    const json_t *given = search->call->parameters;
    AUTO_JSON json_t *verification = NULL;
    VerifyRequest request = {
        .directory = json_get_string(given, "directory"),
        .keys = json_get_string(given, "keys"),
        .invocation = search->invocation,
        .policy = json_get_string(given, "policy"),
        .tenant = json_get_string(given, "tenant"),
        .since = json_get_number(given, "since"),
        .until = json_get_number(given, "until"),
        .counts_only = !json_get_boolean(given, "verify"),
        .has_ended = search->had_ended,
        .userdata = search,
    };
    /* A search of the index must not become a reading of everything. */
    size_t n_run_terms = (size_t)(request.policy != NULL) + (size_t)(request.tenant != NULL);
    bool searches = search->selection.n_terms > n_run_terms || search->selection.paths.count > 0;

    request.signed_only = request.counts_only && searches && !request.invocation;
    request.is_visible = search->sees_all || request.directory ? NULL : is_callers;
    request.is_alive = request.directory ? NULL : is_alive;
    request.ended_at = request.directory ? NULL : ended_at;
    int r = audit_verify(&request, search->journal, &verification);
    if (r >= 0 && (!request.counts_only || !json_get_boolean(verification, "whole")))
        json_object_set(body, "verification", verification);
    return r;
}

static int send_verification(Search *search) {
    AUTO_JSON json_t *body = must(json_pack("{s[]}", "entries"));

    int r = verify(search, body);
    return r < 0 ? r : method_reply(search->call, TAKE(body), NULL);
}

static int send_entries(Search *search) {
    for (;;) {
        AUTO_JSON json_t *body = must(json_pack("{s[]}", "entries"));
        json_t *batch = json_object_get(body, "entries");

        int more = read_batch(search, batch);
        if (more < 0)
            return more;
        bool continues = more || is_worth_waiting(search);
        int r = continues ? 0 : verify(search, body);
        if (r >= 0 && (!continues || json_array_size(batch) > 0))
            r = search->call->reply(search->call, body, NULL, continues);
        if (r < 0 || !continues)
            return r;
        if (!more)
            sd_journal_wait(search->journal, USEC_PER_SEC);
    }
}

int method_audit(MethodCall *call) {
    CLEANUP(search_clear) Search search = {call, .callers = must(json_object())};
    const char *directory = json_get_string(call->parameters, "directory");

    if ((directory || json_get_string(call->parameters, "keys")) && call->remote)
        return fail(EPERM, "the broker reads only this host's journal");

    int r = call->caller->uid == 0 ? 1 : allowance_is_auditor(call->caller);
    search.sees_all = r > 0;
    if (r < 0 || (r = selection_parse(call->parameters, &search.selection)) < 0 ||
        (r = audit_open_journal(directory, &search.journal)) < 0 ||
        (json_get_string(call->parameters, "run") && (r = find_run(&search)) < 0) ||
        (r = narrow(&search)) < 0)
        return r;
    return json_get_boolean(call->parameters, "verify") ? send_verification(&search) : send_entries(&search);
}
