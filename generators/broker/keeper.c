#include "keeper.h"

#include <poll.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "run/pool.h"

/* A refill leaves the processors to the run that has just been claimed. */
#define REFILL_DELAY_USEC (50 * USEC_PER_MSEC)
/* How soon a changed policy or a dead sandbox is noticed without a claim. */
#define REVIEW_USEC (30 * USEC_PER_SEC)

typedef struct Sandbox {
    json_t *identity;
    Wires wires;
    uint64_t made;
} Sandbox;

typedef struct Pool {
    char *policy, *fingerprint;
    Sandbox *sandboxes; /* oldest first */
    size_t count;
    uint64_t tend_at;
} Pool;

typedef struct Keeper {
    Pool *pools;
    size_t count;
    uint64_t scan_at;
} Keeper;

static void drop(Pool *pool, size_t index) {
    json_decref(pool->sandboxes[index].identity);
    wires_clear(&pool->sandboxes[index].wires);
    memmove(pool->sandboxes + index, pool->sandboxes + index + 1, (--pool->count - index) * sizeof(Sandbox));
}

/* Drops those that have died, have grown old, or were made for another `fingerprint`. Returns how many had
 * died. */
static size_t retire(Pool *pool, const char *fingerprint) {
    bool changed = !pool->fingerprint || !streq(pool->fingerprint, fingerprint);
    size_t dead = 0;

    for (size_t i = pool->count; i-- > 0;) {
        bool died = poll(&(struct pollfd){pool->sandboxes[i].wires.near[WIRE_CALLER], POLLIN}, 1, 0) != 0;

        dead += died && !changed;
        if (died || changed || now_usec(CLOCK_MONOTONIC) > pool->sandboxes[i].made + STANDBY_MAX_USEC)
            drop(pool, i);
    }
    if (changed)
        string_replace(&pool->fingerprint, xstrdup(fingerprint));
    return dead;
}

/* Adds one sandbox at the most, so that claims need not wait for a whole refill. Returns 1 if it did. */
static int tend(Pool *pool) {
    CLEANUP(strv_clear) Strv command = {0};
    CLEANUP(launch_deinit) Launch launch;

    strv_add(&command, "-");
    const RunRequest request = {
        .policy = {pool->policy}, .command = command, .caller = &(Caller){0}, .standby = true};
    int r = launch_prepare(&launch, &request);
    AUTO_FREE char *fingerprint = r < 0 ? xstrdup("") : pool_fingerprint(&launch);

    if (retire(pool, fingerprint) > 0)
        return fail(ECHILD, "a sandbox ended while it waited; a run of the policy will say why");
    if (r == -ENOENT && !launch.policy)
        return 0;
    if (r < 0 || pool->count >= launch.policy->pool || (r = launch_start(&launch)) < 0)
        return r;

    *ARRAY_APPEND(pool->sandboxes, pool->count) = (Sandbox){
        must(json_pack("{sO, sO, si}", "run", json_object_get(launch.record, "run"), "invocation",
                       json_object_get(launch.record, "invocation"), "systemd", (int)launch.systemd_version)),
        launch.wires, now_usec(CLOCK_MONOTONIC)};
    wires_init(&launch.wires);
    return 1;
}

static Pool *find_pool(Keeper *keeper, const char *policy) {
    for (size_t i = 0; i < keeper->count; i++)
        if (streq(keeper->pools[i].policy, policy))
            return &keeper->pools[i];

    Pool *pool = ARRAY_APPEND(keeper->pools, keeper->count);
    pool->policy = xstrdup(policy);
    return pool;
}

static void scan(Keeper *keeper) {
    CLEANUP(closedirp) DIR *dir = opendir(SITE_DIR "/policies");

    for (const struct dirent *entry; dir && (entry = readdir(dir));) {
        if (!text_ends_with(entry->d_name, ".policy"))
            continue;

        AUTO_FREE char *name = xstrndup(entry->d_name, strlen(entry->d_name) - strlen(".policy"));
        CLEANUP(policy_freep) Policy *policy = NULL;
        if (policy_is_installed_name(name) && policy_load(&(PolicySource){name}, &policy) >= 0 &&
            policy->pool > 0)
            find_pool(keeper, name);
    }
}

static void serve(Keeper *keeper, int listener) {
    CLEANUP(message_clear) Message claim = {0};
    CLEANUP(caller_clear) Caller caller = {0};

    AUTO_CLOSE int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (fd < 0 || caller_from_socket(fd, &caller) < 0 || caller.uid != 0 ||
        poll(&(struct pollfd){fd, POLLIN}, 1, 1000) <= 0 || channel_receive(fd, &claim, MSG_DONTWAIT) <= 0)
        return;

    const char *policy = json_get_string(claim.body, "policy"),
               *fingerprint = json_get_string(claim.body, "fingerprint");
    if (!policy || !fingerprint)
        return;

    Pool *pool = find_pool(keeper, policy);
    retire(pool, fingerprint);
    if (pool->count > 0) {
        wires_send(&pool->sandboxes[0].wires, fd, pool->sandboxes[0].identity);
        drop(pool, 0);
    }
    pool->tend_at = MIN(pool->tend_at ?: UNLIMITED, now_usec(CLOCK_MONOTONIC) + REFILL_DELAY_USEC);
}

/* Returns when there is more to do. */
static uint64_t work(Keeper *keeper) {
    uint64_t now = now_usec(CLOCK_MONOTONIC);

    if (now >= keeper->scan_at) {
        scan(keeper);
        keeper->scan_at = now + REVIEW_USEC;
    }

    uint64_t next = keeper->scan_at;
    for (size_t i = keeper->count; i-- > 0;) {
        Pool *pool = &keeper->pools[i];

        if (now >= pool->tend_at) {
            int r = tend(pool);
            if (r < 0) {
                AUTO_FREE char *reason = text_escape(failure_message());
                fprintf(stderr, "The pool of policy %s cannot be filled: %s\n", pool->policy, reason);
            }
            /* One at a time: sandboxes that start together hold each other up. */
            pool->tend_at = now + (r > 0 ? REFILL_DELAY_USEC : REVIEW_USEC);
        }
        if (pool->count == 0 && pool->tend_at > now + REFILL_DELAY_USEC) {
            free(pool->policy);
            free(pool->fingerprint);
            free(pool->sandboxes);
            *pool = keeper->pools[--keeper->count];
        } else
            next = MIN(next, pool->tend_at);
    }
    return next;
}

/* A waiting sandbox is a start job, and a boot is not over until there is none. */
static bool host_is_booting(void) {
    AUTO_MANAGER manager = {0};
    AUTO_FREE char *state = NULL;

    return manager_get_string(&manager, NULL, "Manager", "SystemState", &state) < 0 ||
           streq(state, "initializing") || streq(state, "starting");
}

void keeper_run(int listener) {
    Keeper keeper = {0};

    for (bool booting = true;;) {
        booting = booting && host_is_booting();
        uint64_t next = booting ? now_usec(CLOCK_MONOTONIC) + USEC_PER_SEC : work(&keeper),
                 now = now_usec(CLOCK_MONOTONIC);

        if (poll(&(struct pollfd){listener, POLLIN}, 1,
                 next > now ? (int)((next - now) / USEC_PER_MSEC) + 1 : 0) > 0)
            serve(&keeper, listener);
    }
}
