#pragma once

/* For a verb that acts on one run, or on all the live runs of a policy or a tenant. */

#include "verb.h"

typedef struct RunFilter {
    const char *policy, *tenant;
} RunFilter;

#define OPTIONS_RUN_FILTER(filter)                                                                           \
    {"policy", 0, "NAME", "The runs of this policy", .text = &(filter)->policy}, {                           \
        "tenant", 0, "NAME", "The runs of this tenant", .text = &(filter)->tenant                            \
    }

static inline bool run_filter_is_given(const RunFilter *filter) {
    return filter->policy || filter->tenant;
}

/* Prints one run's reply, and returns an exit status. */
typedef int (*ShowReply)(const char *run, const json_t *reply, void *userdata);

/* Calls `method` for each selected run, side by side, with `parameters` and its "run". An empty filter
 * takes every live run. A run that fails is reported, and keeps no other from its turn. Returns the exit
 * status. */
int run_filter_call(const RunFilter *filter, const char *method, const json_t *parameters, ShowReply show,
                    void *userdata);

/* All of a verb whose method takes only the run. `done` completes "run NAME is". */
int run_filter_verb(Call *call, const char *method, const char *done);
