#include "base/alloc.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void *must(void *allocation) {
    if (!allocation) {
        fputs("unitbox: out of memory\n", stderr);
        abort();
    }
    return allocation;
}

void *xcalloc(size_t count, size_t size) {
    return must(calloc(count ? count : 1, size ? size : 1));
}

char *xstrdup(const char *text) {
    return must(strdup(text));
}

char *xstrndup(const char *text, size_t length) {
    return must(strndup(text, length));
}

char *xasprintf(const char *format, ...) {
    char *text;
    va_list arguments;

    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return must(length < 0 ? NULL : text);
}

void *array_grow(void *array, size_t count, size_t size) {
    /* The capacity is the next power of two, so it need not be stored. */
    if ((count & (count - 1)) == 0)
        array = must(reallocarray(array, count ? count * 2 : 1, size));
    memset((char *)array + count * size, 0, size);
    return array;
}

void string_replace(char **field, char *owned) {
    free(*field);
    *field = owned;
}
