#include "run/wires.h"

#include <sys/socket.h>

#include "base/alloc.h"

static const struct {
    const char *name;
    Wire wire;
    bool far;
} loose_ends[] = {
    {"caller", WIRE_CALLER},
    {"tokens_near", WIRE_TOKENS},
    {"tokens_far", WIRE_TOKENS, true},
    {"egress", WIRE_EGRESS},
    {"egress_status", WIRE_EGRESS_STATUS, true},
    {"token", WIRE_TOKEN},
    {"token_status", WIRE_TOKEN_STATUS, true},
    {"cache", WIRE_CACHE},
    {"cache_status", WIRE_CACHE_STATUS, true},
};

void wires_init(Wires *wires) {
    for (size_t i = 0; i < N_WIRES; i++)
        wires->near[i] = wires->far[i] = -1;
}

void wires_clear(Wires *wires) {
    for (size_t i = 0; i < N_WIRES; i++) {
        closep(&wires->near[i]);
        closep(&wires->far[i]);
    }
}

static bool is_needed(Wire wire, const Plan *plan) {
    if (wire == WIRE_TOKENS || wire == WIRE_TOKEN || wire == WIRE_TOKEN_STATUS)
        return plan->token;
    return plan->cache || (wire != WIRE_CACHE && wire != WIRE_CACHE_STATUS);
}

static int leave_parcel(const Wires *wires, bool nested_sandbox) {
    const NamedFd fds[] = {
        {"init", wires->near[WIRE_STAGES]},          {"overlay", wires->far[WIRE_STAGES]},
        {"caller", wires->far[WIRE_CALLER]},         {"shelf", wires->near[WIRE_LINE]},
        {"to_proxy", wires->near[WIRE_EGRESS]},      {"proxy_input", wires->far[WIRE_EGRESS]},
        {"egress", wires->near[WIRE_EGRESS_STATUS]}, {"token", wires->near[WIRE_TOKEN_STATUS]},
        {"cache", wires->near[WIRE_CACHE_STATUS]},   {NULL},
    };
    AUTO_JSON json_t *body = must(json_pack("{sb}", "nested", nested_sandbox));

    return channel_send(wires->near[WIRE_LINE], body, fds, 0);
}

int wires_connect(Wires *wires, Plan *plan, bool nested_sandbox) {
    for (Wire wire = 0; wire < N_WIRES; wire++) {
        int r = is_needed(wire, plan) ? channel_pair(&wires->near[wire], &wires->far[wire]) : 0;
        if (r < 0)
            return r;
    }

    unit_set_fd(plan->agent, "StandardOutputFileDescriptor", wires->far[WIRE_LINE]);
    if (plan->token)
        unit_set_fd(plan->token, "StandardInputFileDescriptor", wires->far[WIRE_TOKEN]);
    if (plan->cache)
        unit_set_fd(plan->cache, "StandardInputFileDescriptor", wires->far[WIRE_CACHE]);
    return leave_parcel(wires, nested_sandbox);
}

int wires_send(const Wires *wires, int fd, const json_t *body) {
    NamedFd fds[ELEMENTS(loose_ends) + 1] = {{NULL}};

    for (size_t i = 0; i < ELEMENTS(loose_ends); i++)
        fds[i] =
            (NamedFd){loose_ends[i].name, (loose_ends[i].far ? wires->far : wires->near)[loose_ends[i].wire]};
    return channel_send(fd, body, fds, MSG_DONTWAIT);
}

void wires_take(Wires *wires, Message *message) {
    for (size_t i = 0; i < ELEMENTS(loose_ends); i++)
        (loose_ends[i].far ? wires->far : wires->near)[loose_ends[i].wire] =
            message_take_fd(message, loose_ends[i].name);
}

void wires_keep_loose_ends(Wires *wires) {
    Wires kept;

    wires_init(&kept);
    for (size_t i = 0; i < ELEMENTS(loose_ends); i++) {
        Wire wire = loose_ends[i].wire;
        *(loose_ends[i].far ? &kept.far[wire] : &kept.near[wire]) =
            take_fd(loose_ends[i].far ? &wires->far[wire] : &wires->near[wire]);
    }
    wires_clear(wires);
    *wires = kept;
}
