#include <stdarg.h>
#include <stdio.h>
#include <sys/param.h>

#include "audit/verify/verifier.h"
#include "base/alloc.h"
#include "base/quantity.h"

/* Further ones are only counted. Notes take at most half, so that they cannot crowd out the faults. */
#define FINDINGS_MAX 200
#define RUN_FINDINGS_MAX 10

static const char *const kind_names[] = {
    [FINDING_MISSING] = "missing",   [FINDING_CHANGED] = "changed",       [FINDING_ADDED] = "added",
    [FINDING_ROTATED] = "rotated",   [FINDING_UNFINISHED] = "unfinished", [FINDING_FOREIGN] = "foreign",
    [FINDING_LIVE] = "live",         [FINDING_CRASHED] = "crashed",       [FINDING_UNSIGNED] = "unsigned",
    [FINDING_RESTORED] = "restored", [FINDING_REACH] = "reach",
};

static bool is_fault(FindingKind kind) {
    return kind < FINDING_LIVE;
}

bool time_is_selected(const Verifier *verifier, uint64_t from, uint64_t to) {
    const VerifyRequest *request = verifier->request;
    return to >= request->since && (request->until == 0 || from <= request->until);
}

/* That a journal does not reach back for ever is no news, unless a certain run was asked for. */
static bool is_wanted(const VerifyRequest *request, FindingKind kind) {
    return !request->counts_only || kind == FINDING_MISSING ||
           (kind == FINDING_ROTATED && request->invocation);
}

PRINTF(4, 0)
static json_t *finding_new(FindingKind kind, uint64_t from, uint64_t to, const char *format,
                           va_list arguments) {
    json_t *finding = must(json_pack("{ss, sb}", "kind", kind_names[kind], "fault", is_fault(kind)));
    char message[400];

    vsnprintf(message, sizeof(message), format, arguments);
    if (from > 0 && from <= INT64_MAX)
        json_put_number(finding, "from", from);
    if (to <= INT64_MAX)
        json_put_number(finding, "to", to);
    json_put_string(finding, "message", message);
    return finding;
}

static void add_finding(Verifier *verifier, json_t *finding) {
    bool fault = json_get_boolean(finding, "fault");

    verifier->n_faults += fault;
    verifier->n_missing += strcmp(json_get_string(finding, "kind"), kind_names[FINDING_MISSING]) == 0;
    if (json_array_size(verifier->findings) < (fault ? FINDINGS_MAX : FINDINGS_MAX / 2))
        json_array_append(verifier->findings, finding);
    else
        verifier->n_unlisted++;
}

bool finding_for_run(Verifier *verifier, RunState *run, FindingKind kind, uint64_t from, uint64_t to,
                     const char *format, ...) {
    va_list arguments;

    /* A chain is proved from its end, so a break casts doubt on all of the run before it. */
    if (!is_wanted(verifier->request, kind) || !time_is_selected(verifier, MIN(from, run->first), to))
        return false;
    run->n_faults += is_fault(kind);
    if (json_array_size(run->findings) >= RUN_FINDINGS_MAX)
        return true;
    if (!run->findings)
        run->findings = must(json_array());
    va_start(arguments, format);
    json_array_append_new(run->findings, finding_new(kind, from, to, format, arguments));
    va_end(arguments);
    return true;
}

bool finding_for_node(Verifier *verifier, const Node *node, FindingKind kind, uint64_t from, uint64_t to,
                      const char *format, ...) {
    va_list arguments;

    if (!is_wanted(verifier->request, kind) || !time_is_selected(verifier, from, to))
        return false;
    va_start(arguments, format);
    AUTO_JSON json_t *finding = finding_new(kind, from, to, format, arguments);
    va_end(arguments);
    if (node)
        json_put_string(finding, "node", node->names.items[0]);
    add_finding(verifier, finding);
    return true;
}

void findings_take_run(Verifier *verifier, const RunState *run) {
    const VerifyRequest *request = verifier->request;
    json_t *finding;
    size_t i;

    /* Only a signed entry can show that a run is another tenant's. */
    if (!run->is_selected && (run->node || run->is_unsigned))
        return;
    if (!run->findings && (run->n_entries == 0 || request->counts_only))
        return;
    int visible = request->is_visible ? request->is_visible(run->invocation, request->userdata) : 1;
    if (visible < 0 && run->lost_count > 0 && *run->invocation && !verifier->has_ownerless_loss)
        verifier->has_ownerless_loss = finding_for_node(
            verifier, NULL, links_classify_gap(verifier, verifier->nodes.items[0], run->lost_to), 0,
            run->lost_to, "it lacks signed entries of a run whose caller is no longer known");
    if (visible <= 0)
        return;

    verifier->n_entries += run->n_entries;
    verifier->n_runs += run->n_entries > 0 && (run->has_begun || run->has_ended);
    if (run->is_unsigned && run->n_entries > 0) {
        verifier->unsigned_from =
            verifier->n_unsigned ? MIN(verifier->unsigned_from, run->first) : run->first;
        verifier->unsigned_to = MAX(verifier->unsigned_to, run->last);
        verifier->n_unsigned += run->n_entries;
    }
    json_array_foreach (run->findings, i, finding) {
        if (run->node)
            json_put_string(finding, "node", run->node->names.items[0]);
        if (run->name && *run->name)
            json_put_string(finding, "run", run->name);
        if (*run->invocation)
            json_put_string(finding, "invocation", run->invocation);
        add_finding(verifier, finding);
    }
    verifier->n_unlisted += run->n_faults - MIN(run->n_faults, RUN_FINDINGS_MAX);
}

json_t *findings_report(Verifier *verifier) {
    if (verifier->n_unsigned > 0)
        finding_for_node(verifier, NULL, FINDING_UNSIGNED, verifier->unsigned_from, verifier->unsigned_to,
                         "%s of the entries are from runs of unitbox 0.1, which only numbered them",
                         format_number(verifier->n_unsigned).text);

    json_t *report =
        must(json_pack("{sb, sO}", "whole", verifier->n_faults == 0, "findings", verifier->findings));
    json_put_number(report, "unlisted", verifier->n_unlisted);
    json_put_number(report, "entries", verifier->n_entries);
    json_put_number(report, "runs", verifier->n_runs);
    return report;
}
