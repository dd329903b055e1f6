/* The second half of a launch: wiring the stages and helpers together, and starting the units. */

#include "run/launch.h"

#include <sys/mman.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "run/access.h"
#include "run/environment.h"
#include "run/paths.h"
#include "run/record.h"
#include "run/stage.h"
#include "trust/trust.h"

/* The channels of one launch. `near` and `far` are the ends; whatever is still here at the end is closed. */
enum {
    LINE,
    CALLER,
    STAGES,
    TOKENS,
    EGRESS_ORDERS,
    EGRESS_STATUS,
    TOKEN_ORDERS,
    TOKEN_STATUS,
    CACHE_ORDERS,
    CACHE_STATUS,
    STDIN,
    STDOUT,
    STDERR,
    N_WIRES
};

typedef struct Wires {
    int near[N_WIRES], far[N_WIRES];
} Wires;

static void wires_clear(Wires *wires) {
    for (size_t i = 0; i < N_WIRES; i++) {
        closep(&wires->near[i]);
        closep(&wires->far[i]);
    }
}

static int wires_make(Wires *wires, const Launch *launch) {
    Streams streams = launch->request->streams;
    int r = 0;

    for (size_t i = 0; i < N_WIRES; i++)
        wires->near[i] = wires->far[i] = -1;
    for (size_t i = 0; r >= 0 && i < STDIN; i++)
        if ((launch->plan.token || (i != TOKENS && i != TOKEN_ORDERS && i != TOKEN_STATUS)) &&
            (launch->plan.cache || (i != CACHE_ORDERS && i != CACHE_STATUS)))
            r = channel_pair(&wires->near[i], &wires->far[i]);

    /* Never the caller's own descriptors: through /proc a file's could be opened anew, with other rights. */
    if (r < 0 || streams == STREAMS_TERMINAL ||
        (r = pipe_open(&wires->far[STDIN], &wires->near[STDIN])) < 0 ||
        (r = pipe_open(&wires->near[STDOUT], &wires->far[STDOUT])) < 0)
        return r;
    return streams == STREAMS_PIPES ? pipe_open(&wires->near[STDERR], &wires->far[STDERR]) : 0;
}

static int leave_parcel(const Launch *launch, const Wires *wires) {
    const NamedFd fds[] = {
        {"init", wires->near[STAGES]},
        {"overlay", wires->far[STAGES]},
        {"caller", wires->far[CALLER]},
        {"shelf", wires->near[LINE]},
        {"stdin", wires->far[STDIN]},
        {"stdout", wires->far[STDOUT]},
        {"stderr", wires->far[wires->far[STDERR] >= 0 ? STDERR : STDOUT]},
        {"output", launch->request->streams == STREAMS_JOURNAL ? wires->near[STDOUT] : -1},
        {"to_proxy", wires->near[EGRESS_ORDERS]},
        {"proxy_input", wires->far[EGRESS_ORDERS]},
        {"egress", wires->near[EGRESS_STATUS]},
        {"token", wires->near[TOKEN_STATUS]},
        {"cache", wires->near[CACHE_STATUS]},
        {NULL},
    };
    AUTO_JSON json_t *body = must(json_pack("{sb}", "nested", launch->policy->process.nested_sandbox));

    return channel_send(wires->near[LINE], body, fds, 0);
}

static int create_live_file(const Launch *launch) {
    const RunRequest *request = launch->request;
    const struct stat *workspace = &launch->workspace;
    AUTO_JSON json_t *live =
        must(json_pack("{sO, so, so}", "record", launch->record, "settings",
                       policy_export(launch->policy, NULL), "proxy", unit_export(launch->plan.egress)));

    if (request->streams == STREAMS_TERMINAL)
        json_object_set_new(
            live, "terminal",
            json_pack("{si, si}", "rows", request->window.ws_row, "columns", request->window.ws_col));
    if (json_get_string(launch->record, "workspace"))
        json_object_set_new(live, "workspace",
                            json_pack("{sI, sI, sI, sI}", "device", (json_int_t)workspace->st_dev, "inode",
                                      (json_int_t)workspace->st_ino, "owner", (json_int_t)workspace->st_uid,
                                      "group", (json_int_t)workspace->st_gid));
    return live_file_create(json_get_string(launch->record, "invocation"), live);
}

static bool name_is_in_use(const Launch *launch) {
    AUTO_JSON json_t *alive = NULL;
    json_t *record;
    size_t i;

    if (record_list(LIVE_DIR, &alive) < 0)
        return true;
    json_array_foreach (alive, i, record)
        if (streq(json_get_string(record, "run"), json_get_string(launch->record, "run")) &&
            !record_has_ended(record) &&
            !json_equal(json_object_get(record, "invocation"), json_object_get(launch->record, "invocation")))
            return true;
    return false;
}

static int start_units(Launch *launch) {
    uint64_t deadline = now_usec(CLOCK_MONOTONIC) + 2 * USEC_PER_SEC;
    int r;

    /* The units of a run that has just ended linger for a moment; systemd signals when they go. */
    while ((r = manager_start(launch->bus, launch->plan.units, launch->plan.count - 1)) == -EEXIST) {
        if (name_is_in_use(launch) || now_usec(CLOCK_MONOTONIC) > deadline)
            return fail(r, "the name '%s' is in use by another run", json_get_string(launch->record, "run"));
        while (sd_bus_process(launch->bus, NULL) > 0)
            ;
        sd_bus_wait(launch->bus, 100 * USEC_PER_MSEC);
    }
    return r;
}

static int make_orders(const Launch *launch) {
    static const char *const sections[] = {"Limits", "Network", "Credential", NULL};
    static const char *const identity[] = {"run", "invocation", "policy", "tenant"};
    AUTO_JSON json_t *orders = must(json_pack(
        "{so, ss?}", "settings", policy_export(launch->policy, sections), "trust_ca", launch->trust_ca));

    for (size_t i = 0; i < ELEMENTS(identity); i++)
        json_object_set(orders, identity[i], json_object_get(launch->record, identity[i]));
    return json_to_memfd(orders);
}

static int send_orders(const Wires *wires, size_t helper, const json_t *body, int orders_fd, int tokens_fd) {
    AUTO_CLOSE int ledger_fd = helper == TOKEN_ORDERS ? memfd_create("ledger", MFD_CLOEXEC) : -1;
    if (helper == TOKEN_ORDERS && ledger_fd < 0)
        return fail(errno, "cannot make a file in memory: %m");

    const NamedFd fds[] = {
        {"orders", orders_fd},
        {"status", wires->far[helper + 1]},
        {"tokens", tokens_fd},
        {"ledger", ledger_fd},
        {NULL},
    };
    return channel_send(wires->near[helper], body, fds, 0);
}

/* The key goes straight into the proxy's socket, where it can be neither swapped out nor read by the agent.
 */
static int send_ca(const Launch *launch, const Wires *wires, int orders_fd, char **ret_certificate) {
    AUTO_FREE char *key = NULL;

    int r = trust_make_ca(json_get_string(launch->record, "run"), &key, ret_certificate);
    if (r < 0)
        return r;

    AUTO_JSON json_t *body = must(json_pack("{ss, ss}", "ca_key", key, "ca_certificate", *ret_certificate));
    r = send_orders(wires, EGRESS_ORDERS, body, orders_fd, wires->far[TOKENS]);
    explicit_bzero(key, strlen(key));
    json_wipe_string(json_object_get(body, "ca_key"));
    return r;
}

static int send_command(const Launch *launch, const Wires *wires, const char *certificate) {
    CLEANUP(strv_clear) Strv environment = {0};
    AUTO_JSON json_t *trust = NULL;

    /* Even without a rule, since one may be added while the run is alive. */
    int r = trust_view(launch->policy, certificate, launch->trust_ca, &trust);
    if (r < 0)
        return r;
    environment_make(launch->request, launch->policy, json_get_string(launch->record, "run"),
                     json_object_get(trust, "environment"), &environment);

    AUTO_CLOSE int files_fd = json_to_memfd(json_object_get(trust, "files"));
    AUTO_CLOSE int command_fd = strv_to_memfd(&launch->request->command),
                   environment_fd = strv_to_memfd(&environment);
    if (files_fd < 0 || command_fd < 0 || environment_fd < 0)
        return -ENOMEM;

    const NamedFd fds[] = {
        {"files", files_fd}, {"command", command_fd}, {"environment", environment_fd}, {NULL}};
    return channel_send(wires->near[CALLER], NULL, fds, 0);
}

/* Done while systemd is busy with the units. A failure goes to the overlay stage, to end the run the usual
 * way. */
static void follow_up(const Launch *launch, const Wires *wires, int orders_fd) {
    AUTO_FREE char *certificate = NULL;

    if (record_claim_name(launch->record) >= 0 && send_ca(launch, wires, orders_fd, &certificate) >= 0 &&
        send_command(launch, wires, certificate) >= 0)
        return;

    AUTO_JSON json_t *body = must(json_object());
    json_put_string(body, "reason", failure_message());
    /* With neither message sent, the caller's first would be taken for the launcher's. */
    if (channel_send(wires->near[CALLER], body, NULL, 0) < 0)
        shutdown(wires->near[CALLER], SHUT_WR);
}

static int hand_over(Launch *launch, const Wires *wires, int orders_fd) {
    Plan *plan = &launch->plan;

    int r = leave_parcel(launch, wires);
    if (r < 0 ||
        (plan->token && (r = send_orders(wires, TOKEN_ORDERS, NULL, orders_fd, wires->near[TOKENS])) < 0) ||
        (plan->cache && (r = send_orders(wires, CACHE_ORDERS, NULL, orders_fd, -1)) < 0))
        return r;

    const Caller *caller = launch->request->caller;
    bool keeps =
        json_get_string(launch->record, "workspace") && launch->policy->filesystem.changes != CHANGES_DISCARD;
    AUTO_CLOSE int quota_fd = caller->uid == 0 ? -1 : access_claim_quota(caller, keeps);
    if (caller->uid != 0 && quota_fd < 0)
        return quota_fd;

    AUTO_CLOSE int live_fd = create_live_file(launch);
    if (live_fd < 0)
        return live_fd;

    unit_set_fd(plan->agent, "StandardInputFileDescriptor", live_fd);
    unit_set_fd(plan->agent, "StandardOutputFileDescriptor", wires->far[LINE]);
    if (plan->token)
        unit_set_fd(plan->token, "StandardInputFileDescriptor", wires->far[TOKEN_ORDERS]);
    if (plan->cache)
        unit_set_fd(plan->cache, "StandardInputFileDescriptor", wires->far[CACHE_ORDERS]);

    r = record_write(launch->record);
    closep(&quota_fd);
    if (r < 0 || (r = start_units(launch)) < 0) {
        record_remove(launch->record);
        live_file_remove(json_get_string(launch->record, "invocation"));
    }
    return r;
}

int launch_start(Launch *launch) {
    CLEANUP(wires_clear) Wires wires;

    int r = wires_make(&wires, launch);
    if (r < 0 || (r = paths_prepare()) < 0)
        return r;

    AUTO_CLOSE int orders_fd = make_orders(launch);
    r = orders_fd < 0 ? orders_fd : hand_over(launch, &wires, orders_fd);
    launch->bus = sd_bus_close_unref(launch->bus);
    if (r < 0)
        return r;

    follow_up(launch, &wires, orders_fd);
    launch->caller_fd = take_fd(&wires.near[CALLER]);
    if (launch->request->streams != STREAMS_JOURNAL) {
        launch->stdin_fd = take_fd(&wires.near[STDIN]);
        launch->stdout_fd = take_fd(&wires.near[STDOUT]);
        launch->stderr_fd = take_fd(&wires.near[STDERR]);
    }
    return 0;
}
