#pragma once

/* Inside the run. */
#define AGENT_USER "agent"
#define AGENT_HOME "/home/" AGENT_USER

/* In the scratch space: the upper layers of the workspace, a worktree's git folder and each cache. */
#define SCRATCH_UPPER "upper"
#define SCRATCH_GIT_UPPER "git"
#define SCRATCH_CACHE "cache-%zu"
/* What the run is given in its home. An empty home is this folder; a persistent one has it as a layer
 * between its upper one and what is stored. */
#define SCRATCH_HOME "home"
#define SCRATCH_HOME_UPPER "home-upper"
