#include "frames.h"

#include <string.h>

#include "base/cleanup.h"

void frame_append(Buffer *out, uint8_t type, uint8_t flags, uint8_t stream, const void *payload,
                  size_t size) {
    const uint8_t header[] = {
        (uint8_t)(size >> 16), (uint8_t)(size >> 8), (uint8_t)size, type, flags, 0, 0, 0, stream};

    buffer_append(out, header, sizeof(header));
    buffer_append(out, payload, size);
}

/* RFC 7541, 5.1 and 5.2. */
static void append_string(Buffer *out, const char *text, size_t size) {
    size_t rest = size;

    if (rest >= 127) {
        buffer_append(out, &(uint8_t){127}, 1);
        for (rest -= 127; rest >= 128; rest /= 128)
            buffer_append(out, &(uint8_t){(uint8_t)(rest % 128 + 128)}, 1);
    }
    buffer_append(out, &(uint8_t){(uint8_t)rest}, 1);
    buffer_append(out, text, size);
}

void frame_append_headers(Buffer *out, uint8_t flags, uint8_t stream, const char *text, size_t size) {
    CLEANUP(buffer_clear) Buffer block = {0};

    for (const char *end = text + size, *next; text < end; text = next + (next < end)) {
        next = memchr(text, '\n', (size_t)(end - text)) ?: end;
        const char *blank = memchr(text, ' ', (size_t)(next - text)) ?: next, *value = blank + (blank < next);

        buffer_append(&block, "", 1);
        append_string(&block, text, (size_t)(blank - text));
        append_string(&block, value, (size_t)(next - value));
    }
    frame_append(out, NGHTTP2_HEADERS, flags | NGHTTP2_FLAG_END_HEADERS, stream, block.data, block.size);
}

void frame_append_greeting(Buffer *out, bool client) {
    buffer_append(out, NGHTTP2_CLIENT_MAGIC, client ? NGHTTP2_CLIENT_MAGIC_LEN : 0);
    frame_append(out, NGHTTP2_SETTINGS, NGHTTP2_FLAG_NONE, 0, NULL, 0);
    frame_append(out, NGHTTP2_SETTINGS, NGHTTP2_FLAG_ACK, 0, NULL, 0);
}
