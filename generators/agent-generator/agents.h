#pragma once

/* The files in AGENTS_DIR. An agent is known by its file's name without the suffix. */

#include "config.h"
#include "policy/policy.h"

#define AGENTS_DIR SITE_DIR "/agents"

/* Sorted. Hidden files and links to /dev/null are left out; a name need not be valid. */
int agents_list(Strv *names);

char *agent_path(const char *name);
int agent_check_name(const char *name);

/* Only [Agent] and Description=, from the file alone: early in the boot, what it includes may be missing. */
int agent_load_outline(const char *name, Policy **ret);
/* The whole policy, as its runs will see it. */
int agent_load(const char *name, Policy **ret);

/* Puts the last failure into the journal, if that is running, and on a terminal. */
void agent_report(const char *name);
