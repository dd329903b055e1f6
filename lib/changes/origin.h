#pragma once

/* When the overlay copies a file or folder up, it notes the original's handle. That shows two changes of the
 * host's which leave no time stamp at the path. Without such a note, both say no. */

#include <stdbool.h>

/* Whether `name` in the layer is the copy of a file that the host has deleted. */
bool origin_is_gone(int upper_dir_fd, const char *name, int host_root_fd);

/* Whether a folder in the layer is the copy of another folder than `host_fd`. */
bool origin_differs(int upper_fd, int host_fd);

/* Whether it is the copy of a folder on the layer's own file system: one that holds what Hide= covers. */
bool origin_is_in_layer(int upper_fd);
