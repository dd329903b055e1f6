/* The supervisor reads nothing that the agent wrote. If there is anything to keep, it has systemd start
 * unitbox-changes, which is held to none of the agent's limits, and waits for its report. */

#include <sys/statvfs.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "cache/generations.h"
#include "changes/diff/review.h"
#include "changes/job.h"
#include "run/scratch.h"
#include "supervisor.h"

static bool upper_is_untouched(const Supervisor *supervisor) {
    const struct stat *before = &supervisor->upper_at_start;
    struct stat now;

    if (fstat(supervisor->layers.upper_fd, &now) < 0 || now.st_mode != before->st_mode ||
        now.st_ctim.tv_sec != before->st_ctim.tv_sec || now.st_ctim.tv_nsec != before->st_ctim.tv_nsec)
        return false;
    return scratch_layer_is_empty(supervisor->layers.upper_fd);
}

/* The last run to leave a generation that is no longer current has it tidied away. */
static bool layer_has_work(int upper_fd, int generation_fd) {
    return !scratch_layer_is_empty(upper_fd) || generation_is_outdated(generation_fd, upper_fd);
}

static bool caches_have_work(const Layers *layers) {
    for (size_t i = 0; i < layers->cache_fds.count; i++)
        if (lseek(layers->reads_fds.items[i], 0, SEEK_END) != 0 ||
            layer_has_work(layers->cache_upper_fds.items[i], layers->cache_fds.items[i]))
            return true;
    return false;
}

static bool has_work(const Supervisor *supervisor, const struct statvfs *scratch) {
    const Layers *layers = &supervisor->layers;

    if (supervisor->has_captured || caches_have_work(layers) || scratch_is_worth_shutting_down(scratch))
        return true;
    if (layers->home_fd >= 0 && layer_has_work(layers->home_upper_fd, layers->home_fd))
        return true;
    return supervisor->claim.keeps_changes && (layers->git_fd >= 0 || !upper_is_untouched(supervisor));
}

/* Why files may be half written whatever the command's status, or NULL. */
static char *describe_unclean_end(const Supervisor *supervisor) {
    uint64_t oom_kills = supervisor->run->usage.oom_kills;

    if (oom_kills > 0 && oom_kills != NUMBER_UNKNOWN)
        return xstrdup("one of its processes was killed for memory");
    if (supervisor->interrupted)
        return xstrdup("it was interrupted");
    if (!supervisor->alone)
        return xstrdup("a process that it left in the background was killed");
    return NULL;
}

static int do_job(Supervisor *supervisor) {
    CLEANUP(changes_report_clear) ChangesReport report = {0};
    AUTO_CLOSE int channel = -1, input = -1;
    AUTO_FREE char *unclean = describe_unclean_end(supervisor);
    Run *run = supervisor->run;

    AUTO_CLOSE int record = run_to_memfd(run);
    if (record < 0)
        return record;
    int head = audit_add_helper(supervisor->audit, AUDIT_SOURCE_WRITES);
    if (head < 0)
        return head;
    int r = channel_pair(&channel, &input);
    if (r < 0)
        return r;
    r = changes_job_send(channel,
                         &(ChangesJob){record, supervisor->claim.stage.settings_fd,
                                       supervisor->sandbox.scratch_fd, supervisor->layers, unclean, head});
    if (r < 0)
        return r;
    /* An old generation can go only when nobody holds it. */
    layers_clear(&supervisor->layers);

    r = changes_job_run(run->name, run->invocation, channel, take_fd(&input), &report);
    STRV_FOREACH (note, &report.notes)
        run_add_note(run, "%s", note);
    if (r >= 0 && report.withheld)
        outcome_set(&run->outcome, CAUSE_HELPER_FAILED, EXIT_WITHHELD,
                    "the command succeeded, but some of its changes are withheld: see unitbox diff %s",
                    run->name);
    if (r < 0 && supervisor->claim.keeps_changes && scratch_exists(run->invocation))
        run_add_note(run, "changes to %s wait unsealed: unitbox diff %s tries again", run->workspace,
                     run->name);
    return r;
}

int files_finish(Supervisor *supervisor) {
    Run *run = supervisor->run;
    struct statvfs scratch;

    if (!supervisor->ending.started) {
        /* The run has its cause already, and the sweep tries again. */
        scratch_remove(run->invocation);
        return 0;
    }
    STRV_FOREACH (note, &supervisor->layers.notes)
        run_add_note(run, "%s", note);
    if (supervisor->layers.hidden_note)
        run_add_note(run, "%s", supervisor->layers.hidden_note);
    if (supervisor->layers.git_refusal)
        run_add_note(run, "git could not work in the workspace: %s", supervisor->layers.git_refusal);
    if (fstatvfs(supervisor->sandbox.scratch_fd, &scratch) < 0)
        return do_job(supervisor);
    if (scratch.f_bavail * scratch.f_frsize < MIB || scratch.f_favail == 0)
        run_add_note(run, "its scratch space of %s was full (ScratchMax=%s)",
                     format_size(scratch.f_blocks * scratch.f_frsize).text,
                     format_size(supervisor->claim.scratch_max).text);
    if (has_work(supervisor, &scratch))
        return do_job(supervisor);
    /* The caller's next run may want to update the snapshot. */
    layers_clear(&supervisor->layers);
    return scratch_remove(run->invocation);
}
