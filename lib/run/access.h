#pragma once

/* What a caller other than root may ask for. */

#include <sys/stat.h>

#include "run/request.h"

/* Whether a list of users or one of groups, by name or number, has the caller. */
bool access_names_caller(const Strv *users, const Strv *groups, const Caller *caller);

/* Loads an installed policy that names the caller, with properties that only tighten it. */
int access_load_policy(const RunRequest *request, Policy **ret);

/* Resolves the folder with the caller's rights. Unless that is root, it must own it. */
int access_check_workspace(const Caller *caller, const char *path, char **ret_path, struct stat *ret_stat);

/* Checks the caller's runs and kept changes against broker.conf. Returns a lock, to be held until the run
 * counts. */
int access_claim_quota(const Caller *caller, bool keeps_changes);
