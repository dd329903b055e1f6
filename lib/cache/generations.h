#pragma once

/* How a cache or a home is stored: a folder of generations. Each is a whole tree of root's files, which it
 * shares with the others as hard links.
 *
 *   current     a link to the generation that new runs get
 *   NAME        a generation
 *   NAME.state  its size and what else is known of it, in JSON
 *   NAME.stale  the paths at which it may differ from the current one, each after a NUL
 *
 * A run holds a shared lock on the generation that it sees, which must not change below its overlay. One
 * that is neither current nor in use is a spare. An update brings a spare up to date by its stale paths,
 * edits it, and moves the link, so it costs what has changed and takes effect in one step. A generation
 * without a list of stale paths can only be removed: that is what an update leaves if it is cut short.
 *
 * Whoever changes the folder holds an exclusive lock on it. Workers do all that touches a generation. */

#include "base/worker.h"
#include "cache/edit.h"

typedef struct Generations {
    char *path;
    int fd;       /* locked */
    bool is_home; /* an unsaved scratch image keeps the generation that its run saw */
} Generations;

#define AUTO_GENERATIONS CLEANUP(generations_unlock) Generations

/* The current generation, locked for as long as the descriptor is open. -ENOENT if there is none.
 * `ret_name` may be NULL. */
int generation_open_current(const char *folder, char **ret_name);
/* The same for any. */
int generation_open(const char *folder, const char *name);
/* Whether another has become current, or none is. A folder on the file system of `scratch_fd` stands in for
 * an empty cache, and never is. */
bool generation_is_outdated(int fd, int scratch_fd);
/* Has "files" and "bytes". -ENOENT if an earlier release made the generation. */
int generation_read_state(const char *folder, const char *name, json_t **ret);
/* The current generation's state with "written", the time; measured if need be. -ENOENT if there is none. */
int generations_describe(const char *folder, json_t **ret);

/* -ENOENT unless the folder exists or `create`. */
int generations_lock(const char *folder, bool is_home, bool create, Generations *ret);
void generations_unlock(Generations *generations);

/* Opens a generation again, through the folder's own mount, since no link can be made from another. The
 * stand-in for an empty cache is opened where it is. */
int generations_reopen(const Generations *generations, int fd);

#define UPDATE_FDS_MAX 4

typedef struct Update {
    /* Runs in a worker. An object "state" in `result` is added to the new generation's. */
    int (*edit)(Edit *edit, const void *context, json_t *result);
    /* Runs before the update takes effect, and only if it changes anything. It may be NULL. */
    int (*announce)(const void *context, const json_t *result);
    const void *context;
    int fds[UPDATE_FDS_MAX]; /* the run's layers, if `edit` reads any */
    json_t *state;           /* further members of the state, or NULL */
} Update;

/* Makes an empty generation current, unless one is. */
int generations_begin(Generations *generations, json_t *state);
/* `result` gets what `edit` has set, and "files" and "bytes". Returns whether anything has changed. */
int generations_update(Generations *generations, const Update *update, json_t *result);

/* Brings a few spares up to date and removes the rest; the folder too, if nothing is left. With `prepare`,
 * makes a spare if there is none, so that the next update need not. */
int generations_tidy(Generations *generations, bool prepare);

/* Whether a live run sees any. */
int generations_are_mounted(Generations *generations);
/* Runs that are alive keep what they see. */
int generations_clear(Generations *generations);
