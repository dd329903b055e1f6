#pragma once

/* Allocation that cannot fail: out of memory, the process aborts, and every boundary stays closed. */

#include <stddef.h>

#include "base/cleanup.h"

__attribute__((returns_nonnull)) void *must(void *allocation);
__attribute__((returns_nonnull)) void *xcalloc(size_t count, size_t size);
__attribute__((returns_nonnull)) char *xstrdup(const char *text);
__attribute__((returns_nonnull)) char *xstrndup(const char *text, size_t length);
__attribute__((returns_nonnull)) PRINTF(1, 2) char *xasprintf(const char *format, ...);

/* Makes room for element number `count` in an array that only this function has sized. */
__attribute__((returns_nonnull)) void *array_grow(void *array, size_t count, size_t size);

/* Appends a zeroed element and yields its address, valid until the next append. */
#define ARRAY_APPEND(array, count)                                                                           \
    ((array) = array_grow((array), (count), sizeof(__typeof__(*(array)))), &(array)[(count)++])

/* Frees *field and stores `owned` there. */
void string_replace(char **field, char *owned);
