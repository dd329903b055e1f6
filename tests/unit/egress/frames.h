#pragma once

/* HTTP/2 written by hand, so that it can also be wrong. */

#include <nghttp2/nghttp2.h>
#include <stdbool.h>

#include "io/buffer.h"

void frame_append(Buffer *out, uint8_t type, uint8_t flags, uint8_t stream, const void *payload, size_t size);

/* `text` is lines of "NAME VALUE". */
void frame_append_headers(Buffer *out, uint8_t flags, uint8_t stream, const char *text, size_t size);

/* The preface of a client, or of a server, and the acknowledgement of the other's. */
void frame_append_greeting(Buffer *out, bool client);
