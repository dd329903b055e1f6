#pragma once

#include "cache/merge.h"

/* Settles the conflicts in a home for which "the later file wins" would do harm: logs that two runs have
 * appended to, and SQLite databases, which are several files. */
int conflicts_settle(Merge *merge);
