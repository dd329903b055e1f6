#pragma once

/* Asks for a secret on the terminal that is standard input, without showing it. `buffer` is all zeroes, and
 * keeps one at its end. Returns the length, which is `size` - 1 if there was more. */

#include <stddef.h>

int prompt_read_secret(const char *question, char *buffer, size_t size);
