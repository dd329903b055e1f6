#include "audit/digest.h"

#include <endian.h>
#include <string.h>
#include <sys/param.h>

#include "base/alloc.h"

static int compare_fields(const void *first, const void *second) {
    const JournalField *a = first, *b = second;

    int order = memcmp(a->data, b->data, MIN(a->size, b->size));
    return order ? order : (a->size > b->size) - (a->size < b->size);
}

Digest digest_of_fields(JournalField *fields, size_t count) {
    size_t size = 1;
    Digest digest;

    qsort(fields, count, sizeof(*fields), compare_fields);
    for (size_t i = 0; i < count; i++)
        size += sizeof(uint32_t) + fields[i].size;

    AUTO_FREE char *bytes = must(malloc(size));
    char *end = bytes;
    *bytes = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t length = htobe32((uint32_t)fields[i].size);

        if (i > 0 && compare_fields(&fields[i - 1], &fields[i]) == 0)
            continue;
        end = mempcpy(end, &length, sizeof(length));
        end = mempcpy(end, fields[i].data, fields[i].size);
    }
    sha256(bytes, (size_t)(end - bytes), digest.bytes);
    return digest;
}

bool digest_equal(const Digest *a, const Digest *b) {
    return memcmp(a, b, sizeof(*a)) == 0;
}

static int digit_value(char digit) {
    if (digit >= '0' && digit <= '9')
        return digit - '0';
    return digit >= 'a' && digit <= 'f' ? digit - 'a' + 10 : -1;
}

const char *hex_read(const char *hex, void *ret, size_t size) {
    for (uint8_t *byte = ret; size > 0; size--, hex += 2) {
        int high = digit_value(hex[0]), low = high < 0 ? -1 : digit_value(hex[1]);

        if (low < 0)
            return NULL;
        *byte++ = (uint8_t)(high << 4 | low);
    }
    return hex;
}
