#pragma once

/* Which files belong to a program, by the layouts of the usual installers. No guess is as wide as a home,
 * ~/.local or ~/.cargo, where keys live too: a program whose layout is unknown is just its own file. So is
 * one of a project, though that may have a bin and a lib too. */

#include "base/strv.h"

typedef struct Installation {
    Strv parts;        /* some may not exist; none if the layout is unknown */
    Strv variables;    /* NAME=VALUE */
    char *interpreter; /* one that it needs besides that of its "#!" line, or NULL */
} Installation;

/* `path` has no link but in its last name. `environment` is the caller's, and may be NULL. */
void installation_find(const char *path, const char *home, char *const *environment, Installation *ret);
/* Whether the program lies in a virtual environment of Python's. */
bool installation_is_virtual(const char *path);

void installation_clear(Installation *installation);
