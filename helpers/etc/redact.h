#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Removes from a file of settings the values of keys that are named like secrets, and the logins in URLs.
 * `data` has a NUL after it. Returns false if the file holds a private key, so that none of it may be shown.
 */
bool redact(char *data, size_t *size);
