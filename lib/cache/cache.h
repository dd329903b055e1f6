#pragma once

/* A cache is a folder of generations (generations.h) in CACHES_DIR, named for whose it is:
 * NAME:POLICY:CALLER:TENANT, with "+" for a part that is shared and "-" for no tenant. */

#include "audit/audit.h"
#include "config.h"
#include "policy/cache.h"

#define CACHES_DIR CACHE_DIR "/caches"

/* `policy` tells this policy from all others. `tenant` may be NULL. */
char *cache_key(const CachePolicy *cache, const char *policy, uid_t caller, const char *tenant);

/* Where a run sees it. */
char *cache_mount_path(const CachePolicy *cache);

/* The current generation, locked for as long as the descriptor is open. -ENOENT if the cache is empty. */
int cache_snapshot(const char *key);

/* As generations_tidy(). */
int cache_tidy(const char *key, bool prepare);

int cache_clear(const char *key);

/* An array of {"key", "name", "policy", "caller", "tenant", "files", "bytes", "written"}. `caller` is a
 * user's number, or NULL for all caches. */
int cache_list(const char *caller, json_t **ret);

typedef struct CachePublication {
    const CachePolicy *cache;
    const char *key;
    int upper_fd, snapshot_fd;
    int reads_fd; /* the paths that the run opened, each with a NUL after it */
    Audit *audit;
} CachePublication;

/* Puts a run's writes on top of what is current by now, evicts, and makes the result current in one step.
 * Returns whether that has changed the cache. */
int cache_publish(const CachePublication *publication);
