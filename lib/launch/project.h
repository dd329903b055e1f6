#pragma once

/* A project is a working tree of git, Mercurial or Jujutsu. It holds its owner's work, not an installation,
 * and whoever can commit to it chooses where its links lead. */

/* The top of the project that `folder` lies in, or NULL. A home under version control is none. Both paths are
 * without links. */
char *project_find(const char *folder, const char *home);
