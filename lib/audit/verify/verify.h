#pragma once

/* Finds what is missing from the journal's audit, changed in it or added to it. docs/verify.md says what that
 * proves. */

#include <systemd/sd-journal.h>

#include "base/json.h"

typedef struct VerifyRequest {
    const char *directory; /* of journal files; NULL for this host's, whose head is then known */
    const char *keys;      /* the text of a list of public keys; NULL for this host's own */

    /* The selection. What is lost can have had any other field. */
    const char *invocation, *policy, *tenant;
    uint64_t since, until; /* 0: no bound */

    /* Only counts entries, and so finds only losses. It needs no key. */
    bool counts_only;
    bool signed_only; /* with that: leaves out the helpers' entries too */
    bool has_ended;   /* the record of `invocation` says so */

    /* NULL if the caller may know of every run. Returns 1, 0, or less if the run's owner is not known. */
    int (*is_visible)(const char *invocation, void *userdata);
    /* Both are NULL on a collector. The second returns 0 unless a record gives the run's end. */
    bool (*is_alive)(const char *invocation);
    uint64_t (*ended_at)(const char *invocation);
    void *userdata;
} VerifyRequest;

/* `journal` is the request's, and loses its place and its matches. The result is a Verification, as
 * io.unitbox.Broker.varlink describes it. */
int audit_verify(const VerifyRequest *request, sd_journal *journal, json_t **ret);

/* This host's lines for a list of public keys. It makes the key if there is none. */
int audit_public_keys(char **ret);
