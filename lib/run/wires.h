#pragma once

/* The channels between the launcher, the stages and the helpers of one run. */

#include "base/channel.h"
#include "plan/plan.h"

/* A helper's status channel follows its orders. */
typedef enum Wire {
    WIRE_LINE,
    WIRE_CALLER,
    WIRE_STAGES,
    WIRE_TOKENS,
    WIRE_EGRESS,
    WIRE_EGRESS_STATUS,
    WIRE_TOKEN,
    WIRE_TOKEN_STATUS,
    WIRE_CACHE,
    WIRE_CACHE_STATUS,
    N_WIRES,
} Wire;

/* The two ends of each, or -1. */
typedef struct Wires {
    int near[N_WIRES], far[N_WIRES];
} Wires;

void wires_init(Wires *wires);
void wires_clear(Wires *wires);

/* Makes them, leaves the stages' parcel, and gives the plan's units their ends. */
int wires_connect(Wires *wires, Plan *plan, bool nested_sandbox);

/* A sandbox that waits for its orders is the ends that it has not been given yet. */
void wires_keep_loose_ends(Wires *wires);
int wires_send(const Wires *wires, int fd, const json_t *body);
void wires_take(Wires *wires, Message *message);
