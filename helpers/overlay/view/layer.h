#pragma once

/* The pieces of an overlay. Each function that makes one returns its descriptor. */

#include <sys/stat.h>

#include "changes/mask/mask.h"
#include "view.h"

/* Makes the agent appear to own, in a mount that is not attached yet, what the owner of `folder` does. */
int layer_map_owner(int mount_fd, const struct stat *folder, const Agent *agent);
/* A host's folder, read-only and mapped so. */
int layer_make_lower(View *view, int folder_fd, const struct stat *folder, const Agent *agent);

/* In the scratch space. It needs a name only if unitbox-changes is to find it. */
int layer_make_folder(View *view, const char *name);
/* An overlay's root is its upper layer's, so that has to look like `model`. It is root's if `agent` is NULL.
 */
int layer_make_upper(View *view, const char *name, const struct stat *model, const Agent *agent);

/* Makes the mask's layer, unless that would be empty. */
int layer_make_mask(View *view, Mask *mask, int *ret_fd);
/* read-only.c: shows the mask's host folder, read-only and without what the mask hides. `owner`, unless it is
 * NULL, appears to own what the caller does. */
int layer_mount_masked(View *view, Mask *mask, const Agent *owner, bool with_snapshot);

/* A read-only bind of a host's folder in which no file has a group. The kernel lets nobody write to such a
 * file, and connecting to a socket is writing. Not every file system allows it. `owner` is as above. */
int layer_bind_groupless(View *view, int folder_fd, const Agent *owner);

/* The top lower layer comes first, and negative ones are left out. Without an upper layer it is read-only. */
int layer_mount(View *view, int upper_fd, const int *lower_fds, size_t count);
/* The same, but an fsync in it reaches the disk. */
int layer_mount_durable(View *view, int upper_fd, const int *lower_fds, size_t count);
/* Durable if the run's changes are kept. */
int layer_mount_workspace(View *view, int upper_fd, const int *lower_fds, size_t count);

/* For a pooled sandbox, so that its claim finds folders and ID maps made. A folder takes ext4 ten times as
 * long as a rename.
 */
int layer_prepare(View *view, const Agent *agent);
