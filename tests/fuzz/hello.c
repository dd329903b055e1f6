/* A verdict on a TLS hello must not change when more bytes follow. */

#include "tls/hello.h"
#include "fuzz.h"

static void check(const uint8_t *data, size_t size) {
    char whole[256], part[256];

    int r = hello_parse(data, size, whole), early = hello_parse(data, size / 2, part);
    REQUIRE(r <= 0 || !*whole || host_name_is_valid(whole));
    REQUIRE(early == 0 || (early == r && (r < 0 || streq(whole, part))));
}

static void append_length(Buffer *out, size_t size) {
    buffer_append(out, (uint8_t[]){(uint8_t)(size >> 8), (uint8_t)size}, 2);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const uint8_t start[2 + 32 + 1 + 2 + 1];
    CLEANUP(buffer_clear) Buffer wrapped = {0};

    check(data, size);

    /* Three nested lengths are slow to guess, so the input also stands as a hello's extensions. */
    buffer_append(&wrapped, "\x16\3\1", 3);
    append_length(&wrapped, 4 + sizeof(start) + 2 + size);
    buffer_append(&wrapped, "\1", 2);
    append_length(&wrapped, sizeof(start) + 2 + size);
    buffer_append(&wrapped, start, sizeof(start));
    append_length(&wrapped, size);
    buffer_append(&wrapped, data, size);
    check(wrapped.data, wrapped.size);
    return 0;
}
