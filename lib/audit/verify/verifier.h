#pragma once

/* The verifier reads the journal once, oldest first, and remembers only each node's head and the runs that
 * have not ended.
 *
 *   entry.c     parses an entry and computes its digest
 *   nodes.c     says whose a key or a host name is
 *   links.c     follows each node's chain of signed entries
 *   runs.c      follows the helpers' chains, up to the heads that `exit` signs
 *   findings.c  keeps what concerns the selection and the caller
 *
 * Each entry gives the time of the one before it. So a gap has a known end, which tells whether it reaches
 * into the selection, and whether it is older than all that the journal still has.
 *
 * A signed entry covers the signature before it, so only the last of an unbroken stretch needs to be checked.
 * If that check fails, nothing of the pass is believed, and a second one checks every signature. */

#include "audit/host-chain.h"
#include "audit/verify/verify.h"
#include "base/quantity.h"
#include "base/strv.h"

typedef struct Entry {
    /* Its fields. Each may be NULL, but for the first four. */
    const char *run, *invocation, *event, *message;
    const char *source, *policy, *tenant, *hostname, *node, *uid, *unit;
    const char *sequence_text, *chain_text, *link_text, *key_text, *signature_text;

    uint64_t stored, monotonic; /* journald's times */
    sd_id128_t boot;
    uint64_t sequence;
    bool is_root, is_signed;
    bool is_intact; /* it is well formed, and has the digest that it states */
    uint64_t time, previous_time;
    Digest digest, previous;

    /* Only if it is signed. */
    uint64_t link;
    bool new_boot, unsure;
    PublicKey key;
    Signature signature;

    JournalField *fields; /* those that the digest covers, each with a NUL after it */
    size_t n_fields, fields_capacity;
    char *buffer;
    size_t size, capacity;
} Entry;

typedef struct Node {
    Strv names;
    uint64_t count, time; /* of the last link; the count is 0 before the first */
    Digest digest;
    uint64_t boots;
    uint64_t gaps, gap_time; /* the gaps of which it is not known what they held, and the end of the last */
    uint64_t oldest;         /* the time of its oldest entry of any kind; 0 until it is needed */

    /* A run of unitbox 0.1 begins before its host's first link, and ends in that boot. */
    uint64_t last_unsigned;
    bool is_past_unsigned;

    /* The last link, if nothing has vouched for it yet. */
    bool unchecked;
    PublicKey key;
    Digest signed_digest;
    Signature signature;

    uint64_t stored, monotonic; /* of its last entry */
    sd_id128_t boot;
} Node;

typedef struct Nodes {
    Node **items;
    size_t count;
    json_t *by_key, *by_name; /* indexes into `items` */
    bool is_own;              /* there is one node, this host, and it is called whatever it signs as */
} Nodes;

typedef enum FindingKind {
    FINDING_MISSING,
    FINDING_CHANGED,
    FINDING_ADDED,
    FINDING_ROTATED,
    FINDING_UNFINISHED,
    FINDING_FOREIGN,
    /* From here on they are no fault. */
    FINDING_LIVE,
    FINDING_CRASHED,
    FINDING_UNSIGNED,
    FINDING_RESTORED,
    FINDING_REACH,
} FindingKind;

typedef struct Source {
    char *name;
    uint64_t count, time;
    Digest digest;
    uint64_t latest;  /* of journald's times for its entries */
    uint64_t excused; /* entries that were reported as changed, and so need not be as missing */
    bool has_head;
} Source;

typedef struct RunState {
    char *invocation, *name;
    Node *node; /* the one that signed for it */
    Source *sources;
    size_t n_sources;
    uint64_t first, last, n_entries;
    uint64_t boots, gaps; /* its node's, at its start */
    bool is_selected, has_begun, has_ended, has_crashed, is_unsigned;
    Strv other_hostnames; /* those that its node was not known by at the time */

    /* Its signed entries that the host's index names as lost. */
    Strv lost_events;
    uint64_t lost_count, lost_from, lost_to;
    bool has_lost_exit;

    json_t *findings; /* they wait until it is known whether the run is selected */
    uint64_t n_faults;
} RunState;

typedef struct Verifier {
    const VerifyRequest *request;
    bool checks_every_signature, has_bad_signature;
    Nodes nodes;
    int index_fd;
    uint64_t began;
    void *runs; /* of tsearch() */
    RunState *recent;

    json_t *findings;
    uint64_t n_faults, n_missing, n_unlisted, n_entries, n_runs;
    bool has_ownerless_loss;
    uint64_t n_unsigned, unsigned_from, unsigned_to;
} Verifier;

/* How far journald's time may be from the writer's. It is never much earlier, and a journald that hangs is
 * restarted after three minutes. */
#define EARLY_USEC USEC_PER_SEC
#define LATE_USEC (300 * USEC_PER_SEC)

/* entry.c. A reset keeps the memory for the next entry. */
void entry_reset(Entry *entry);
void entry_add_field(Entry *entry, const char *data, size_t size);
/* Returns false for an entry that `unitbox audit` would not show. */
bool entry_parse(Entry *entry, bool with_digest);
void entry_clear(Entry *entry);
/* Parses a value of UNITBOX_HEAD. `ret_source` is to be freed. */
bool entry_parse_head(const char *text, char **ret_source, ChainHead *ret);

/* nodes.c */
int nodes_load(Nodes *nodes, const VerifyRequest *request);
void nodes_clear(Nodes *nodes);
Node *nodes_add(Nodes *nodes, const char *name);
Node *nodes_by_key(const Nodes *nodes, const char *key);
Node *nodes_by_name(const Nodes *nodes, const char *name);
bool node_has_name(const Node *node, const char *name);

/* links.c. Returns the node that signed the entry, or NULL if it is not to be believed. */
Node *links_take(Verifier *verifier, const Entry *entry, RunState *run);
/* `head` is this host's from before the pass, or NULL. */
void links_finish(Verifier *verifier, const ChainHead *head, bool new_boot);
/* Missing, or rotated if the journal has nothing as old. `node` may be NULL. */
FindingKind links_classify_gap(Verifier *verifier, Node *node, uint64_t to);

/* runs.c */
RunState *runs_get(Verifier *verifier, const char *invocation, uint64_t time);
void runs_take(Verifier *verifier, const Entry *entry);
void runs_finish(Verifier *verifier);

/* findings.c. Both return whether the time is within the selection. */
PRINTF(6, 7)
bool finding_for_run(Verifier *verifier, RunState *run, FindingKind kind, uint64_t from, uint64_t to,
                     const char *format, ...);
PRINTF(6, 7)
bool finding_for_node(Verifier *verifier, const Node *node, FindingKind kind, uint64_t from, uint64_t to,
                      const char *format, ...);
bool time_is_selected(const Verifier *verifier, uint64_t from, uint64_t to);
/* Passes a run's findings and counts on, if it is selected and the caller's to know of. */
void findings_take_run(Verifier *verifier, const RunState *run);
json_t *findings_report(Verifier *verifier);
