#pragma once

#include <stddef.h>
#include <stdint.h>

/* A queue of bytes. All zeroes is the empty one, and an empty one holds no memory. */
typedef struct Buffer {
    uint8_t *data; /* the oldest byte */
    size_t size;
    uint8_t *memory;
    size_t capacity;
} Buffer;

void buffer_clear(Buffer *buffer);

/* Room for `size` more bytes. Whoever fills it calls buffer_commit(), even with 0. */
uint8_t *buffer_reserve(Buffer *buffer, size_t size);
void buffer_commit(Buffer *buffer, size_t size);

void buffer_append(Buffer *buffer, const void *data, size_t size);
/* Appends each string of a list that ends with NULL. */
__attribute__((sentinel)) void buffer_append_text(Buffer *buffer, ...);
/* Appends all of `from` and leaves it empty. */
void buffer_move(Buffer *buffer, Buffer *from);

/* Drops the oldest bytes. */
void buffer_consume(Buffer *buffer, size_t size);
