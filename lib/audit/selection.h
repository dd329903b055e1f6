#pragma once

/* Which entries a reader asked for. An entry must meet every term, and meets one by any of its values. */

#include <systemd/sd-journal.h>

#include "base/json.h"
#include "base/strv.h"

typedef struct SelectionTerm {
    char *field;
    Strv values; /* a '*' stands for any characters */
} SelectionTerm;

/* All zeroes selects everything. */
typedef struct Selection {
    SelectionTerm *terms;
    size_t n_terms;
    Strv paths;
} Selection;

/* From the parameters of the method Audit, but for the run and the times. */
int selection_parse(const json_t *parameters, Selection *ret);
void selection_clear(Selection *selection);

/* Lets the journal's index skip entries that cannot be selected, by one field or, with NULL, by all. Returns
 * 1 if it skips any. */
int selection_narrow(const Selection *selection, const char *field, sd_journal *journal);

/* If the entry stands for several paths and not all are selected, it gets those that are in __PATH. */
bool selection_takes(const Selection *selection, json_t *entry);
