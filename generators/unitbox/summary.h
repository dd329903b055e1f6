#pragma once

/* What a series of audit entries adds up to. All zeroes is an empty one. */

#include "base/json.h"

typedef struct Summary {
    json_t *hosts;  /* by name: "requests", "connections", "sent", "received" and "refused" */
    json_t *by_run; /* by invocation: the first entry, with the number of "events" */
    uint64_t runs, ended, failed;
    uint64_t sent, received, refusals;
    uint64_t issued, static_keys, revoked, unconfirmed, unrevoked, lapsing, ssh_logins;
    /* Of the tokens that are not known to be revoked: the last expiry, and whether one has none. */
    char last_expiry[sizeof("2030-01-31T12:00:00Z")];
    bool expiry_unknown;
    uint64_t added, modified, deleted, cache_reads, cache_writes;
    uint64_t rule_changes, memory_peak, cpu_usec;
    uint64_t asked, approved, rejected;
    uint64_t input_tokens, output_tokens;
    bool usage_estimated;
} Summary;

void summary_add(Summary *summary, const json_t *entry);
/* With `refusals_only` it leaves out the figures that such a selection cannot give. */
void summary_print(const Summary *summary, bool refusals_only);
/* The runs that the entries belong to, each with its caller. `local`: this host's accounts name those. */
void summary_add_to_run(Summary *summary, json_t *entry);
void summary_print_runs(const Summary *summary, bool local);
void summary_clear(Summary *summary);

/* How many entries the journal lacks before this one. `sequences` is an object, empty at the start of a run.
 */
uint64_t entries_missing(json_t *sequences, const json_t *entry);
