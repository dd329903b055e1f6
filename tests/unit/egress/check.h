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
#include "rig.h"

/* On failure, cmocka prints both. */
#define assert_has(text, part) assert_string_equal(strstr(text, part) ? (part) : (text), part)

/* Seeded, and the same with every C library. */
static inline size_t pick(uint64_t *state, size_t count) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (size_t)(*state >> 33) % count;
}

#define PICK(state, array) (array)[pick(state, ELEMENTS(array))]
