#pragma once

#include <stddef.h>
#include <stdint.h>

#define HELLO_SIZE_MAX ((size_t)32 * 1024)

/* Reads the server name from the first bytes of a TLS connection: normalised, or "" if there is none. Returns
 * 1, 0 if more bytes are needed, or an error for all that is not exactly one well-formed ClientHello. */
int hello_parse(const uint8_t *data, size_t size, char ret_name[256]);
