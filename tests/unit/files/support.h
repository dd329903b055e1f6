#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"

/* Seeded, and the same everywhere. */
static inline unsigned next_random(uint64_t *seed, unsigned bound) {
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (unsigned)(*seed >> 33) % bound;
}
