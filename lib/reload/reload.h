#pragma once

/* Holds a live run to its policy as that is now, and never widens it. The steps, in order:
 *
 *   1. The supervisor lends the run's first policy, and the channels to the helpers that hold secrets.
 *   2. The policy is loaded, and its secrets are opened and decrypted. Up to here, a failure changes nothing.
 *   3. The proxy checks the policy, the audit gets its entry, and the proxy applies it: see
 * helpers/egress/amend.h.
 *   4. Each credential's helper takes its secrets. One that finds them unfit keeps the old ones. */

#include "run/run.h"

/* Lines for the operator. Starts as all zeroes. */
typedef struct ReloadReport {
    Strv applied, unapplied;
    Strv failures; /* of step 4 */
    uint64_t n_cut;
} ReloadReport;

void reload_report_clear(ReloadReport *report);

/* `caller` is whoever asks, for the audit. */
int reload_run(const Run *run, uid_t caller, ReloadReport *ret);

/* For a live run: "changed" until a reload, "partly-reloaded" if that could not apply all, or NULL. */
const char *reload_policy_state(const Run *run);
