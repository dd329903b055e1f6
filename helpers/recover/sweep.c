/* unitbox-sweep: run after boot and then daily. It ends the records of runs that went down with the host,
 * has the scratch images that they left sealed, and removes old records unless changes wait behind them.
 * `unitbox-sweep snapshots` runs more often, and removes the snapshots that nothing needs. */

#include <sys/stat.h>

#include "audit/host-chain.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/quantity.h"
#include "base/text.h"
#include "changes/capture.h"
#include "changes/chain.h"
#include "changes/job.h"
#include "changes/snapshot/snapshot.h"
#include "run/live.h"
#include "run/record.h"
#include "run/scratch.h"

#define KEEP_SECONDS (30 * 24 * 3600)
/* With the timer's quarter of an hour, a snapshot goes within the hour. */
#define SNAPSHOT_KEEP_SECONDS (40 * 60)

static bool is_old(DIR *dir, const char *name) {
    struct stat st;
    return fstatat(dirfd(dir), name, &st, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(st.st_mode) &&
           st.st_mtime < time(NULL) - KEEP_SECONDS;
}

static void sweep_record(DIR *dir, const char *name) {
    AUTO_FREE char *invocation = record_invocation_of(name);
    CLEANUP(run_freep) Run *run = NULL;

    /* Reading is what ends a lost run. */
    int r = invocation ? record_read(invocation, &run) : -EBADMSG;
    if (!is_old(dir, name))
        return;
    if (r == -EBADMSG)
        unlinkat(dirfd(dir), name, 0);
    else if (run && run_has_ended(run) && !record_has_kept_changes(run)) {
        capture_forget_shown(run);
        record_remove(run);
    }
}

static void sweep_image(DIR *dir, const char *name) {
    AUTO_FREE char *invocation = record_invocation_of(name);

    if (!invocation || live_probe(invocation) != 0 || changes_job_recover(invocation) >= 0)
        return;
    AUTO_FREE char *message = text_escape(failure_message());
    fprintf(stderr, "the changes of %s still wait unsealed: %s\n", invocation, message);
}

static void sweep_template(DIR *dir, const char *name) {
    if (text_after(name, "scratch-") && is_old(dir, name))
        unlinkat(dirfd(dir), name, 0);
}

static bool sweep(const char *folder, void (*visit)(DIR *, const char *)) {
    CLEANUP(closedirp) DIR *dir = opendir(folder);

    if (!dir && errno != ENOENT) {
        fprintf(stderr, "cannot open %s: %m\n", folder);
        return false;
    }
    for (const struct dirent *entry; dir && (entry = readdir(dir));)
        visit(dir, entry->d_name);
    return true;
}

static int sweep_snapshots(void) {
    if (snapshots_sweep(SNAPSHOT_KEEP_SECONDS) >= 0)
        return EXIT_SUCCESS;
    AUTO_FREE char *message = text_escape(failure_message());
    fprintf(stderr, "cannot remove a snapshot: %s\n", message);
    return EXIT_FAILURE;
}

int main(int argc, char **argv) {
    CLEANUP(run_list_clear) RunList alive = {0};

    if (argc > 1 && streq(argv[1], "snapshots"))
        return sweep_snapshots();

    /* So that no run has to wait for the key. If this fails, that run says why. */
    host_chain_prepare();
    /* Listing them removes the live files that killed processes have left. */
    record_list(LIVE_DIR, &alive);
    bool swept = sweep(SCRATCH_DIR, sweep_image);
    chains_sweep();
    swept &= sweep(RECORDS_DIR, sweep_record);
    swept &= sweep(CACHE_DIR, sweep_template);
    return swept ? EXIT_SUCCESS : EXIT_FAILURE;
}
