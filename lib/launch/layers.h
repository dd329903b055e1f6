#pragma once

/* The launcher's part of a run's file tree. It settles what the names in a policy stand for and notes that in
 * the run: its base, its home, its caches and the run that it continues. */

#include "launch/launch.h"

/* If the run that this one continues is alive, has its changes captured. */
int layers_fork_earlier(const Launch *launch);

/* `earlier` is the run that this one continues, or NULL. */
int layers_prepare(Launch *launch, const Run *earlier);

/* Finds that run, and checks that the request may continue it. `named` is its resolved workspace, or NULL. */
int layers_find_earlier(const RunRequest *request, const char *named, Run **ret);
