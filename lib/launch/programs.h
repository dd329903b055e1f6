#pragma once

/* Finds a program as the caller's shell would, and what it takes to run it in a view that has only /usr: its
 * installation, its interpreter's, and the links on the way. All of it runs with the caller's rights.
 *
 * A repository must not have the caller's files shown by a link or a "#!" line. So none in the workspace is
 * followed. Any other folder may be a clone too, or was a workspace once. So a link or line there leads only
 * to an installation or a compiled program, and no part of an installation is a link out of it. */

#include "base/strv.h"

typedef struct ProgramSearch {
    char *const *caller_environment; /* may be NULL */
    char *const *run_environment;
    const char *home;      /* without links */
    const char *workspace; /* may be NULL */
    const Strv *read_only; /* what the run sees anyway */
} ProgramSearch;

typedef struct Programs {
    Strv parts;          /* files and folders to show, without links */
    Strv links, targets; /* in pairs */
    Strv first, last;    /* folders for the run's PATH, before and after its own */
    Strv variables;      /* NAME=VALUE, for managers that would look in the run's home */
    Strv seen;
    unsigned n_followed;
} Programs;

/* Whether the run's usual PATH leads to a file in /usr. */
bool program_is_in_system(const char *name);

/* A program that the caller lacks is passed over. */
void programs_add(Programs *programs, const ProgramSearch *search, const char *name);
/* The same, unless the run has it already. A path counts only if it leads into a folder of a PATH. */
void programs_add_command(Programs *programs, const ProgramSearch *search, const char *command);

/* Extends the run's PATH. Its other variables win over the managers'. */
void programs_add_variables(const Programs *programs, Strv *environment);

void programs_clear(Programs *programs);
