#pragma once

/* A run's record is a JSON object, which the launcher begins and the finish stage completes. Every verb reads
 * it. docs/architecture.md lists its members.
 *
 * A run is alive while its file in LIVE_DIR is locked. That file is the unit's standard input, so the lock is
 * held by systemd itself, for exactly as long as the unit exists. */

#include <sys/types.h>

#include "base/json.h"
#include "changes/store.h"
#include "config.h"

#define RECORD_VERSION 1
#define RECORDS_DIR STATE_DIR "/records" /* INVOCATION.json */
#define NAMES_DIR STATE_DIR "/names"     /* UID/RUN, a link that reads INVOCATION */
#define KEPT_DIR STATE_DIR "/changes"    /* INVOCATION */
#define LIVE_DIR RUNTIME_DIR "/live"     /* INVOCATION */
#define LIVE_CONTROL_SUFFIX ".control"   /* after that, for the socket on which the proxy takes new rules */

/* An ended record that stands for kept changes is written durably. */
int record_write(const json_t *record);
void record_remove(const json_t *record);
/* Makes this the caller's latest run of its name. */
int record_claim_name(const json_t *record);

/* Reads a record. If the run is gone without having been finished, it is ended first, as lost. */
int record_read(const char *invocation, json_t **ret);
/* `run` is the name of the caller's latest run of that name, or an invocation. */
int record_find(uid_t caller, const char *run, json_t **ret);
/* For root, who lists every caller's runs: fails with the invocation if another caller has a run of that
 * name. */
int record_refuse_others_name(const char *run, bool only_alive);
/* Waits for the run's unit to be gone, then reads the record again. */
int record_wait(json_t **record);

/* The invocation that a file in one of the folders above is named for, or NULL. */
char *record_invocation_of(const char *file);

/* The records of all invocations that have an entry in `folder`, oldest first, as an array. */
int record_list(const char *folder, json_t **ret);

static inline bool record_has_ended(const json_t *record) {
    return json_object_get(record, "ended");
}

/* "running", "succeeded" or "failed". */
const char *record_state(const json_t *record);

bool record_has_kept_changes(const json_t *record);
int record_peek_changes(const json_t *record, ChangesSummary *ret);

/* Adds a line for the caller's standard error. */
PRINTF(2, 3) void record_add_note(json_t *record, const char *format, ...);

/* Creates and locks the live file. Returns its descriptor. */
int live_file_create(const char *invocation, const json_t *contents);
/* In place, since the unit holds the file open. */
int live_file_rewrite(const char *invocation, const json_t *contents);
/* Puts an unlocked file with the ended record in its place, for the next reader to store. */
int live_file_bequeath(json_t *record);
void live_file_remove(const char *invocation);
