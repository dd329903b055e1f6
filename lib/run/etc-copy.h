#pragma once

/* The copy of the host's /etc that runs see. unitbox-etc chooses its files, which takes longer than a start,
 * so all runs share one until the host changes.
 *
 * Each copy is a folder in ETC_COPY_DIR, to which ETC_COPY_CURRENT may link. It holds the files, and the
 * stamps of the host's paths that they depend on. A sandbox keeps a shared lock on its copy, and unitbox-etc
 * removes the older ones that nobody has locked. */

#include "config.h"

#define ETC_COPY_PROGRAM HELPER_DIR "/unitbox-etc"
#define ETC_COPY_DIR RUNTIME_DIR "/etc"
#define ETC_COPY_CURRENT ETC_COPY_DIR "/current"
/* In a copy. */
#define ETC_COPY_ROOT "root"
#define ETC_COPY_STAMPS "stamps" /* a line each; the first is ETC_COPY_PROGRAM's */
/* For a program whose package has conffiles that were edited and so left out: a file of its name, with their
 * paths a line each. Anyone may read it. */
#define ETC_COPY_EDITED "edited"

/* A line that differs once the file at `path` has been made, changed or removed. */
char *etc_copy_stamp(const char *path);

/* Returns a locked descriptor of the current copy, or -ESTALE if there is none or the host has changed. */
int etc_copy_open_fresh(void);
/* The same, but it has a new one made if need be. */
int etc_copy_open(void);
