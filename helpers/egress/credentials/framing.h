#pragma once

/* Scrubs a stream of WebSocket or gRPC messages. The agent may be waiting for a message before it says
 * anything more, so nothing of a complete one is held back. */

#include "credentials/scrubber.h"

/* Starts as all zeroes but for `websocket`. */
typedef struct Framing {
    bool websocket;
    uint8_t header[10];
    size_t n_header;
    bool in_payload;
    uint64_t remaining;
    uint8_t opcode; /* for the next piece of a fragmented WebSocket message */
    ScrubStream whole, fragmented;
} Framing;

int framing_feed(Framing *framing, Scrubber *scrubber, const uint8_t *data, size_t size, ReplySink sink,
                 void *userdata);
void framing_clear(Framing *framing);
