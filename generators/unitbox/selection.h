#pragma once

/* For a verb that acts on one run, or on all the live runs of a policy or a tenant. */

#include "verb.h"

typedef struct Selection {
    const char *policy, *tenant;
} Selection;

#define OPTIONS_SELECT(selection)                                                                            \
    {"policy", 0, "NAME", "The runs of this policy", .text = &(selection)->policy}, {                        \
        "tenant", 0, "NAME", "The runs of this tenant", .text = &(selection)->tenant                         \
    }

static inline bool selection_is_given(const Selection *selection) {
    return selection->policy || selection->tenant;
}

/* Prints one run's reply, and returns an exit status. */
typedef int (*ShowReply)(const char *run, const json_t *reply, void *userdata);

/* Calls `method` for each selected run, side by side, with `parameters` and its "run". An empty selection
 * takes every live run. A run that fails is reported, and keeps no other from its turn. Returns the exit
 * status. */
int selection_call(const Selection *selection, const char *method, const json_t *parameters, ShowReply show,
                   void *userdata);

/* All of a verb whose method takes only the run. `done` completes "run NAME is". */
int selection_run_verb(Call *call, const char *method, const char *done);
