#pragma once

/* Reads runs' entries from the journal, and leaves out any that another local user made up. */

#include <systemd/sd-journal.h>

#include "base/json.h"

#define AUTO_JOURNAL CLEANUP(sd_journal_closep)

/* `directory` is a folder of journal files, or NULL for this host's. */
int audit_open_journal(const char *directory, sd_journal **ret);

/* Narrows to entries with UNITBOX_<name>=<value>. Values of one name are alternatives. */
int audit_match(sd_journal *journal, const char *name, const char *value);

/* A policy's name also covers the own policies of that name, which are recorded as NAME@UID. */
bool audit_policy_covers(const char *name, const char *recorded);
/* Narrows to the entries that it covers, under those names that the journal has by now. */
int audit_match_policy(sd_journal *journal, const char *name);

/* `uid` and `unit` are the entry's _UID and _SYSTEMD_UNIT, which journald sets and no sender can. Each of the
 * four may be NULL. */
bool audit_is_genuine(const char *uid, const char *unit, const char *run, const char *event);

/* Moves to the next or previous genuine entry. Returns 0 at the end, or 1 with an object of its fields as
 * text: MESSAGE, MESSAGE_ID, PRIORITY, UNITBOX_…, _HOSTNAME and __REALTIME_TIMESTAMP. A repeated field is an
 * array. */
int audit_step(sd_journal *journal, bool forward, json_t **ret);
/* Moves on to just before the next entry that is dated `until` or earlier. */
void audit_skip_later(sd_journal *journal, uint64_t until);

/* A field as a number; 0 if the entry lacks it. */
uint64_t audit_number(const json_t *entry, const char *field);
