#pragma once

/* A connection to a closed port of the run's loopback is refused by the kernel, and the proxy never hears of
 * it. So the command's own complaint is the only sign that it sought a server of the host's. */

#include <stddef.h>
#include <stdint.h>

#define CLOSED_PORTS_MAX 8
#define COMPLAINT_SIZE_MAX 256

/* All zeroes is the start of a stream. */
typedef struct ClosedPorts {
    uint16_t ports[CLOSED_PORTS_MAX]; /* the latest */
    size_t count;
    char tail[COMPLAINT_SIZE_MAX + 1]; /* of the output so far */
} ClosedPorts;

/* Passes over a large piece, which is bulk output. */
void closed_ports_scan(ClosedPorts *closed, const char *output, size_t size);
/* One of them at which the host has a server, or 0. */
unsigned closed_ports_find_on_host(const ClosedPorts *closed);
