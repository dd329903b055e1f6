#pragma once

#include <stdbool.h>

/* Proves by harmless calls that systemd's filters are in force: it skips them where the kernel lacks support.
 */
int filter_verify(bool nested_sandbox);

/* Adds the rules that look at arguments, which SystemCallFilter= cannot express. */
int filter_extend(bool full_ptrace);
