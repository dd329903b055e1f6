/* Asks the host what it can be asked, and finds out the rest by trial runs, which are made by this very
 * program as any user's would be. */

#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/utsname.h>
#include <sys/vfs.h>

#include "audit/reader.h"
#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "config.h"
#include "policy/load.h"
#include "policy/ssh.h"
#include "report.h"
#include "systemd/manager.h"
#include "verb.h"

#define TRIAL_POLICY SHIPPED_POLICY_DIR "/default.policy"
#define USERNS_SYSCTL "apparmor_restrict_unprivileged_userns"
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

typedef struct Doctor {
    const char *workspace; /* may be NULL */
    Policy *defaults;
    char *last_run, *audited_run;
    /* Of the check at hand. */
    char *finding;
    bool optional; /* runs can do without what it checks */
} Doctor;

/* Runs a shell script, with no limit or grant of the site's that could fail in place of what is tried. */
static int trial(Doctor *doctor, const char *const *options, const char *script) {
    CLEANUP(strv_clear) Strv arguments = {0};
    AUTO_FREE char *output = NULL;

    string_replace(&doctor->last_run, xasprintf("doctor-%08x", arc4random()));
    strv_split(&arguments, "unitbox run --quiet --changes=discard -pBase= -pAllow= -pRuntimeMaxSec=1min "
                           "-pMemoryMax=infinity -pTasksMax=infinity -pCPUQuota= -pAllowedCPUs= "
                           "-pIOReadBandwidthMax= -pIOWriteBandwidthMax=");
    strv_add(&arguments, "--policy=" TRIAL_POLICY);
    strv_take(&arguments, xasprintf("--unit=%s", doctor->last_run));
    for (; options && *options; options++)
        strv_add(&arguments, *options);
    strv_split(&arguments, "sh -ec");
    strv_add(&arguments, script);

    AUTO_CLOSE int output_fd = memfd_create("trial", MFD_CLOEXEC);
    int r = output_fd < 0 ? fail(errno, "cannot make a file in memory: %m")
                          : process_run("/proc/self/exe", arguments.items, environ, output_fd);
    if (r <= 0 || (r = fd_read_all(output_fd, MIB, &output, NULL)) < 0)
        return r;

    static const char mark[] = "did not start: ";
    const char *reason =
        strstr(output, mark) ? strstr(output, mark) + strlen(mark) : text_after(output, "unitbox: ");
    if (reason)
        return fail(EIO, "%.*s", (int)strcspn(reason, "\n"), reason);
    return fail(EIO, "trial run %s failed: %.*s", doctor->last_run, (int)strcspn(output, "\n"), output);
}

static int check_systemd(Doctor *doctor) {
    AUTO_MANAGER manager = {0};
    unsigned version;

    int r = manager_get_version(&manager, &version);
    if (r >= 0)
        doctor->finding = xasprintf("version %u", version);
    return r;
}

static int check_kernel(Doctor *doctor) {
    struct utsname host;

    uname(&host);
    doctor->finding = xasprintf("Linux %s", host.release);
    return strverscmp(host.release, "6.1") < 0 ? fail(ENOTSUP, "%s is too old", doctor->finding) : 0;
}

static int check_cgroups(Doctor *doctor) {
    struct statfs fs;

    if (statfs("/sys/fs/cgroup", &fs) < 0 || fs.f_type != CGROUP2_SUPER_MAGIC)
        return fail(ENOTSUP, "/sys/fs/cgroup is not a cgroup v2 hierarchy");
    return 0;
}

static int check_defaults(Doctor *doctor) {
    return policy_load(&(PolicySource){.policy = TRIAL_POLICY}, &doctor->defaults);
}

static int check_sandbox(Doctor *doctor) {
    return trial(doctor, NULL, "echo trial >\"$HOME/file\"");
}

static int check_memory(Doctor *doctor) {
    doctor->optional = doctor->defaults->limits.memory_max == UNLIMITED;
    return trial(doctor, WORDS("-pMemoryMax=256M"), ":");
}

static int check_tasks(Doctor *doctor) {
    doctor->optional = doctor->defaults->limits.tasks_max == UNLIMITED;
    return trial(doctor, WORDS("-pTasksMax=64"), ":");
}

static int check_cpu(Doctor *doctor) {
    doctor->optional = doctor->defaults->limits.cpu_quota_percent == UNLIMITED;
    return trial(doctor, WORDS("-pCPUQuota=100%"), ":");
}

static int check_workspace(Doctor *doctor) {
    char folder[] = "/var/tmp/unitbox-doctor-XXXXXX";

    if (!doctor->workspace && !mkdtemp(folder))
        return fail(errno, "cannot create a folder in /var/tmp: %m");
    int r = trial(doctor, WORDS("--workspace", doctor->workspace ?: folder), "mktemp -p .");
    if (!doctor->workspace && rmdir(folder) < 0)
        return fail(errno, "cannot remove %s after the trial: %m", folder);
    return r;
}

/* Returns 1 or 0. `directory` is NULL for the whole journal. */
static int journal_holds(const char *directory, const char *run, const char *event, uint64_t patience) {
    AUTO_JOURNAL sd_journal *journal = NULL;
    AUTO_JSON json_t *entry = NULL;
    uint64_t deadline = now_usec(CLOCK_MONOTONIC) + patience;

    int r = audit_open_journal(directory, &journal);
    if (r < 0 || (r = audit_match(journal, "RUN", run)) < 0 || (r = audit_match(journal, "EVENT", event)) < 0)
        return r;
    while ((r = audit_step(journal, true, &entry)) == 0 && now_usec(CLOCK_MONOTONIC) < deadline)
        sd_journal_wait(journal, 100 * USEC_PER_MSEC);
    return r;
}

static int check_audit(Doctor *doctor) {
    int r = trial(doctor, NULL, "! getent hosts doctor.example");
    if (r < 0)
        return r;

    doctor->audited_run = xstrdup(doctor->last_run);
    r = journal_holds(NULL, doctor->last_run, "dns-deny", 3 * USEC_PER_SEC);
    if (r > 0)
        r = journal_holds(NULL, doctor->last_run, "exit", 3 * USEC_PER_SEC);
    return r == 0 ? fail(ENOENT, "the journal lacks entries of trial run %s", doctor->last_run) : r;
}

static int check_persistence(Doctor *doctor) {
    if (journal_holds("/var/log/journal", doctor->audited_run, "exit", 0) <= 0)
        return fail(ENOENT, "the journal is kept in memory, so a reboot erases the audit");
    return 0;
}

static int check_nesting(Doctor *doctor) {
    AUTO_FREE char *restricted = NULL;

    doctor->optional = true;
    int r = trial(doctor, WORDS("-pNestedSandbox=yes"), "unshare --map-root-user true");
    if (r >= 0)
        return r;

    /* Ubuntu sets it since 24.04. */
    AUTO_FREE char *reason = xstrdup(failure_message());
    if (file_read(AT_FDCWD, "/proc/sys/kernel/" USERNS_SYSCTL, KIB, &restricted, NULL) >= 0 &&
        *restricted == '1')
        return fail(r, "%s; kernel." USERNS_SYSCTL " is 1", reason);
    return fail(r, "%s", reason);
}

/* With a key that is made for the trial, and that also stands in for a server's. */
static int try_ssh_key(Doctor *doctor, const char *key_path, const char *public_path) {
    CLEANUP(strv_clear) Strv command = {0};
    AUTO_FREE char *public_key = NULL;

    strv_split(&command, "ssh-keygen -q -t ed25519 -N '' -C doctor -f");
    strv_add(&command, key_path);
    int r = process_run("/usr/bin/ssh-keygen", command.items, environ, -1);
    if (r != 0)
        return r < 0 ? r : fail(EIO, "ssh-keygen cannot make a key");
    r = file_read(AT_FDCWD, public_path, KIB, &public_key, NULL);
    if (r < 0)
        return r;

    /* The public key's file becomes the policy. */
    AUTO_FREE char *policy = xasprintf("[Credential doctor]\nType=ssh-key\nSecret=%s\nUser=doctor\n"
                                       "Allow=tcp://doctor.example:22\nHostKey=doctor.example %s",
                                       key_path, public_key);
    r = file_write(AT_FDCWD, public_path, 0600, policy, strlen(policy));
    if (r < 0)
        return r;
    return trial(doctor, WORDS("--policy", public_path), SSH_ADD_PROGRAM " -l");
}

static int check_ssh(Doctor *doctor) {
    char folder[] = "/run/unitbox-doctor-XXXXXX";

    doctor->optional = true;
    if (access(SSH_AGENT_PROGRAM, X_OK) < 0)
        return fail(errno, "there is no " SSH_AGENT_PROGRAM ", which only Type=ssh-key needs");
    if (!mkdtemp(folder))
        return fail(errno, "cannot create a folder in /run: %m");

    AUTO_FREE char *key_path = xasprintf("%s/key", folder), *public_path = xasprintf("%s.pub", key_path);
    int r = try_ssh_key(doctor, key_path, public_path);
    unlink(key_path);
    unlink(public_path);
    rmdir(folder);
    return r;
}

static int check_units(Doctor *doctor) {
    AUTO_MANAGER manager = {0};

    doctor->optional = true;
    int r = 0;
    for (const char *const *unit = WORDS("unitbox-broker.socket", "unitbox-sweep.timer"); r >= 0 && *unit;
         unit++) {
        AUTO_FREE char *state = NULL;
        if ((r = manager_get_string(&manager, *unit, "Unit", "ActiveState", &state)) >= 0 &&
            !streq(state, "active"))
            return fail(ENOENT, "%s is %s", *unit, state);
    }
    return r;
}

typedef struct Check {
    const char *name;
    const char *needs; /* an earlier check that must have passed, or NULL */
    int (*run)(Doctor *doctor);
    const char *success, *remedy;
} Check;

#define CONTROLLER_REMEDY(name)                                                                              \
    "have /sys/fs/cgroup/cgroup.controllers list " name ": take cgroup_disable= off the kernel's command "   \
    "line, or have this container's host delegate it"

static const Check checks[] = {
    {"systemd", NULL, check_systemd, NULL, "boot the host with systemd 252 or newer"},
    {"kernel", NULL, check_kernel, NULL, "boot Linux 6.1 or newer"},
    {"cgroups", NULL, check_cgroups, "version 2", "boot with systemd.unified_cgroup_hierarchy=1"},
    {"defaults", "systemd", check_defaults, "the site's defaults are valid",
     "correct " SITE_DIR "/defaults.policy"},
    {"sandbox", "defaults", check_sandbox, "namespaces, filters, nftables, overlays and scratch space work",
     "see journalctl -b -u 'unitbox-run-doctor-*'"},
    {"memory", "sandbox", check_memory, "MemoryMax= is enforced", CONTROLLER_REMEDY("memory")},
    {"tasks", "sandbox", check_tasks, "TasksMax= is enforced", CONTROLLER_REMEDY("pids")},
    {"cpu", "sandbox", check_cpu, "CPUQuota= is enforced", CONTROLLER_REMEDY("cpu")},
    {"workspace", "sandbox", check_workspace, "an overlay takes the run's writes",
     "name a project's folder with --workspace, and keep /var/lib/unitbox on ext4, XFS or Btrfs"},
    {"audit", "sandbox", check_audit, "the proxy refuses a look-up, and the journal has it",
     "in journald.conf, set Storage=persistent and leave MaxLevelStore= at info or debug"},
    {"journal", "audit", check_persistence, "it is kept on disk",
     "set Storage=persistent in journald.conf, then: systemctl restart systemd-journald; journalctl --flush"},
    {"nesting", "sandbox", check_nesting, "NestedSandbox=yes works",
     "install libnss-systemd, and allow user namespaces (sysctl user.max_user_namespaces)"},
    {"ssh", "sandbox", check_ssh, "Type=ssh-key works", "install openssh-client, 8.9 or newer"},
    {"units", "systemd", check_units, "the broker listens and the sweep is scheduled",
     "systemctl start unitbox-broker.socket unitbox-sweep.timer"},
};

/* A run's own reason says more than the check that it failed in. */
static const char *choose_remedy(const Check *check, const char *reason) {
    static const struct {
        const char *sign, *remedy;
    } known[] = {
        {"nf_tables", "let the kernel load these modules: modprobe -a nf_tables nft_tproxy"},
        {"mount overlay", "let the kernel load the module: modprobe overlay"},
        {"/dev/loop",
         "let the kernel load the module: modprobe loop; a container needs the host's /dev/loop*"},
        {"mke2fs", "install e2fsprogs"},
        {"that runs leave to the host", "free space on the disk of " STATE_DIR ", or mount another there"},
        {"write to the journal", "systemctl restart systemd-journald.socket systemd-journald.service"},
        {USERNS_SYSCTL,
         "set AppArmorProfile= to a profile that has the rule `userns,`, or for the whole host: "
         "sysctl kernel." USERNS_SYSCTL "=0"},
        {"has swap", "boot with swapaccount=1, or turn swap off"},
    };

    for (size_t i = 0; i < ELEMENTS(known); i++)
        if (strstr(reason, known[i].sign))
            return known[i].remedy;
    return check->remedy;
}

static json_t *perform(Doctor *doctor, const Check *check, const json_t *earlier) {
    json_t *result = must(json_object());

    if (check->needs && !streq(json_get_string(json_object_get(earlier, check->needs), "state"), "ok")) {
        AUTO_FREE char *why = xasprintf("needs %s", check->needs);
        json_put_string(result, "state", "skipped");
        json_put_string(result, "detail", why);
        return result;
    }

    doctor->optional = false;
    int r = check->run(doctor);
    json_put_string(result, "state", r >= 0 ? "ok" : doctor->optional ? "warning" : "failed");
    json_put_string(result, "detail", r < 0 ? failure_message() : doctor->finding ?: check->success);
    if (r < 0)
        json_put_string(result, "remedy", choose_remedy(check, failure_message()));
    string_replace(&doctor->finding, NULL);
    return result;
}

static void print_result(const char *name, const json_t *result) {
    const char *state = json_get_string(result, "state"), *remedy = json_get_string(result, "remedy");
    AUTO_FREE char *detail = text_escape(json_get_string(result, "detail"));
    const char *code = streq(state, "ok")        ? COLOUR_GREEN
                       : streq(state, "failed")  ? COLOUR_RED
                       : streq(state, "warning") ? COLOUR_YELLOW
                                                 : COLOUR_DIM;

    printf("%s%-7s%s %-10s %s\n", colour(code), state, colour(COLOUR_OFF), name, detail);
    if (remedy)
        printf("%18s To mend: %s\n", "", remedy);
    fflush(stdout);
}

static int run(Call *call) {
    AUTO_JSON json_t *results = must(json_object());
    bool as_json = false, healthy = true;
    Doctor doctor = {0};

    int r = call_parse(call, (const Option[]){
                                 {"workspace", 0, "DIR", "Try this folder as a workspace; it is not changed",
                                  .text = &doctor.workspace},
                                 OPTION_JSON(&as_json),
                                 {NULL},
                             });
    if (r < 0)
        return r;

    for (const Check *check = checks; check < checks + ELEMENTS(checks); check++) {
        json_t *result = perform(&doctor, check, results);

        json_object_set_new(results, check->name, result);
        healthy = healthy && !streq(json_get_string(result, "state"), "failed");
        if (!as_json)
            print_result(check->name, result);
    }
    if (as_json) {
        AUTO_JSON json_t *report = must(json_pack("{sb, sO}", "healthy", healthy, "checks", results));
        report_json(report);
    }

    policy_free(doctor.defaults);
    free(doctor.last_run);
    free(doctor.audited_run);
    return healthy ? EXIT_SUCCESS : EXIT_FAILURE;
}

const Verb verb_doctor = {"doctor", "", "Check this host by trial runs", 0, 0, .for_root = true, .run = run};
