#include "launch/launch.h"

#include <poll.h>

#include "base/fail.h"
#include "cache/home.h"
#include "launch/allowance.h"
#include "launch/claim.h"
#include "launch/layers.h"
#include "launch/paths.h"
#include "launch/pool.h"
#include "launch/ports.h"
#include "launch/sandbox.h"
#include "launch/source.h"
#include "run/live.h"
#include "run/record.h"
#include "systemd/warm-up.h"

#define PING_MSEC 10

/* From here on the run counts towards its caller's limits. */
static int write_record(const Launch *launch, int *allowance_fd) {
    int r = source_write(launch->run, &launch->request->policy);
    if (r >= 0)
        r = record_write(launch->run);
    closep(allowance_fd);
    return r;
}

static int start_cold(Launch *launch, Claim *claim, int *allowance_fd) {
    CLEANUP(sandbox_clear) Sandbox sandbox = {0};

    warm_up_cgroups();
    int r = sandbox_prepare(launch, &sandbox);
    if (r < 0)
        return r;
    r = write_record(launch, allowance_fd);
    if (r < 0) {
        live_remove(launch->run->invocation);
        return r;
    }
    r = sandbox_start(launch, &sandbox);
    if (r < 0)
        return r;
    return claim_prepare(launch, claim);
}

static int claim_allowance(const Launch *launch, int *allowance_fd) {
    const Caller *caller = launch->request->caller;

    if ((caller->uid == 0 && !launch->run->tenant) || *allowance_fd >= 0)
        return 0;
    return allowance_claim(caller, launch->run->tenant, launch_keeps_changes(launch), allowance_fd);
}

static int start_warm(Launch *launch, Claim *claim, int *allowance_fd) {
    /* Meanwhile the sandbox's processes answer their pings. */
    int r = claim_prepare(launch, claim);
    if (r < 0)
        return r;
    /* The caller's other starts must not wait behind a slow sandbox. */
    if (poll(&(struct pollfd){launch->supervisor_fd, POLLIN}, 1, PING_MSEC) <= 0)
        closep(allowance_fd);
    r = pool_await_ping(launch);
    if (r < 0)
        return r;
    r = claim_allowance(launch, allowance_fd);
    if (r < 0)
        return r;
    return write_record(launch, allowance_fd);
}

static int start(Launch *launch, int *allowance_fd) {
    CLEANUP(claim_clear) Claim claim = {0};

    int r = ports_check_free(&launch->policy->network);
    if (r < 0)
        return r;

    if (pool_take(launch))
        r = start_warm(launch, &claim, allowance_fd);
    else if (launch->request->warm_only)
        return fail(EAGAIN, "no sandbox waits for this request");
    else
        r = start_cold(launch, &claim, allowance_fd);
    if (r < 0)
        return r;

    r = record_claim_name(launch->run);
    if (r < 0)
        return r;
    return claim_submit(launch, &claim);
}

static int check_home(const Launch *launch) {
    int r = home_recover(launch->run->home);
    if (r < 0)
        return r;
    return allowance_check_homes(launch->request->caller);
}

/* Only for shipped and own policies. In any other, the site has chosen the callers and the caches. */
static int check_caches(const Launch *launch) {
    const CacheList *caches = &launch->policy->caches;

    for (size_t i = 0; launch->policy->site && i < caches->count; i++)
        if (caches->items[i].writable)
            return allowance_check_caches(launch->request->caller);
    return 0;
}

int launch_start(Launch *launch) {
    AUTO_CLOSE int allowance_fd = -1;

    int r = paths_prepare();
    if (r < 0)
        return r;
    r = layers_fork_earlier(launch);
    if (r < 0)
        return r;
    r = launch->run->home ? check_home(launch) : 0;
    if (r < 0)
        return r;
    r = check_caches(launch);
    if (r < 0)
        return r;
    r = claim_allowance(launch, &allowance_fd);
    if (r < 0)
        return r;

    r = start(launch, &allowance_fd);
    /* Without a record, a sandbox that loses its launcher ends as one that was never claimed. */
    if (r < 0)
        record_remove(launch->run);
    closep(&launch->supervisor_fd);
    return r;
}
