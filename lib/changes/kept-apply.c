/* apply and discard. A worker that has become the caller reads the store and writes the workspace. We hold
 * the store's lock, write the audit entry, and then note in the store what the worker has finished. */

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "base/worker.h"
#include "changes/apply/apply.h"
#include "changes/apply/lock.h"
#include "changes/apply/staging.h"
#include "changes/capture.h"
#include "changes/chain.h"
#include "changes/commits/repository.h"
#include "changes/job.h"
#include "changes/kept-audit.h"
#include "changes/kept.h"
#include "changes/store/role.h"
#include "run/record.h"
#include "run/scratch.h"

#define BRANCHES_REPORTED_MAX 100
#define REPORTED_BYTES_MAX ((size_t)256 * 1024)

/* The agent chooses how many paths there are and how long, so past a limit they are only counted. */
typedef struct PathList {
    json_t *items;
    size_t count, bytes;
} PathList;

static bool list_has_room(PathList *list) {
    list->count++;
    return list->bytes < REPORTED_BYTES_MAX;
}

static void list_add(PathList *list, char *label, const char *reason) {
    json_t *item = must(json_object());

    json_put_string(item, "path", label);
    json_put_string(item, "reason", reason);
    json_array_append_new(list->items, item);
    list->bytes += strlen(label) + strlen(reason);
    free(label);
}

static void list_finish(PathList *list, json_t *report, const char *key) {
    AUTO_FREE char *rest =
        xasprintf("%zu more, which unitbox diff names", list->count - json_array_size(list->items));

    if (list->count > json_array_size(list->items))
        list_add(list, xstrdup("..."), rest);
    json_object_set_new(report, key, list->items);
}

/* Returns how many are withheld. */
static size_t report_review(const Review *review, const json_t *repositories, json_t *report) {
    const json_t *repository;
    size_t n, n_ignored = 0;
    const Changes *changes = review->changes;
    PathList conflicts = {must(json_array())}, withheld = {must(json_array())};

    for (uint32_t i = 0; i != NO_ENTRY; i = entry_next(changes, i)) {
        const Step *step = &review->steps[i];

        if (step->verdict == VERDICT_READY && step->conflict && list_has_room(&conflicts))
            list_add(&conflicts, entry_label(changes, i), conflict_reason(step->conflict));
        if (verdict_reason(step->verdict) &&
            (changes->entries[i].n_children == 0 || changes->repositories[i] == i) &&
            list_has_room(&withheld))
            list_add(&withheld, entry_label(changes, i), verdict_reason(step->verdict));
        n_ignored += step->verdict == VERDICT_IGNORED;
    }
    json_array_foreach (repositories, n, repository)
        if (json_get_string(repository, "withheld") && list_has_room(&withheld))
            list_add(&withheld, xstrdup(json_get_string(repository, "path")),
                     json_get_string(repository, "withheld"));
    json_put_number(report, "ignored", n_ignored);
    for (size_t i = 0; i < review->n_extra_files; i++)
        if (list_has_room(&conflicts))
            list_add(&conflicts, extra_file_label(review, i), conflict_reason(CONFLICT_EXTRA_FILE));
    list_finish(&conflicts, report, "conflicts");
    list_finish(&withheld, report, "withheld");
    return withheld.count;
}

/* The branches that were made or moved. */
static void report_branches(const json_t *repositories, json_t *report) {
    json_t *branches = must(json_array()), *repository, *reference;
    size_t i, j;

    json_object_set_new(report, "branches", branches);
    json_array_foreach (repositories, i, repository)
        json_array_foreach (json_object_get(repository, "references"), j, reference) {
            const char *name = text_after(json_get_string(reference, "target"), "refs/heads/");

            if (!name || json_get_string(repository, "withheld") ||
                json_array_size(branches) == BRANCHES_REPORTED_MAX)
                continue;
            json_array_append_new(
                branches,
                json_pack("{sO, ss, sO, sb}", "path", json_object_get(repository, "path"), "name", name,
                          "commit", json_object_get(reference, "new"), "diverted",
                          !streq(json_get_string(reference, "name"), json_get_string(reference, "target"))));
        }
}

typedef struct StoreJob {
    const KeptRequest *request;
    int store_fd;
    Strv shown; /* the paths that the last diff of a live run was limited to */
} StoreJob;

/* The worker shares the locks of the store and the workspace, so no second apply can start while it lives. */
static int run_as_caller(const StoreJob *context, int lock_fd, WorkerJob job, json_t *result) {
    const KeptRequest *request = context->request;
    /* For root, git runs as the workspace's owner. */
    const uint64_t as_root = WORKER_WRITES | CAPABILITY(CAP_SETUID) | CAPABILITY(CAP_SETGID);
    const Worker worker = {
        .user = request->caller,
        .capabilities = request->caller->uid == 0 ? as_root : 0,
        .more_calls = git_run_calls,
        .changes_files = true,
        .fds = {context->store_fd, lock_fd},
    };
    return worker_run(&worker, job, context, result);
}

static void describe_progress(const Review *review, json_t *result) {
    Changes *changes = review->changes;
    const ChangesSummary *summary = &changes->header.summary;
    AUTO_FREE char *applied = xcalloc(changes->header.n_entries + 1, 1);

    for (uint32_t i = 0; i < changes->header.n_entries; i++) {
        applied[i] = changes->applied[i] ? '1' : '0';
        if (review->steps[i].verdict == VERDICT_READY || review->steps[i].verdict == VERDICT_DONE)
            changes_list_path(result, "paths", changes, i);
    }
    changes_count(changes);
    json_put_string(result, "applied", applied);
    json_put_number(result, "n_in_part", review->n_applied_in_part);
    json_put_number(result, "added", summary->added);
    json_put_number(result, "modified", summary->modified);
    json_put_number(result, "deleted", summary->deleted);
    json_put_number(result, "omitted", summary->omitted);
}

/* The commits are judged as diff judged them, before any file changes, and arrive after the files. */
static int carry_out(const KeptRequest *request, Review *review, Repositories *repositories) {
    if (request->branch)
        return repositories_make_branch(review, request->run->name, request->branch, repositories);

    repositories_plan(review, request->run->name, repositories);
    int r = changes_apply(review, &(ApplyOptions){.force = request->force});
    if (r < 0)
        return r;
    repositories_land(repositories);
    return 0;
}

static int refuse_unshown(const StoreJob *job, const Review *review) {
    CLEANUP(review_freep) Review *shown = NULL;
    const char *name = job->request->run->name;

    if (job->shown.count == 0)
        return 0;
    bool is_known =
        review_new(review->changes, -1, &(ReviewOptions){&job->shown, .unguarded = true}, &shown) >= 0;
    for (uint32_t i = 0; i < review->changes->header.n_entries; i++) {
        if (!review->steps[i].selected || !entry_counts(review->changes, i) ||
            (is_known && shown->steps[i].selected))
            continue;
        AUTO_FREE char *label = entry_label(review->changes, i);
        return fail(ESTALE,
                    "the last diff of run %s was for other paths than %.512s; see `unitbox diff %s` first",
                    name, label, name);
    }
    return 0;
}

static int apply_job(const void *context, json_t *result) {
    const StoreJob *job = context;
    CLEANUP(changes_freep) Changes *changes = NULL;
    CLEANUP(review_freep) Review *review = NULL;
    CLEANUP(repositories_clear) Repositories repositories = {0};

    int r = changes_open_fd(job->store_fd, &changes);
    if (r < 0)
        return fail_context(r, "run %s", job->request->run->name);
    if (changes->entries[0].flags & ENTRY_NO_SNAPSHOT)
        return fail(EBUSY,
                    "run %s has Snapshot=no, so an apply would change the files under it; stop it first",
                    job->request->run->name);
    r = review_new(changes, -1, &job->request->review, &review);
    if (r < 0)
        return r;
    r = refuse_unshown(job, review);
    if (r < 0)
        return r;
    r = carry_out(job->request, review, &repositories);

    AUTO_JSON json_t *described = repositories_describe(&repositories, false);
    json_t *report = must(json_object());
    json_object_set_new(result, "report", report);
    json_put_number(result, "n_withheld", report_review(review, described, report));
    json_put_number(result, "n_conflicts", review->n_conflicts);
    report_branches(r < 0 ? NULL : described, report);
    /* A branch overrules nothing. */
    if (r >= 0 && job->request->branch)
        json_array_clear(json_object_get(report, "conflicts"));
    describe_progress(review, result);
    return r;
}

static int audit_apply(const KeptRequest *request, const json_t *result, uint64_t n_applied, int error) {
    AUTO_FREE char *failure = error < 0 ? xstrdup(failure_message()) : NULL;
    CLEANUP(changes_fields_clear) ChangesFields fields = {0};
    const char *workspace = request->run->workspace;
    Formatted by = format_number(request->caller->uid);

    changes_fields_add(&fields, "RESULT", error < 0 ? "failed" : "applied");
    changes_fields_add(&fields, "WORKSPACE", workspace);
    changes_fields_add(&fields, "CALLER", by.text);
    changes_fields_add_number(&fields, "APPLIED", n_applied);
    changes_fields_add_number(&fields, "CONFLICTS", json_get_number(result, "n_conflicts"));
    changes_fields_add_number(&fields, "WITHHELD", json_get_number(result, "n_withheld"));
    changes_fields_add(&fields, "FORCED", request->force ? "yes" : "no");
    changes_fields_add(&fields, "INCLUDE_WITHHELD", request->review.unguarded ? "yes" : "no");
    if (request->branch)
        changes_fields_add(&fields, "BRANCH", request->branch);
    if (error < 0) {
        audit_emit(request->audit, AUDIT_APPLY, fields.items, "User %s could not apply the changes to %s: %s",
                   by.text, workspace, failure);
        return fail(error, "%s", failure);
    }

    int r = changes_fields_add_paths(&fields, result);
    if (r < 0)
        return r;
    return audit_emit(request->audit, AUDIT_APPLY, fields.items, "User %s applied %s changes to %s", by.text,
                      format_number(n_applied).text, workspace);
}

static int save_progress(int store_fd, const StoreHeader *header, const char *digits) {
    AUTO_FREE uint8_t *applied = xcalloc(header->n_entries, 1);

    if (!digits || strlen(digits) != header->n_entries)
        return fail(EPROTO, "its worker process did not say what it has applied");
    for (size_t i = 0; i < header->n_entries; i++)
        applied[i] = digits[i] == '1';
    return changes_save_progress(store_fd, header, applied);
}

int kept_apply(const KeptRequest *request, json_t *report) {
    AUTO_JSON json_t *result = must(json_object());
    const bool is_live = !request->unattended && !run_has_ended(request->run);
    CLEANUP(strv_clear) Strv shown = {0};
    StoreHeader header;

    AUTO_CLOSE int fd = request->unattended ? kept_open(request->run, true)
                                            : capture_open_to_apply(request->run, request->caller->uid,
                                                                    request->seen, &shown);
    if (fd < 0)
        return fd;
    int r = changes_read_header(fd, &header);
    if (r < 0)
        return fail_context(r, "run %s", request->run->name);

    AUTO_CLOSE int lock_fd = apply_lock(request->run->workspace, request->caller);
    if (lock_fd < 0)
        return lock_fd;
    r = run_as_caller(&(StoreJob){request, fd, shown}, lock_fd, apply_job, result);
    if (r < 0 && !json_object_get(result, "report"))
        return r;

    uint64_t before = changes_total(&header.summary);
    header.summary = (ChangesSummary){json_get_number(result, "added"), json_get_number(result, "modified"),
                                      json_get_number(result, "deleted"), json_get_number(result, "omitted"),
                                      header.summary.bytes};
    uint64_t waiting = changes_total(&header.summary);
    json_object_update(report, json_object_get(result, "report"));
    uint64_t n_applied = before - waiting + json_get_number(result, "n_in_part");
    json_put_number(report, "applied", n_applied);
    /* A branch leaves the host's files as they were, so a run that goes on still has to count from those. */
    const bool all_wait = is_live && request->branch;
    json_put_number(report, "waiting", all_wait ? before : waiting);

    /* The entry comes first: until the store says so too, a second apply finds the work done and audits it.
     */
    r = audit_apply(request, result, n_applied, r);
    if (r < 0 || all_wait)
        return r;
    if (waiting == 0 && !is_live)
        return kept_remove_store(request->run, fd);
    return save_progress(fd, &header, json_get_string(result, "applied"));
}

/* An interrupted apply may have left its folders. The store may be damaged, and the workspace long gone. */
static int sweep_job(const void *context, json_t *result) {
    const StoreJob *job = context;
    CLEANUP(changes_freep) Changes *changes = NULL;
    CLEANUP(review_freep) Review *review = NULL;

    if (changes_open_fd(job->store_fd, &changes) < 0)
        return 0;
    if (review_new(changes, -1, &(ReviewOptions){.unguarded = true}, &review) < 0)
        return 0;
    return staging_sweep(review);
}

int kept_sweep(const KeptRequest *request, int store_fd) {
    int r = run_as_caller(&(StoreJob){request, store_fd}, -1, sweep_job, NULL);
    return r == -EBUSY ? r : 0;
}

static int audit_discard(const KeptRequest *request) {
    const char *workspace = request->run->workspace;
    Formatted by = format_number(request->caller->uid);

    return audit_emit(request->audit, AUDIT_CHANGES,
                      AUDIT_FIELDS({"RESULT", "discarded"}, {"WORKSPACE", workspace}, {"CALLER", by.text}),
                      "User %s discarded the changes to %s", by.text, workspace);
}

/* Beside an image there may be captures, or a store whose seal was cut short. */
static int discard_image(const KeptRequest *request) {
    AUTO_CLOSE int fd = -ENOENT;

    for (StoreKind kind = 0; fd == -ENOENT && kind < N_STORE_KINDS; kind++)
        fd = chain_lock(request->run->invocation, kind, 0);
    if (fd < 0 && fd != -ENOENT)
        return fd;
    int r = audit_discard(request);
    if (r < 0)
        return r;
    r = kept_remove_store(request->run, fd);
    if (r < 0)
        return r;
    return scratch_remove(request->run->invocation);
}

int kept_discard(const KeptRequest *request) {
    /* The image may hold an unsaved home too. If that cannot be saved either, this is the way to be rid of
     * it. */
    if (request->run->home && run_has_ended(request->run))
        changes_job_recover(request->run->invocation);

    AUTO_CLOSE int image = run_has_ended(request->run) ? scratch_lock(request->run->invocation) : -ENOENT;
    if (image >= 0)
        return discard_image(request);
    if (image != -ENOENT)
        return fail_context(image, "run %s", request->run->name);

    AUTO_CLOSE int fd = kept_open(request->run, true);
    if (fd < 0)
        return fd;
    int r = kept_sweep(request, fd);
    if (r < 0)
        return r;
    r = audit_discard(request);
    if (r < 0)
        return r;
    return kept_remove_store(request->run, fd);
}
