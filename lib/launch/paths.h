#pragma once

/* Which of the host's paths may be shown to a run. */

#include <sys/stat.h>

#include "base/resolve.h"
#include "base/user.h"
#include "plan/plan.h"

/* The folders of systemd's credential store, in the order of look-up. Ends with NULL. */
extern const char *const credential_stores[];

/* Refuses /, a system folder, a whole home, and a folder that holds our state or a secret. `real` was
 * resolved with the caller's rights, and is not followed again: by now it may be a link that only root can
 * read. */
int paths_check_workspace(const char *real, const struct stat *st, uid_t caller, const SecretList *secrets);

/* Resolves and checks a path of ReadOnly=, which may also name a file, or a part of the system. */
int paths_open_read_only(const char *path, const Caller *opener, const SecretList *secrets,
                         ResolvedPath *ret);

/* The same with the caller's rights, and never the caller's whole home. */
int paths_open_callers(const char *path, const Caller *caller, const SecretList *secrets, ResolvedPath *ret);

/* And for a folder named by Base=. */
int paths_open_base(const char *path, const SecretList *secrets, ResolvedPath *ret);

/* Creates our own folders and the skeleton, if they are not there yet. */
int paths_prepare(void);
