#pragma once

#include "run/stage.h"

/* All that the overlay stage and the monitor left behind the parcel. */
typedef struct Shelf {
    Message *messages;
    size_t count;
    json_t *notes; /* their members together; of two with one name the earlier counts */
} Shelf;

void shelf_collect(Shelf *shelf);
/* -1 if there is none of that name. */
int shelf_take_fd(Shelf *shelf, const char *name);
void shelf_clear(Shelf *shelf);

/* Waits until the helpers have revoked and audited all they had to, and adds their notes to the record.
 * Returns why one of them failed, or NULL. */
char *helpers_finish(Stage *stage, Shelf *shelf);

/* Sets the record's outcome, from what the shelf, the helpers, systemd and the cgroup say. */
void cause_decide(Stage *stage, const Shelf *shelf, const char *helper_failure);

/* Keeps what is to be kept of the scratch space, and destroys it. The record's outcome is set. */
int files_finish(Stage *stage, Shelf *shelf);
