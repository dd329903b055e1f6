#pragma once

#include "audit/audit.h"
#include "cache/home.h"
#include "changes/store/seal.h"
#include "ipc/messages.h"
#include "run/run.h"

/* keep.c: seals a run's changes, audits that, and only then removes its scratch image. Of `layers` it needs
 * the host's folders and the time. Returns whether files were lost, which the run's notes then name. */
int keep_changes(Run *run, Audit *audit, int scratch_fd, const Layers *layers, const Strv *hide);

/* The same for a live run, which the supervisor at `hold_fd` keeps frozen while it is read. */
int capture_changes(const Run *run, int hold_fd, const CaptureJob *capture, const Strv *hide);

/* home_save(). If that fails, the image has to stay. */
int keep_home(const HomeSave *save);

/* place.c: the locked file that a new store goes into. Clearing it frees what no store needs. */
typedef struct Place {
    int fd, turn_fd;
    uint64_t earlier[SEAL_EARLIER_MAX]; /* these three as in SealRequest */
    size_t n_earlier;
    bool follows_review;
} Place;

int place_choose(const Run *run, int scratch_fd, Place *ret);
void place_clear(Place *place);

/* recovery.c: keep_home() and keep_changes() for the image of a run that has ended. */
int recover_changes(const char *invocation);
