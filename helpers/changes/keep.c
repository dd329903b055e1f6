#include "keep.h"

#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "changes/capture.h"
#include "changes/chain.h"
#include "changes/commits/start.h"
#include "changes/kept.h"
#include "changes/store/clock.h"
#include "changes/store/seal.h"
#include "run/disk.h"
#include "run/places.h"
#include "run/record.h"
#include "run/scratch.h"

/* The store competes for room with what is still only in memory, and of the two that is the only copy. */
static int write_out_if_tight(const Run *run, int scratch_fd) {
    struct statvfs scratch;
    uint64_t available;

    if (fstatvfs(scratch_fd, &scratch) < 0)
        return fail(errno, "cannot measure the scratch space: %m");
    int r = disk_available(&available);
    if (r < 0)
        return r;
    if (available > DISK_FLOOR + 2 * (scratch.f_blocks - scratch.f_bfree) * scratch.f_frsize)
        return 0;

    scratch_release_reserve(run->invocation);
    AUTO_CLOSE int root = open_resolved(scratch_fd, ".", O_RDONLY | O_DIRECTORY, 0);
    if (root < 0)
        return root;
    /* What cannot be written out may still be sealed. */
    syncfs(root);
    return 0;
}

/* Returns a SealResult. */
static int seal_into(const Place *place, const Run *run, int scratch_fd, const Layers *layers,
                     const Strv *hide, bool is_capture) {
    AUTO_CLOSE int upper = open_resolved(scratch_fd, SCRATCH_UPPER, O_PATH, 0);
    /* The host went down before the layer had reached the disk. */
    if (upper == -ENOENT && !is_capture)
        return SEAL_NOTHING;
    if (upper < 0)
        return upper;
    AUTO_CLOSE int git_upper = open_resolved(scratch_fd, SCRATCH_GIT_UPPER, O_PATH, 0);
    if (git_upper < 0 && git_upper != -ENOENT)
        return git_upper;

    if (lseek(place->fd, 0, SEEK_END) < 0)
        return fail(errno, "cannot find the end of the kept changes: %m");

    return changes_seal(&(SealRequest){
        .trees = {{upper, layers->workspace_fd, run->workspace, hide, layers->base_fd},
                  {git_upper, layers->git_fd, layers->git_folder, hide, layers->git_base_fd}},
        .n_trees = git_upper < 0 ? 1 : 2,
        .started_usec = clock_correct_start(upper, layers->since_usec),
        .caller = &run->caller,
        .store_fd = place->fd,
        .floor = SEAL_FLOOR,
        .is_capture = is_capture,
        .earlier = {place->earlier[0], place->earlier[1]},
        .n_earlier = place->n_earlier,
        .follows_review = place->follows_review,
    });
}

static int note_start(const Place *place, const Run *run, const Layers *layers, const Strv *hide) {
    return changes_note_start(&(StartRequest){place->fd,
                                              &run->caller,
                                              layers->workspace_fd,
                                              {run->workspace, layers->git_folder},
                                              {layers->base_fd, layers->git_base_fd},
                                              hide});
}

static int seek_review(const Place *place) {
    if (lseek(place->fd, (off_t)place->earlier[0], SEEK_SET) < 0)
        return fail(errno, "cannot find the last capture: %m");
    return 0;
}

/* Only the store that an interrupted apply worked on knows the folders that it left in the workspace. */
static int sweep_review(const Place *place, const Run *run) {
    if (!place->follows_review)
        return 0;
    int r = seek_review(place);
    if (r < 0)
        return r;
    return kept_sweep(&(KeptRequest){.run = run, .caller = &run->caller}, place->fd);
}

/* Whether anything of the run's last capture is still to be applied. */
static bool review_waits(const Place *place) {
    StoreHeader header;

    return place->follows_review && (seek_review(place) < 0 || changes_read_header(place->fd, &header) < 0 ||
                                     changes_any(&header.summary));
}

/* Returns whether the run has a store. That gets its name only once it is whole. */
static int seal_finally(const Place *place, const Run *run, int scratch_fd, const Layers *layers,
                        const Strv *hide) {
    const bool waited = review_waits(place);
    bool in_part;

    sweep_review(place, run);
    int sealed = seal_into(place, run, scratch_fd, layers, hide, false);
    if (sealed < 0)
        return sealed;
    /* A caller who has seen a diff may be about to apply it, and must not get more. */
    const bool all_shown = sealed == SEAL_AS_REVIEWED && capture_was_shown(run, &in_part) && !in_part;
    if (!all_shown && (!waited || sealed == SEAL_NOTHING))
        capture_forget_shown(run);
    if (sealed == SEAL_NOTHING)
        return 0;
    int r = all_shown ? capture_settle_shown(run) : 0;
    if (r < 0)
        return r;
    r = note_start(place, run, layers, hide);
    if (r < 0)
        return r;
    r = chain_name(place->fd, run->invocation, STORE_FINAL);
    return r < 0 ? r : 1;
}

static int seal(const Run *run, int scratch_fd, const Layers *layers, const Strv *hide) {
    CLEANUP(place_clear) Place place = {-1, -1};
    uint64_t position;

    int r = write_out_if_tight(run, scratch_fd);
    if (r < 0)
        return r;
    r = place_choose(run, scratch_fd, &place);
    if (r < 0)
        return r;
    /* An earlier attempt may have been killed after it had named the store. */
    int stored = chain_find(place.fd, run->invocation, STORE_FINAL, &position);
    if (!stored)
        stored = seal_finally(&place, run, scratch_fd, layers, hide);
    if (stored < 0)
        return stored;
    r = captures_unname(run);
    return r < 0 ? r : stored;
}

/* The first call freezes the run. The second thaws it, and fails unless it has been frozen all along. */
static int toggle_hold(int hold_fd) {
    CLEANUP(result_clear) Result result = {0};

    if (ping_send(hold_fd, &(Ping){0}) < 0 || result_receive(hold_fd, &result) < 0)
        return fail(ESRCH, "it is ending; try again when it has");
    return result.failure ? fail(EBUSY, "%s", result.failure) : 0;
}

int capture_changes(const Run *run, int hold_fd, const CaptureJob *capture, const Strv *hide) {
    CLEANUP(place_clear) Place place = {-1, -1};
    const ChangesJob *job = &capture->job;

    int r = place_choose(run, job->scratch_fd, &place);
    if (r < 0)
        return r;
    r = capture->is_fork ? 0 : sweep_review(&place, run);
    if (r < 0)
        return r;
    r = toggle_hold(hold_fd);
    if (r < 0)
        return r;
    r = seal_into(&place, run, job->scratch_fd, &job->layers, hide, true);
    if (r < 0) {
        /* The run need not wait while we clear up. */
        shutdown(hold_fd, SHUT_RDWR);
        return r;
    }
    r = toggle_hold(hold_fd);
    if (r < 0)
        return r;
    /* Else, after a power cut, the run would seem to have taken back what the host was given. */
    if (!capture->is_fork && syncfs(place.turn_fd) < 0)
        return fail(errno, "cannot sync the scratch space: %m");
    r = note_start(&place, run, &job->layers, hide);
    if (r < 0)
        return r;
    return chain_name(place.fd, run->invocation, capture->is_fork ? STORE_FORK : STORE_REVIEW);
}

int keep_changes(Run *run, Audit *audit, int scratch_fd, const Layers *layers, const Strv *hide) {
    int r = seal(run, scratch_fd, layers, hide);
    if (r < 0)
        return r;
    if (r == 0)
        return scratch_remove(run->invocation);

    /* The image holds the record too, and from here on a power cut must not take the only one. */
    r = record_sync(run);
    if (r < 0)
        return r;
    int lost = kept_announce(run, audit);
    if (lost < 0)
        return lost;
    r = scratch_remove(run->invocation);
    return r < 0 ? r : lost;
}

int keep_home(const HomeSave *save) {
    int r = write_out_if_tight(save->run, save->scratch_fd);
    if (r >= 0)
        r = home_save(save);
    return r < 0 ? fail_context(r, "its home waits unsaved, and the next run in it tries again") : r;
}
