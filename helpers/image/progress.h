#pragma once

/* One line on standard error, if that is a terminal. */

#include <stdint.h>

/* Must come before a worker starts, which cannot tell a terminal. */
void progress_init(void);
/* `total` is 0 if it is not known. */
void progress_show(const char *activity, uint64_t done, uint64_t total);
void progress_erase(void);
