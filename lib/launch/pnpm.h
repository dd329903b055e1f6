#pragma once

#include "base/resolve.h"
#include "base/user.h"

/* The folder that the caller's pnpm uses as this workspace's store. NULL if that is no project of pnpm's. */
char *pnpm_find_store(const Caller *caller, const ResolvedPath *workspace);
