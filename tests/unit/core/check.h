#pragma once

/* cmocka wants these first, and has a fail() of its own. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail

#include <string.h>

#include "base/alloc.h"
#include "base/fail.h"

static inline void assert_contains(const char *text, const char *part) {
    if (!strstr(text, part))
        assert_string_equal(text, part);
}
