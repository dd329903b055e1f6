#pragma once

#include <stdint.h>

#include "policy/section.h"

#define CACHES_MAX 16

/* What a cache is not kept apart by. */
enum {
    SHARE_POLICIES = 1 << 0,
    SHARE_CALLERS = 1 << 1,
    SHARE_TENANTS = 1 << 2,
};

typedef struct CachePolicy {
    char *name, *origin;
    char *path; /* in the run: absolute, or "~/…" */
    bool writable;
    bool evict_all;
    unsigned share;
    uint64_t size_max;
} CachePolicy;

typedef struct CacheList {
    CachePolicy *items;
    size_t count;
} CacheList;

extern const Section cache_section;
