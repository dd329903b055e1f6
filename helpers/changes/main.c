/* unitbox-changes: keeps what is to be kept of a run's scratch space, once nothing of the run is alive, or
 * captures the changes of a live run. It opens, names and audits; all that the agent wrote is read by its
 * workers. */

#include <signal.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "cache/cache.h"
#include "cache/home.h"
#include "changes/kept.h"
#include "ipc/messages.h"
#include "keep.h"
#include "policy/policy.h"
#include "run/ending.h"
#include "run/record.h"
#include "run/scratch.h"

/* ext4's, which the kernel's headers export only from 6.4 on. */
#define EXT4_IOC_SHUTDOWN _IOR('X', 125, uint32_t)
#define EXT4_GOING_FLAGS_NOLOGFLUSH 2

#define WITHHELD_NAMED_MAX 8

typedef struct Job {
    ChangesJob given;
    Run *run; /* its notes are this job's own */
    Policy *policy;
    Audit *audit, *writes_audit;
    bool withheld;
    bool published[CACHES_MAX], saved; /* it has changed that cache; the home */
    bool finished;                     /* it has ended a run, as a capture or a recovery does not */
    int report_fd;                     /* standard input, unless it is a capture */
} Job;

static void job_clear(Job *job) {
    changes_job_clear(&job->given);
    run_free(job->run);
    policy_free(job->policy);
    audit_free(job->audit);
    audit_free(job->writes_audit);
}

static void note_paths(Run *run, const json_t *items, const char *title) {
    for (size_t i = 0; i < json_array_size(items) && i < WITHHELD_NAMED_MAX; i++)
        run_add_note(run, "%s: %.512s: %s", title, json_get_string(json_array_get(items, i), "path"),
                     json_get_string(json_array_get(items, i), "reason"));
    if (json_array_size(items) > WITHHELD_NAMED_MAX)
        run_add_note(run, "%s: %zu more", title, json_array_size(items) - WITHHELD_NAMED_MAX);
}

static void note_branches(Run *run, const json_t *branches) {
    for (size_t i = 0; i < json_array_size(branches) && i < WITHHELD_NAMED_MAX; i++)
        if (json_get_boolean(json_array_get(branches, i), "diverted"))
            run_add_note(run, "its commits are on the branch %s",
                         json_get_string(json_array_get(branches, i), "name"));
}

/* Nobody reviews this, so it merges nothing, and takes nothing that may be half written. */
static int apply(Job *job) {
    AUTO_JSON json_t *report = must(json_object());
    const KeptRequest request = {.run = job->run,
                                 .audit = job->audit,
                                 .caller = &job->run->caller,
                                 .review = {.strict = true, .with_ignored = true},
                                 .unattended = true};

    if (job->given.unclean)
        return fail(ECANCELED, "its changes were not applied: %s", job->given.unclean);
    int r = kept_apply(&request, report);
    job->withheld = json_array_size(json_object_get(report, "withheld")) > 0;
    note_branches(job->run, json_object_get(report, "branches"));
    note_paths(job->run, json_object_get(report, r < 0 ? "conflicts" : "withheld"),
               r < 0 ? "conflict" : "withheld");
    return r < 0 ? fail_context(r, "its changes were not applied") : 0;
}

static int finish_workspace(Job *job) {
    FilesystemPolicy *policy = &job->policy->filesystem;
    Run *run = job->run;

    int r = keep_changes(run, job->audit, job->given.scratch_fd, &job->given.layers, &policy->hide);
    if (r < 0 || !record_has_kept_changes(run))
        return r;
    if (r > 0)
        r = fail(EIO, "some of the files that it wrote could not be read back");
    else if (policy->changes == CHANGES_APPLY && run_has_succeeded(run))
        r = apply(job);
    if (record_has_kept_changes(run))
        run_add_note(run, "changes to %s wait: unitbox diff %s, then apply or discard", run->workspace,
                     run->name);
    return r;
}

/* A cache only saves work, so a run whose writes cannot be published has still succeeded. */
static void finish_cache(Job *job, size_t index, bool succeeded) {
    Layers *layers = &job->given.layers;
    const CachePublication publication = {
        .cache = &job->policy->caches.items[index],
        .key = job->run->caches.items[index],
        .upper_fd = layers->cache_upper_fds.items[index],
        .snapshot_fd = layers->cache_fds.items[index],
        .reads_fd = layers->reads_fds.items[index],
        .audit = job->writes_audit,
    };

    int r = succeeded && publication.cache->writable ? cache_publish(&publication) : 0;
    if (r < 0)
        run_add_note(job->run, "its writes to the cache %s were not published: %s", publication.cache->name,
                     failure_message());
    job->published[index] = r > 0;
    closep(&layers->cache_fds.items[index]);
}

static int finish_home(Job *job) {
    Layers *layers = &job->given.layers;

    int r = keep_home(&(HomeSave){job->run, job->writes_audit, job->given.scratch_fd, layers->home_fd,
                                  filesystem_home_max(&job->policy->filesystem)});
    job->saved = r > 0;
    closep(&layers->home_fd);
    return r;
}

/* The run's caller does not wait for this. What fails is left to the next run. */
static void tidy(const Job *job) {
    for (size_t i = 0; i < job->run->caches.count; i++)
        cache_tidy(job->run->caches.items[i], job->published[i]);
    if (job->run->home)
        home_tidy(job->run->home, job->saved);
}

static void shut_down(int scratch_fd) {
    uint32_t flags = EXT4_GOING_FLAGS_NOLOGFLUSH;
    struct statvfs fs;

    if (fstatvfs(scratch_fd, &fs) < 0 || !scratch_is_worth_shutting_down(&fs))
        return;
    AUTO_CLOSE int root = openat(scratch_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    ioctl(root, EXT4_IOC_SHUTDOWN, &flags);
}

static int work(Job *job) {
    const Layers *layers = &job->given.layers;

    job->finished = true;
    /* First, since the image goes once the changes are sealed. */
    int r = job->run->home ? finish_home(job) : 0;
    if (r >= 0 && layers->workspace_fd >= 0 && job->policy->filesystem.changes != CHANGES_DISCARD)
        r = finish_workspace(job);
    else if (r >= 0)
        r = scratch_remove(job->run->invocation);

    AUTO_FREE char *failure = r < 0 ? xstrdup(failure_message()) : NULL;
    for (size_t i = 0; i < layers->cache_fds.count; i++)
        finish_cache(job, i, r >= 0 && run_has_succeeded(job->run));
    if (!scratch_exists(job->run->invocation))
        shut_down(job->given.scratch_fd);
    /* The caller's next run may want to update the snapshot while we tidy. */
    changes_job_clear(&job->given);
    return r < 0 ? fail(r, "%s", failure) : 0;
}

static int take_job(Job *job, const ChangesJob *given) {
    int r = run_read_fd(given->record_fd, &job->run);
    if (r < 0)
        return r;
    strv_clear(&job->run->notes);
    r = policy_read_fd(given->settings_fd, &job->policy);
    if (r < 0)
        return r;
    STRV_FOREACH (pattern, &given->layers.hidden)
        strv_add(&job->policy->filesystem.hide, pattern);
    return run_open_audit(job->run, "changes", &job->audit);
}

static int recover(Message *message) {
    CLEANUP(changes_recovery_clear) ChangesRecovery recovery = {0};

    int r = changes_recovery_decode(message, &recovery);
    if (r < 0)
        return r;
    return recover_changes(recovery.invocation);
}

static int capture(Job *job, Message *message) {
    CLEANUP(capture_job_clear) CaptureJob given = {0};

    int r = capture_job_decode(message, &given);
    if (r < 0)
        return r;
    job->report_fd = take_fd(&given.report_fd);
    r = take_job(job, &given.job);
    if (r < 0)
        return r;
    return capture_changes(job->run, STDIN_FILENO, &given, &job->policy->filesystem.hide);
}

static int serve(Job *job) {
    CLEANUP(message_clear) Message message = {0};

    if (channel_receive(STDIN_FILENO, &message, MSG_DONTWAIT) <= 0)
        return fail(ENOMSG, "no job on standard input");
    if (message_is(&message, &changes_recovery_schema))
        return recover(&message);
    if (message_is(&message, &capture_job_schema))
        return capture(job, &message);
    int r = changes_job_decode(&message, &job->given);
    if (r < 0)
        return r;
    r = take_job(job, &job->given);
    if (r < 0)
        return r;
    const AuditSubject subject = run_audit_subject(job->run);
    r = audit_new_for_helper(&subject, AUDIT_SOURCE_WRITES, job->given.writes_head_fd, &job->writes_audit);
    if (r < 0)
        return r;
    return work(job);
}

int main(void) {
    CLEANUP(job_clear) Job job = {0};

    /* Nothing but a kill may cut a seal short. */
    signal(SIGTERM, SIG_IGN);
    int r = serve(&job);

    AUTO_FREE char *failure = r < 0 ? xstrdup(failure_message()) : NULL;
    r = changes_report_send(job.report_fd,
                            &(ChangesReport){job.run ? job.run->notes : (Strv){0}, failure, job.withheld});
    if (job.run && job.finished)
        tidy(&job);
    return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
