#pragma once

/* The host's files that a run's view is made of, as the launcher resolved them. */

#include "base/resolve.h"

typedef enum PathUse {
    PATH_READ_ONLY,
    PATH_CALLERS_READ_ONLY, /* ReadOnly=~/ */
    PATH_PROGRAM,           /* a part of a program's installation */
    PATH_LINK,              /* on the way to a program: `resolved` has only the link's target */
    PATH_IMPORT,
    PATH_TEMPLATES,
} PathUse;

typedef struct ViewPath {
    PathUse use;
    char *named; /* absolute, and may have links in it */
    ResolvedPath resolved;
    char *in_home; /* what followed "~/", if anything */
    bool as_owner; /* the agent may read in it what the caller may as its owner */
    bool optional;
} ViewPath;

typedef struct ViewPaths {
    ResolvedPath workspace, base; /* each without a path if there is none; an image is no path */
    ViewPath *others;
    size_t n_others;
} ViewPaths;

#define VIEW_PATHS_INIT ((ViewPaths){.workspace.fd = -1, .base.fd = -1})

/* Takes what `resolved` holds. */
ViewPath *view_paths_add(ViewPaths *paths, PathUse use, const char *named, ResolvedPath *resolved);

/* The others, over a channel. `fd` is negative if there are none. */
int view_paths_send(const ViewPaths *paths, int fd);
int view_paths_receive(int fd, ViewPaths *ret);

void view_paths_clear(ViewPaths *paths);
