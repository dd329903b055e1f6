#include "launch/pool.h"

#include <sys/socket.h>
#include <sys/un.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/sha256.h"
#include "base/text.h"
#include "ipc/messages.h"
#include "policy/ssh.h"
#include "policy/syntax.h"
#include "run/scratch.h"
#include "trust/trust.h"

#define BROKER_PATIENCE_SECONDS 1
/* In a burst, a sandbox is offered while it is still being set up. */
#define SANDBOX_PATIENCE_SECONDS 10

static void add_file(json_t *facts, const char *path) {
    struct stat st = {0};

    stat(path, &st);
    json_array_append_new(facts, json_pack("[IIII]", (json_int_t)st.st_dev, (json_int_t)st.st_ino,
                                           (json_int_t)st.st_ctim.tv_sec, (json_int_t)st.st_ctim.tv_nsec));
}

char *pool_fingerprint(const Launch *launch) {
    /* These change with the packages, the name servers and the CAs. */
    static const char *const host_files[] = {"/etc/ld.so.cache",    "/usr/bin",       HELPER_DIR,
                                             "/etc/resolv.conf",    "/etc/localtime", TRUST_HOST_FOLDER,
                                             "/var/lib/dpkg/status"};
    const Policy *policy = launch->policy;
    bool public_roots = trust_needs_public_roots(policy);
    uint64_t scratch_size = 0;
    json_t *setting;
    size_t i;

    scratch_choose_size(policy->limits.scratch_max, policy->filesystem.changes != CHANGES_DISCARD,
                        &scratch_size);
    AUTO_JSON json_t *facts = must(json_pack("[Is?s?]", (json_int_t)scratch_size, launch->run->base,
                                             public_roots ? launch->trust_ca : NULL));

    /* The settings as written, in which ${TENANT} still stands for any. */
    json_array_foreach (policy->settings, i, setting)
        if (!streq(json_get_string(setting, "origin"), "-p"))
            json_array_append(facts, setting);
    for (i = 0; i < ELEMENTS(host_files); i++)
        add_file(facts, host_files[i]);
    if (launch->paths.base.path)
        add_file(facts, launch->paths.base.path);
    for (i = 0; i < launch->secrets.count; i++)
        if (launch->secrets.items[i].encrypted)
            add_file(facts, launch->secrets.items[i].path);

    AUTO_FREE char *text = json_format(facts);
    return sha256_hex(text, strlen(text));
}

/* Whether it sets a key that takes effect only at the claim. */
static bool is_late(const char *property) {
    static const char *const keys[] = {"Allow",           "Deny",     "Hide",     "Changes", "Environment",
                                       "PassEnvironment", "AuditMax", "Snapshot", "Show"};
    AUTO_FREE char *line = xstrdup(property);
    Setting setting;

    if (syntax_split_assignment(line, &setting) < 0)
        return false;
    for (size_t i = 0; i < ELEMENTS(keys); i++)
        if (streq(setting.key, keys[i]))
            return true;
    for (const Key *key = limits_section.keys; key->name; key++)
        if (streq(setting.key, key->name))
            return true;
    return false;
}

bool pool_suits(const RunRequest *request) {
    STRV_FOREACH (property, &request->policy.properties)
        if (!is_late(property))
            return false;
    return !request->pooled && !request->cold_only && !request->name &&
           policy_is_installed_name(request->policy.policy);
}

static bool limits_processors_alike(const Limits *a, const Limits *b) {
    return a->cpu_quota_percent == b->cpu_quota_percent &&
           memcmp(a->allowed_cpus, b->allowed_cpus, sizeof(a->allowed_cpus)) == 0;
}

/* What a sandbox of the pool lacks of this request's limits. */
typedef struct Tightening {
    bool agent, proxy;
} Tightening;

/* A sandbox's limits can be lowered, but not raised. */
static bool find_tightening(const Launch *launch, Tightening *ret) {
    CLEANUP(policy_freep) Policy *pooled = NULL;
    const Limits *limits = &launch->policy->limits;
    PolicySource plain = launch->request->policy;

    /* Its system call filter would refuse the bit. */
    if (launch->needs_setgid && !launch->policy->process.nested_sandbox)
        return false;
    /* A sandbox is made before its workspace's disk is known. */
    ret->agent =
        launch->run->workspace && (limits->io_read_max != UNLIMITED || limits->io_write_max != UNLIMITED);
    if (plain.properties.count == 0)
        return true;

    plain.properties = (Strv){0};
    if (policy_load(&plain, &pooled) < 0 || limits_find_raised(&pooled->limits, limits))
        return false;
    /* Its scratch space would not outlive a crash. */
    if (pooled->filesystem.changes == CHANGES_DISCARD && launch_keeps_changes(launch))
        return false;

    Limits in_cgroup = *limits;
    in_cgroup.runtime_max_usec = pooled->limits.runtime_max_usec;
    in_cgroup.idle_max_usec = pooled->limits.idle_max_usec;
    in_cgroup.upload_max = pooled->limits.upload_max;
    ret->agent = ret->agent || limits_find_raised(&in_cgroup, &pooled->limits);
    ret->proxy = !limits_processors_alike(limits, &pooled->limits);
    /* Without a network, the proxy has no unit yet to change. */
    return !ret->proxy || policy_has_network(pooled);
}

static int tighten_helper(Manager *manager, const char *role, const char *run, const Limits *limits) {
    CLEANUP(unit_clear) Unit unit = {plan_unit_name(role, run, "service")};

    plan_limit_processors(&unit, limits);
    return manager_update(manager, &unit);
}

static int tighten(Launch *launch, const char *run, Tightening tightening) {
    CLEANUP(unit_clear) Unit agent = {plan_unit_name("run", run, "service")};
    AUTO_MANAGER manager = {0};

    plan_limit_cgroup(&agent, &launch->policy->limits, launch->paths.workspace.st.st_dev);
    int r = manager_update(&manager, &agent);
    if (r < 0 || !tightening.proxy)
        return r;
    r = tighten_helper(&manager, "egress", run, &launch->policy->limits);
    if (r < 0 || policy_count_ssh_keys(launch->policy) == 0)
        return r;
    return tighten_helper(&manager, "ssh", run, &launch->policy->limits);
}

static int set_patience(int fd, time_t seconds) {
    const struct timeval patience = {.tv_sec = seconds};

    if (setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) < 0)
        return fail(errno, "%m");
    if (setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) < 0)
        return fail(errno, "%m");
    return 0;
}

static int connect_to_pools(time_t patience) {
    static const struct sockaddr_un address = {AF_UNIX, POOL_SOCKET};

    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd < 0 || set_patience(fd, patience) < 0 || connect(fd, &address, sizeof(address)) < 0)
        return fail(errno,
                    "cannot reach the broker, which keeps the pools (%m); start unitbox-broker.socket");
    return take_fd(&fd);
}

static int ask_for_sandbox(const Launch *launch, PoolOffer *ret) {
    AUTO_FREE char *fingerprint = pool_fingerprint(launch);

    AUTO_CLOSE int fd = connect_to_pools(BROKER_PATIENCE_SECONDS);
    if (fd < 0)
        return fd;
    int r = pool_request_send(fd, &(PoolRequest){launch->policy->name, fingerprint});
    if (r < 0)
        return r;
    return pool_offer_receive(fd, ret);
}

int pool_await_ping(const Launch *launch) {
    Ping ping = {0};

    if (set_patience(launch->supervisor_fd, SANDBOX_PATIENCE_SECONDS) < 0 ||
        ping_receive(launch->supervisor_fd, &ping) < 0)
        return fail(ESTALE, "the pooled sandbox has died");
    return 0;
}

bool pool_take(Launch *launch) {
    CLEANUP(pool_offer_clear) PoolOffer offer = {0};
    Tightening tightening = {0};

    if (launch->policy->pool == 0 || !pool_suits(launch->request) || !find_tightening(launch, &tightening) ||
        ask_for_sandbox(launch, &offer) < 0 ||
        (tightening.agent && tighten(launch, offer.run, tightening) < 0))
        return false;

    string_replace(&launch->run->name, TAKE(offer.run));
    string_replace(&launch->run->invocation, TAKE(offer.invocation));
    launch->run->warm = true;
    launch->new_limits = tightening.agent;
    launch->supervisor_fd = take_fd(&offer.supervisor_fd);
    return true;
}

int pool_list(json_t **ret) {
    PoolStatus status = {0};

    AUTO_CLOSE int fd = connect_to_pools(SANDBOX_PATIENCE_SECONDS);
    if (fd < 0)
        return fd;
    int r = pool_query_send(fd, &(PoolQuery){.all = true});
    if (r < 0)
        return r;
    r = pool_status_receive(fd, &status);
    *ret = status.pools;
    return r;
}
