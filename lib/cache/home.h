#pragma once

/* A persistent home is a folder of generations (generations.h) in HOMES_DIR, named for whose it is:
 * POLICY:CALLER:TENANT:WORKSPACE, with a hash for the workspace's path and "-" for a part that is absent.
 *
 * Unlike a cache it is saved however the run ends, and no work is dropped from it: it may pass its size, and
 * then starts no run. Until it is saved, the run's writes wait in its scratch image. */

#include "audit/audit.h"
#include "base/strv.h"
#include "cache/generations.h"
#include "config.h"
#include "run/run.h"

#define HOMES_DIR STATE_DIR "/homes"

/* `policy` tells the run's policy from all others. */
char *home_key(const char *policy, const Run *run);

char *home_path(const char *key);
int home_lock(const char *key, bool create, Generations *ret);
/* "holds 6G, more than…", with the largest folder if `state` has it. */
char *home_describe_excess(uint64_t bytes, uint64_t size_max, const json_t *state);

/* Saves what ended runs have left unsaved in this home. */
int home_recover(const char *key);

/* The current generation of the run's home, which is made if need be. It is locked for as long as the
 * descriptor is open. The state has "files" and "bytes". -EDQUOT if it is larger than `size_max`. */
int home_open(const Run *run, uint64_t size_max, char **ret_generation, json_t **ret_state);
/* The one that an ended run saw. -ENOENT if the home has been cleared. */
int home_reopen(const Run *run, const char *generation);

typedef struct HomeSave {
    Run *run; /* gets notes */
    Audit *audit;
    int scratch_fd, base_fd;
    uint64_t size_max;
} HomeSave;

/* Does nothing for a run that it has saved before. Returns whether it has changed the home. */
int home_save(const HomeSave *save);
/* As generations_tidy(). */
int home_tidy(const char *key, bool prepare);

/* An array of {"key", "policy", "caller", "tenant", "workspace", "files", "bytes", "written"}: the homes of
 * that caller, or of all if it is NULL. */
int home_list(const char *caller, json_t **ret);
/* Removes `paths` from a home as home_list() gives it; all of it if there are none. Returns whether
 * there was anything to remove. */
int home_clear(const json_t *home, const Strv *paths, uid_t by);
