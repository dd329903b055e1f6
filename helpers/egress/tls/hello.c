#include "tls/hello.h"

#include <openssl/ssl.h>
#include <string.h>

#include "base/fail.h"
#include "io/buffer.h"
#include "rules/rule.h"

/* Reading past the end yields zeroes and marks the reader, and all that is cut from it afterwards. */
typedef struct Reader {
    const uint8_t *data;
    size_t size;
    bool overrun;
} Reader;

static Reader take(Reader *reader, size_t size) {
    if (reader->overrun || size > reader->size)
        return *reader = (Reader){.overrun = true};

    Reader part = {reader->data, size, false};
    reader->data += size;
    reader->size -= size;
    return part;
}

static size_t take_number(Reader *reader, size_t width) {
    Reader part = take(reader, width);
    size_t number = 0;

    for (size_t i = 0; i < part.size; i++)
        number = number << 8 | part.data[i];
    return number;
}

static Reader take_vector(Reader *reader, size_t width) {
    return take(reader, take_number(reader, width));
}

static int parse_name(Reader extension, char name[256]) {
    Reader list = take_vector(&extension, 2);
    size_t type = take_number(&list, 1);
    Reader text = take_vector(&list, 2);

    if (*name || text.overrun || type != TLSEXT_NAMETYPE_host_name || list.size > 0 || extension.size > 0)
        return fail(EBADMSG, "its TLS hello does not name exactly one server");
    if (text.size > 0 && text.size < 256 && !memchr(text.data, 0, text.size)) {
        memcpy(name, text.data, text.size);
        name[text.size] = 0;
        host_name_normalise(name);
    }
    return host_name_is_valid(name) ? 0 : fail(EBADMSG, "its TLS server name is not a host name");
}

static int parse_body(Reader hello, char name[256]) {
    take(&hello, 2 + SSL3_RANDOM_SIZE);
    take_vector(&hello, 1); /* session */
    take_vector(&hello, 2); /* ciphers */
    take_vector(&hello, 1); /* compression */

    Reader extensions = take_vector(&hello, 2);
    while (extensions.size > 0) {
        size_t type = take_number(&extensions, 2);
        Reader extension = take_vector(&extensions, 2);

        if (type == TLSEXT_TYPE_server_name && parse_name(extension, name) < 0)
            return -EBADMSG;
    }
    return extensions.overrun || hello.size > 0 ? fail(EBADMSG, "its TLS hello is malformed") : 1;
}

int hello_parse(const uint8_t *data, size_t size, char ret_name[256]) {
    CLEANUP(buffer_clear) Buffer joined = {0};
    Reader records = {data, size < HELLO_SIZE_MAX ? size : HELLO_SIZE_MAX, false};

    ret_name[0] = 0;
    /* A hello may be spread over many records. */
    while (records.size > 0) {
        if (take_number(&records, 1) != SSL3_RT_HANDSHAKE)
            return fail(EBADMSG, "it does not start with a TLS hello");
        take(&records, 2);
        Reader fragment = take_vector(&records, 2);
        if (fragment.overrun)
            break;
        buffer_append(&joined, fragment.data, fragment.size);

        Reader message = {joined.data, joined.size, false};
        if (take_number(&message, 1) != SSL3_MT_CLIENT_HELLO)
            return fail(EBADMSG, "it does not start with a TLS hello");
        Reader hello = take_vector(&message, 3);
        if (!hello.overrun)
            return message.size > 0 ? fail(EBADMSG, "its TLS hello is malformed")
                                    : parse_body(hello, ret_name);
    }
    return size < HELLO_SIZE_MAX ? 0 : fail(E2BIG, "its TLS hello is longer than %zu bytes", HELLO_SIZE_MAX);
}
