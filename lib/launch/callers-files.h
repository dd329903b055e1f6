#pragma once

/* What a run gets that is opened with its caller's rights: the paths that start with "~/", the templates and
 * the caller's programs. */

#include "launch/launch.h"

/* Adds them to the launch's paths, and notes them in its run. */
int callers_files_open(Launch *launch);
