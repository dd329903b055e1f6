#pragma once

#include <stdbool.h>

/* Reads `fd` to its end. A name that stands for another image is moved only if `replace`; that image stays,
 * for policies that pin it. */
int image_add(const char *name, int fd, bool replace, char **ret_digest);
