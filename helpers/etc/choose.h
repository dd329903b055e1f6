#pragma once

#include "base/strv.h"

/* Copies what runs may see of /etc to etc below `root_fd`. Adds the stamps of what that depends on, and
 * the paths of the files that are left out although anyone may read them. */
int copy_chosen_files(int root_fd, Strv *stamps, Strv *left_out);
