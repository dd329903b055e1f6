#include <sys/param.h>

#include "audit/reader.h"
#include "audit/verify/verifier.h"
#include "base/alloc.h"
#include "base/quantity.h"
#include "base/text.h"

/* journald removes whole files, oldest first. So after a rotation nothing is left that is older than the
 * loss. Only root's entries tell, since a user's are in files of their own. */
static uint64_t find_oldest(const Verifier *verifier, const Node *node) {
    AUTO_JOURNAL sd_journal *journal = NULL;
    uint64_t time;

    if (audit_open_journal(verifier->request->directory, &journal) < 0 ||
        sd_journal_add_match(journal, "_UID=0", 0) < 0)
        return 1;
    for (size_t i = 0; verifier->request->directory && i < node->names.count; i++) {
        AUTO_FREE char *match = xasprintf("_HOSTNAME=%s", node->names.items[i]);
        sd_journal_add_match(journal, match, 0);
    }
    if (sd_journal_next(journal) <= 0 || sd_journal_get_realtime_usec(journal, &time) < 0)
        return 1;
    return time;
}

FindingKind links_classify_gap(Verifier *verifier, Node *node, uint64_t to) {
    if (!node || !time_is_selected(verifier, 0, to))
        return FINDING_MISSING;
    if (node->oldest == 0)
        node->oldest = find_oldest(verifier, node);
    return to < node->oldest ? FINDING_ROTATED : FINDING_MISSING;
}

static void blame_run(Verifier *verifier, const HostIndexSlot *slot) {
    AUTO_FREE char *invocation = xstrndup(slot->invocation, sizeof(slot->invocation));
    const char *only = verifier->request->invocation;

    if (only && !streq(invocation, only))
        return;
    RunState *run = runs_get(verifier, invocation, slot->time);
    run->is_selected |= !*invocation;
    run->has_lost_exit |= streq(slot->event, "exit");
    if (!time_is_selected(verifier, 0, slot->time))
        return;
    if (run->lost_count++ == 0)
        run->lost_from = slot->time;
    run->lost_to = slot->time;
    if (!strv_contains(&run->lost_events, slot->event))
        strv_add(&run->lost_events, slot->event);
}

/* Passes the latest of the links `first` to `last` to their runs, as far as the host's index knows those.
 * Returns how many are left. */
static uint64_t blame_runs(Verifier *verifier, uint64_t first, uint64_t last, uint64_t *to) {
    uint64_t known = last + 1;
    HostIndexSlot slot;

    while (known > first && host_index_read(verifier->index_fd, known - 1, &slot))
        known--;
    for (uint64_t number = known; number <= last && host_index_read(verifier->index_fd, number, &slot);
         number++) {
        *to = number == known ? slot.time : *to;
        blame_run(verifier, &slot);
    }
    return known - first;
}

/* The links after the node's head, up to `last`, are not in the journal. */
static void report_gap(Verifier *verifier, Node *node, uint64_t last, uint64_t to) {
    const VerifyRequest *request = verifier->request;
    FindingKind kind = links_classify_gap(verifier, node, to);
    uint64_t count = last - node->count;

    if (!time_is_selected(verifier, 0, to) || (kind == FINDING_ROTATED && request->counts_only))
        return;
    if (kind == FINDING_MISSING || request->invocation || request->is_visible)
        count = blame_runs(verifier, node->count + 1, last, &to);
    if (count == 0)
        return;
    node->gaps++;
    node->gap_time = to;

    /* Nothing is written about a run before its start, and runs.c misses that one. */
    if (request->invocation && !runs_get(verifier, request->invocation, UINT64_MAX)->node)
        return;
    /* How many runs there were is not every caller's business. */
    AUTO_FREE char *what = request->is_visible
                               ? xstrdup("signed entries")
                               : xasprintf("%s of the signed entries", format_number(count).text);
    if (kind == FINDING_ROTATED)
        finding_for_node(verifier, node, kind, node->time, to,
                         "%s went with the journal's oldest files; --since can leave that time out", what);
    else
        finding_for_node(verifier, node, kind, node->time, to,
                         "the journal lacks %s, which may be whole runs or part of any begun by then", what);
}

static void check_last_signature(Verifier *verifier, Node *node) {
    if (node->unchecked && !signature_is_valid(&node->key, &node->signed_digest, &node->signature))
        verifier->has_bad_signature = true;
    node->unchecked = false;
}

static Node *find_signer(Verifier *verifier, const Entry *entry, RunState *run) {
    Nodes *nodes = &verifier->nodes;

    if (verifier->request->counts_only)
        return nodes_by_name(nodes, entry->node) ?: nodes_add(nodes, entry->node);

    Node *node = nodes_by_key(nodes, entry->key_text);
    if (!node)
        finding_for_run(verifier, run, FINDING_FOREIGN, entry->stored, entry->stored,
                        "its %s entry, from %s, is signed with a key that is %s: %s", entry->event,
                        entry->hostname,
                        nodes->is_own ? "not this host's (--keys gives other nodes')" : "not in the list",
                        entry->key_text);
    return node;
}

/* Returns false if the entry has no place after the node's head. */
static bool place_link(Verifier *verifier, Node *node, const Entry *entry, RunState *run) {
    bool goes_back = entry->link <= node->count + 1;

    if (goes_back && entry->new_boot && entry->time > node->time) {
        if (!verifier->request->invocation && !verifier->request->is_visible)
            finding_for_node(
                verifier, node, FINDING_RESTORED, node->time, entry->time,
                "it booted with an earlier head: it lost power, or was restored or installed anew");
        return true;
    }
    if (goes_back) {
        finding_for_run(verifier, run, FINDING_ADDED, entry->stored, entry->stored,
                        "its %s entry is there twice, is out of order, or is from a copy of the node",
                        entry->event);
        return false;
    }
    /* The writer of the one before may have been killed before it sent it. */
    uint64_t last = entry->link - 1 - entry->unsure;
    if (last > node->count)
        report_gap(verifier, node, last, entry->previous_time);
    return true;
}

static void check_names(Verifier *verifier, Node *node, const Entry *entry, RunState *run) {
    if (verifier->nodes.is_own && !node_has_name(node, entry->node))
        strv_add(&node->names, entry->node);

    if (!node_has_name(node, entry->node))
        finding_for_run(
            verifier, run, FINDING_FOREIGN, entry->stored, entry->stored,
            "its %s entry is signed as %s with the key of %s; if that was renamed, list both names",
            entry->event, entry->node, node->names.items[0]);
    else if (!node_has_name(node, entry->hostname))
        finding_for_run(verifier, run, FINDING_CHANGED, entry->stored, entry->stored,
                        "its %s entry was signed by %s, but the journal has it from %s", entry->event,
                        entry->node, entry->hostname);
}

static void bound_unsigned(Verifier *verifier, Node *node, const Entry *entry) {
    bool is_first = node->count == 0;

    if (is_first && node->last_unsigned > entry->stored + LATE_USEC)
        finding_for_node(verifier, node, FINDING_ADDED, entry->stored, node->last_unsigned,
                         "entries in no chain come before its first signed one, but are dated after it");
    node->is_past_unsigned |= is_first ? entry->link > 1 : entry->new_boot;
}

Node *links_take(Verifier *verifier, const Entry *entry, RunState *run) {
    const VerifyRequest *request = verifier->request;

    Node *node = find_signer(verifier, entry, run);
    /* To count one run's entries, no other's are read. */
    if (!node || (request->counts_only && request->invocation))
        return node;

    bool follows = entry->link == node->count + 1 && digest_equal(&entry->previous, &node->digest);
    bool checks = !request->counts_only && (!follows || verifier->checks_every_signature);
    if (checks && !signature_is_valid(&entry->key, &entry->digest, &entry->signature)) {
        finding_for_run(verifier, run, FINDING_CHANGED, entry->stored, entry->stored,
                        "its %s entry has a false signature", entry->event);
        return NULL;
    }
    if (!follows) {
        check_last_signature(verifier, node);
        if (!place_link(verifier, node, entry, run))
            return NULL;
    }
    check_names(verifier, node, entry, run);
    bound_unsigned(verifier, node, entry);

    node->count = entry->link;
    node->time = entry->time;
    node->digest = digest_with_signature(&entry->digest, &entry->signature);
    node->boots += entry->new_boot;
    node->unchecked = !checks && !request->counts_only;
    node->key = entry->key;
    node->signed_digest = entry->digest;
    node->signature = entry->signature;
    return node;
}

static void report_reach(Verifier *verifier, const Node *node) {
    if (node->count == 0)
        finding_for_node(verifier, node, FINDING_REACH, 0, UINT64_MAX,
                         "the journal has no signed entry of it");
    else
        finding_for_node(verifier, node, FINDING_REACH, node->time, UINT64_MAX,
                         "only the node itself knows whether it has written more");
}

void links_finish(Verifier *verifier, const ChainHead *head, bool new_boot) {
    for (size_t i = 0; i < verifier->nodes.count; i++) {
        Node *node = verifier->nodes.items[i];

        check_last_signature(verifier, node);
        if (!head && node->names.count > 0 && !verifier->request->invocation)
            report_reach(verifier, node);
    }
    if (!head)
        return;

    Node *own = verifier->nodes.items[0];
    if (head->count > own->count + head->unsure)
        report_gap(verifier, own, head->count - head->unsure, head->time);
    /* After a restore the numbers repeat, and those before it can make up the count. */
    else if (!head->unsure && head->count > 0 && head->count <= own->count && head->time > own->time)
        finding_for_node(verifier, own, FINDING_MISSING, own->time, head->time,
                         "the journal lacks the signed entries since it booted with an earlier head");
    own->boots += new_boot;
}
