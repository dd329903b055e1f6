/* The agent's unit. Each Protect…= and Restrict…= costs a filter or a pass over the mount table at every
 * start, so one is left out where the empty capability set, the allow-list or the view already does its job.
 */

#include <sched.h>
#include <sys/param.h>
#include <sys/sysmacros.h>

#include "base/alloc.h"
#include "plan/plan.h"

uint64_t plan_tmpfs_size(const Limits *limits) {
    /* Files there count as memory. With half left, a full /tmp is an error message and not a kill. */
    uint64_t size =
        MIN(limits->scratch_max, limits->memory_max == UNLIMITED ? UNLIMITED : limits->memory_max / 2);
    return size == UNLIMITED ? size : size / MIB * MIB;
}

static void allow_device(Unit *unit, const char *device) {
    unit_add(unit, "DeviceAllow", "a(ss)", json_pack("[[ss]]", device, "rw"),
             xasprintf("DeviceAllow=%s rw", device));
}

static void add_stages(Unit *unit, bool pooled) {
    unit_set_command(unit, "ExecStart", HELPER_DIR "/unitbox-init");
    unit_set_command(unit, "ExecStartPost", HELPER_DIR "/unitbox-overlay");
    /* Not the "+" prefix: systemd 252 writes that into a transient unit's file under a key that it cannot
     * read back, so the stage would be gone after a daemon-reload. */
    unit_set_boolean(unit, "PermissionsStartOnly", true);
    plan_silence(unit);

    /* The device policy binds the whole cgroup, the overlay stage too. The agent has no such nodes. */
    allow_device(unit, "/dev/loop-control");
    allow_device(unit, "block-loop");

    unit_set_string(unit, "KillMode", "mixed");
    /* The overlay stage may have a snapshot to take. */
    unit_set_duration(unit, "TimeoutStartUSec", 3600 * USEC_PER_SEC + (pooled ? POOLED_MAX_USEC : 0));
    /* The supervisor gives the command its grace. This is for when that is gone. */
    unit_set_duration(unit, "TimeoutStopUSec", STOP_GRACE_USEC + 2 * USEC_PER_SEC);
}

static void add_file_system(Unit *unit, const PlanInput *input) {
    uint64_t size = plan_tmpfs_size(&input->policy->limits);
    AUTO_FREE char *options =
        xasprintf("mode=755,size=%s", size == UNLIMITED ? "50%" : format_number(size).text);

    plan_use_skeleton(unit, input);
    unit_add(unit, "TemporaryFileSystem", "a(ss)", json_pack("[[ss]]", "/var", options),
             xasprintf("TemporaryFileSystem=/var:%s", options));
    unit_set_string(unit, "ProtectHome", "yes");
}

static void add_filter(Unit *unit, const ProcessPolicy *process) {
    unit_set_filter(unit, "SystemCallFilter",
                    "@system-service @pkey seccomp landlock_create_ruleset "
                    "landlock_add_rule landlock_restrict_self mincore ptrace");
    unit_set_filter(unit, "SystemCallFilter",
                    "~@keyring io_uring_setup io_uring_enter io_uring_register userfaultfd");
    if (process->nested_sandbox)
        unit_set_filter(unit, "SystemCallFilter", "@mount sethostname");
    STRV_FOREACH (change, &process->system_calls)
        unit_set_filter(unit, "SystemCallFilter", change);
    /* Of no use without capabilities, so it can serve as the proof that the filter is on. */
    if (process->system_calls.count > 0)
        unit_set_filter(unit, "SystemCallFilter", "~reboot");

    /* What an old kernel would say, so that programs fall back. */
    unit_add(unit, "SystemCallErrorNumber", "i", json_integer(ENOSYS),
             xstrdup("SystemCallErrorNumber=ENOSYS"));
    /* Above all no AF_VSOCK, which a network namespace does not hold. */
    unit_set_filter(unit, "RestrictAddressFamilies", "AF_UNIX AF_INET AF_INET6 AF_NETLINK");
    if (!process->nested_sandbox)
        unit_add(unit, "RestrictNamespaces", "t", json_integer(0), xstrdup("RestrictNamespaces=yes"));
}

static void add_labels(Unit *unit, const ProcessPolicy *process) {
    if (process->apparmor_profile)
        unit_add(unit, "AppArmorProfile", "(bs)", json_pack("[is]", 0, process->apparmor_profile),
                 xasprintf("AppArmorProfile=%s", process->apparmor_profile));
    if (process->selinux_context)
        unit_set_string(unit, "SELinuxContext", process->selinux_context);
}

/* DynamicUser= forces RestrictSUIDSGID=. That takes away openat2(), which bubblewrap needs, and refuses each
 * chmod() that keeps a folder's set-group-ID bit. So another unit holds the dynamic user for as long as this
 * one borrows it. Every mount of the run is nosuid in any case. */
static void borrow_user(Plan *plan, const PlanInput *input) {
    Unit *holder = plan_add_unit(plan, input, "user", "service", "User");
    AUTO_FREE char *user = plan_user_name("run", input->invocation);

    unit_set_string(holder, "User", user);
    unit_set_boolean(holder, "DynamicUser", true);
    unit_set_string(holder, "Type", "oneshot");
    unit_set_command(holder, "ExecStart", "/usr/bin/true");
    unit_set_boolean(holder, "RemainAfterExit", true);
    unit_set_boolean(holder, "StopWhenUnneeded", true);

    unit_set_words(plan->agent, "Requires", holder->name);
    unit_set_words(plan->agent, "After", holder->name);
    unit_set_boolean(plan->agent, "DynamicUser", false);
    unit_set_boolean(plan->agent, "NoNewPrivileges", true);
    unit_set_boolean(plan->agent, "PrivateTmp", true);
    unit_set_string(plan->agent, "ProtectSystem", "strict");
}

static void add_bandwidth(Unit *unit, dev_t device, const char *name, uint64_t rate) {
    AUTO_FREE char *workspace = xasprintf("/dev/block/%u:%u", major(device), minor(device));
    const char *paths[] = {STATE_DIR, major(device) ? workspace : NULL, NULL};

    for (const char **path = paths; *path && rate != UNLIMITED; path++)
        unit_add(unit, name, "a(st)", json_pack("[[sI]]", *path, (json_int_t)rate),
                 xasprintf("%s=%s %s", name, *path, format_number(rate).text));
}

void plan_limit_processors(Unit *unit, const Limits *limits) {
    if (limits->cpu_quota_percent != UNLIMITED)
        unit_add(unit, "CPUQuotaPerSecUSec", "t",
                 json_integer((json_int_t)(limits->cpu_quota_percent * USEC_PER_SEC / 100)),
                 xasprintf("CPUQuota=%s%%", format_number(limits->cpu_quota_percent).text));

    AUTO_FREE char *cpus = cpu_list_format(limits->allowed_cpus);
    if (cpus) {
        json_t *mask = must(json_array());
        for (size_t i = 0; i < sizeof(limits->allowed_cpus); i++)
            json_array_append_new(mask, json_integer(limits->allowed_cpus[i]));
        unit_add(unit, "AllowedCPUs", "ay", mask, xasprintf("AllowedCPUs=%s", cpus));
    }
}

void plan_limit_cgroup(Unit *unit, const Limits *limits, dev_t workspace_device) {
    unit_set_number(unit, "MemoryMax", limits->memory_max);
    unit_set_number(unit, "TasksMax", limits->tasks_max);
    plan_limit_processors(unit, limits);
    add_bandwidth(unit, workspace_device, "IOReadBandwidthMax", limits->io_read_max);
    add_bandwidth(unit, workspace_device, "IOWriteBandwidthMax", limits->io_write_max);
}

static void add_limits(Unit *unit, const PlanInput *input) {
    const Limits *limits = &input->policy->limits;

    plan_limit_cgroup(unit, limits, input->workspace_device);
    unit_set_number(unit, "MemorySwapMax", 0);
    /* One tool that runs out of memory dies; the agent lives. */
    unit_set_string(unit, "OOMPolicy", "continue");
    unit_set_duration(unit, "RuntimeMaxUSec", limits->runtime_max_usec);
}

void plan_agent(Plan *plan, const PlanInput *input) {
    const ProcessPolicy *process = &input->policy->process;
    Unit *unit = plan->agent = plan_add_service(plan, input, "run", "Agent");

    add_stages(unit, input->pooled);
    unit_set_words(plan->supervisor, "Wants", unit->name);
    unit_set_words(unit, "BindsTo", plan->supervisor->name);
    unit_set_boolean(unit, "PrivateNetwork", true);
    unit_set_boolean(unit, "PrivateIPC", true);
    add_file_system(unit, input);
    add_filter(unit, process);
    unit_set_boolean(unit, "LockPersonality", true);
    unit_set_boolean(unit, "ProtectControlGroups", true);
    unit_set_boolean(unit, "ProtectClock", true);
    unit_set_boolean(unit, "ProtectKernelModules", true);
    add_labels(unit, process);
    add_limits(unit, input);
    if (process->nested_sandbox || input->needs_setgid)
        borrow_user(plan, input);
}
