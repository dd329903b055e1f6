#include "credentials/framing.h"

#include <sys/param.h>

#include "base/fail.h"

/* RFC 6455, section 5.2 */
#define FINAL 0x80
#define EXTENSIONS 0x70
#define OPCODE 0x0f
#define MASKED 0x80
#define LENGTH_16 126
#define LENGTH_64 127

#define GRPC_HEADER_SIZE 5
#define GRPC_TRAILERS 0x82 /* the flags by which gRPC-Web and Connect mark them */

typedef struct Output {
    Framing *framing;
    ReplySink sink;
    void *userdata;
} Output;

static size_t header_size(const Framing *framing) {
    if (!framing->websocket)
        return GRPC_HEADER_SIZE;
    if (framing->n_header < 2)
        return 2;
    return framing->header[1] == LENGTH_64 ? 10 : framing->header[1] == LENGTH_16 ? 4 : 2;
}

static bool is_fragment(const Framing *framing) {
    return framing->websocket && (!(framing->header[0] & FINAL) || !(framing->header[0] & OPCODE));
}

/* A secret may straddle two fragments, so they are cut afresh, as section 5.4 lets an intermediary do. */
static void send_fragment(const Output *output, uint8_t flags, const uint8_t *data, size_t size) {
    size_t digits = size > UINT16_MAX ? 8 : size >= LENGTH_16 ? 2 : 0;
    uint8_t header[10] = {flags | output->framing->opcode, (uint8_t)size};

    if (digits > 0)
        header[1] = digits == 8 ? LENGTH_64 : LENGTH_16;
    for (size_t i = 0; i < digits; i++)
        header[1 + digits - i] = (uint8_t)((uint64_t)size >> 8 * i);
    output->framing->opcode = 0;
    output->sink(output->userdata, header, 2 + digits);
    if (size > 0)
        output->sink(output->userdata, data, size);
}

static void fragment_sink(void *output, const uint8_t *data, size_t size) {
    send_fragment(output, 0, data, size);
}

static int start_payload(Framing *framing, Scrubber *scrubber, const Output *output) {
    const uint8_t *header = framing->header;

    if (header[0] & (framing->websocket ? EXTENSIONS : ~GRPC_TRAILERS))
        return fail(EBADMSG, "the server compressed a message, which cannot be checked for tokens; turn off "
                             "compression in the client");
    if (framing->websocket && (header[1] & MASKED))
        return fail(EBADMSG, "the server masked a WebSocket frame");

    framing->in_payload = true;
    framing->remaining = 0;
    for (size_t i = framing->websocket && framing->n_header > 2 ? 2 : 1; i < framing->n_header; i++)
        framing->remaining = framing->remaining << 8 | header[i];

    if (!is_fragment(framing))
        scrubber_feed(scrubber, &framing->whole, header, framing->n_header, false, output->sink,
                      output->userdata);
    else if (header[0] & OPCODE)
        framing->opcode = header[0] & OPCODE;
    return 0;
}

static void pass_payload(Framing *framing, Scrubber *scrubber, const uint8_t *data, size_t size,
                         Output *output) {
    bool ends = (framing->remaining -= size) == 0, final = ends && (framing->header[0] & FINAL);

    if (is_fragment(framing)) {
        scrubber_feed(scrubber, &framing->fragmented, data, size, final, fragment_sink, output);
        if (final)
            send_fragment(output, FINAL, NULL, 0);
    } else
        scrubber_feed(scrubber, &framing->whole, data, size, ends, output->sink, output->userdata);

    if (ends) {
        framing->in_payload = false;
        framing->n_header = 0;
    }
}

int framing_feed(Framing *framing, Scrubber *scrubber, const uint8_t *data, size_t size, ReplySink sink,
                 void *userdata) {
    Output output = {framing, sink, userdata};

    for (const uint8_t *end = data + size; data < end;) {
        if (!framing->in_payload) {
            framing->header[framing->n_header++] = *data++;
            if (framing->n_header < header_size(framing))
                continue;
            int r = start_payload(framing, scrubber, &output);
            if (r < 0)
                return r;
        }

        size_t piece = (size_t)MIN(framing->remaining, (uint64_t)(end - data));
        pass_payload(framing, scrubber, data, piece, &output);
        data += piece;
    }
    return 0;
}

void framing_clear(Framing *framing) {
    scrub_stream_clear(&framing->whole);
    scrub_stream_clear(&framing->fragmented);
}
