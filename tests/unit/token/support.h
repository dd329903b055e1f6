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
#include "policy/policy.h"

/* As the file "p". NULL, with a message, if it is refused. */
Policy *policy_from_text(const char *text);

/* `text` may be NULL. */
void assert_contains(const char *text, const char *part);
