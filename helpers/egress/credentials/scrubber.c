/* Each spelling of a secret is a needle. All needles are at least `window` bytes long, so a match must cover
 * one of the four-byte samples that are taken every `window` - 3 bytes. A table of the needles' own samples
 * then says where to compare, and the time does not grow with the number of needles. */

#include "credentials/scrubber.h"

#include <stdio.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/text.h"
#include "credentials/encoding.h"

#define SAMPLE sizeof(uint32_t)
#define WINDOW_MAX 64
#define TABLE_BITS 16

typedef struct Needle {
    char *secret, *replacement;
    size_t length;
} Needle;

typedef struct Sample {
    uint32_t bytes;
    uint32_t next; /* in the same bucket; numbered from 1 */
    uint16_t needle, offset;
} Sample;

struct Scrubber {
    Needle *needles;
    size_t n_needles, longest;
    size_t stride; /* 0: the table has yet to be made */
    Sample *samples;
    size_t n_samples;
    uint8_t present[(1 << TABLE_BITS) / 8]; /* a bit for each hash: it fits in the nearest cache */
    uint32_t buckets[1024];
    bool alphabet[256];             /* the bytes that a needle may have */
    uint8_t openings[256][256 / 8]; /* by a needle's first byte, a bit for its second */
    bool initials[256];
};

Scrubber *scrubber_new(void) {
    return xcalloc(1, sizeof(Scrubber));
}

static void clear_table(Scrubber *scrubber) {
    if (scrubber->samples)
        explicit_bzero(scrubber->samples, scrubber->n_samples * sizeof(Sample));
    free(TAKE(scrubber->samples));
    scrubber->n_samples = scrubber->stride = 0;
}

void scrubber_reset(Scrubber *scrubber) {
    for (size_t i = 0; i < scrubber->n_needles; i++) {
        wipe(scrubber->needles[i].secret);
        free(scrubber->needles[i].replacement);
    }
    free(TAKE(scrubber->needles));
    scrubber->n_needles = scrubber->longest = 0;
    clear_table(scrubber);
}

void scrubber_free(Scrubber *scrubber) {
    if (scrubber)
        scrubber_reset(scrubber);
    free(scrubber);
}

static char *fit(const char *text, size_t length) {
    char *fitted = memset(xcalloc(length + 1, 1), '*', length);
    return memcpy(fitted, text, strnlen(text, length));
}

/* Takes `secret`. */
static void add_needle(Scrubber *scrubber, char *secret, const char *replacement) {
    for (size_t i = 0; i < scrubber->n_needles; i++)
        if (streq(scrubber->needles[i].secret, secret)) {
            wipe(secret);
            return;
        }
    *ARRAY_APPEND(scrubber->needles, scrubber->n_needles) =
        (Needle){secret, fit(replacement, strlen(secret)), strlen(secret)};
}

typedef struct Context {
    const char *before, *after;
    size_t skip; /* digits that depend on unknown bytes before the secret */
    bool open;   /* unknown bytes follow */
} Context;

static char *base64_within(const Context *context, const char *text) {
    char *whole = xcalloc(strlen(text) + 4, 1);
    stpcpy(stpcpy(stpcpy(whole, context->before), text), context->after);

    AUTO_WIPE char *encoded = base64_encode(whole);
    size_t end = context->open ? strlen(whole) * 4 / 3 : strlen(encoded);
    wipe(whole);
    return xstrndup(encoded + context->skip, end - context->skip);
}

static char *json_escape(const char *text, const char *special) {
    char *escaped = xcalloc(strlen(text) + 1, 2);

    for (char *end = escaped; *text; *end++ = *text++)
        if (strchr(special, *text))
            *end++ = '\\';
    return escaped;
}

/* Writes each byte in `special` as `prefix` and two hex digits. */
static char *hex_escape(const char *text, const char *special, const char *prefix, bool capitals) {
    char *escaped = xcalloc(strlen(text) + 1, strlen(prefix) + 2);

    for (char *end = escaped; *text; text++)
        if (strchr(special, *text)) {
            end = stpcpy(end, prefix);
            end += snprintf(end, 3, capitals ? "%02X" : "%02x", (unsigned char)*text);
        } else
            *end++ = *text;
    return escaped;
}

void scrubber_add(Scrubber *scrubber, const char *secret, const char *placeholder) {
    static const Context contexts[] = {
        /* As Basic's password after a user name of each length, and as its user name. */
        {"", "", 0, false},
        {":", "", 1, false},
        {"?:", "", 2, false},
        {"", ":", 0, false},
        /* Anywhere. */
        {"", "", 0, true},
        {"?", "", 2, true},
        {"??", "", 3, true},
    };
    AUTO_FREE char *fitted = fit(placeholder, strlen(secret));

    clear_table(scrubber);
    add_needle(scrubber, xstrdup(secret), placeholder);
    add_needle(scrubber, percent_encode(secret, ""), placeholder);
    add_needle(scrubber, json_escape(secret, "\"\\"), placeholder);
    add_needle(scrubber, json_escape(secret, "\"\\/"), placeholder);
    /* As Python's quote() and .NET's UrlEncode() write URLs, and as Gson and .NET write JSON. */
    add_needle(scrubber, percent_encode(secret, "/"), placeholder);
    add_needle(scrubber, hex_escape(secret, "\"#$%&'+,/:;<=>?@[\\]^`{|}~", "%", false), placeholder);
    add_needle(scrubber, hex_escape(secret, "&'<=>", "\\u00", false), placeholder);
    add_needle(scrubber, hex_escape(secret, "\"&'+<>`", "\\u00", true), placeholder);
    for (size_t i = 0; i < ELEMENTS(contexts); i++) {
        AUTO_FREE char *replacement = base64_within(&contexts[i], fitted);
        add_needle(scrubber, base64_within(&contexts[i], secret), replacement);
    }
}

static void bit_set(uint8_t *bits, unsigned number) {
    bits[number / 8] = (uint8_t)(bits[number / 8] | 1U << number % 8);
}

static bool bit_is_set(const uint8_t *bits, unsigned number) {
    return (unsigned)bits[number / 8] >> number % 8 & 1U;
}

static uint32_t sample_at(const void *bytes) {
    uint32_t sample;
    memcpy(&sample, bytes, SAMPLE);
    return sample;
}

static uint32_t hash_of(uint32_t sample) {
    return sample * UINT32_C(2654435761) >> (32 - TABLE_BITS);
}

static void make_table(Scrubber *scrubber) {
    size_t window = WINDOW_MAX;

    memset(scrubber->present, 0, sizeof(scrubber->present));
    memset(scrubber->buckets, 0, sizeof(scrubber->buckets));
    memset(scrubber->alphabet, 0, sizeof(scrubber->alphabet));
    memset(scrubber->openings, 0, sizeof(scrubber->openings));
    memset(scrubber->initials, 0, sizeof(scrubber->initials));
    for (const char *c = ASCII_LETTERS ASCII_DIGITS "-_+/="; *c; c++)
        scrubber->alphabet[(uint8_t)*c] = true;
    for (size_t i = 0; i < scrubber->n_needles; i++) {
        const uint8_t *secret = (const uint8_t *)scrubber->needles[i].secret;

        scrubber->initials[secret[0]] = true;
        bit_set(scrubber->openings[secret[0]], secret[1]);
        window = MIN(window, scrubber->needles[i].length);
        scrubber->longest = MAX(scrubber->longest, scrubber->needles[i].length);
        for (const char *c = scrubber->needles[i].secret; *c; c++)
            scrubber->alphabet[(uint8_t)*c] = true;
    }

    scrubber->stride = window - SAMPLE + 1;
    scrubber->samples = xcalloc(scrubber->n_needles * scrubber->stride, sizeof(Sample));
    for (size_t i = 0; i < scrubber->n_needles; i++)
        for (size_t offset = 0; offset < scrubber->stride; offset++) {
            uint32_t bytes = sample_at(scrubber->needles[i].secret + offset);
            uint32_t *bucket = &scrubber->buckets[hash_of(bytes) % ELEMENTS(scrubber->buckets)];

            scrubber->samples[scrubber->n_samples++] =
                (Sample){bytes, *bucket, (uint16_t)i, (uint16_t)offset};
            *bucket = (uint32_t)scrubber->n_samples;
            bit_set(scrubber->present, hash_of(bytes));
        }
}

/* Overwrites, in a copy that is made on first need, every needle that has a sample at `at`. Matches are
 * always sought in the original, so those that overlap are all covered. */
static void replace_at(const Scrubber *scrubber, const uint8_t *data, size_t size, size_t at,
                       uint8_t **copy) {
    uint32_t bytes = sample_at(data + at);

    for (uint32_t number = scrubber->buckets[hash_of(bytes) % ELEMENTS(scrubber->buckets)]; number;) {
        const Sample *sample = &scrubber->samples[number - 1];
        const Needle *needle = &scrubber->needles[sample->needle];
        size_t start = at - sample->offset;

        number = sample->next;
        if (sample->bytes != bytes || sample->offset > at || needle->length > size - start ||
            memcmp(data + start, needle->secret, needle->length) != 0)
            continue;
        if (!*copy)
            *copy = memcpy(must(malloc(size)), data, size);
        memcpy(*copy + start, needle->replacement, needle->length);
    }
}

/* A scrubbed copy, or NULL if there is nothing to scrub. */
static uint8_t *scrub(Scrubber *scrubber, const uint8_t *data, size_t size) {
    uint8_t *copy = NULL;

    if (!scrubber->stride)
        make_table(scrubber);
    for (size_t stride = scrubber->stride, at = stride - 1; at + SAMPLE <= size; at += stride) {
        uint32_t hash = hash_of(sample_at(data + at));
        if (bit_is_set(scrubber->present, hash))
            replace_at(scrubber, data, size, at, &copy);
    }
    return copy;
}

const char *scrubber_text(Scrubber *scrubber, Head *head, const char *text) {
    AUTO_FREE uint8_t *copy = scrub(scrubber, (const uint8_t *)text, strlen(text));
    return copy ? head_store(head, (const char *)copy, strlen(text)) : text;
}

/* Where the tail starts that must wait for more. The agent can see what waits, and may be able to choose what
 * a server sends: were whole prefixes compared, it could guess a secret byte by byte. So only two count. */
static size_t find_tail(const Scrubber *scrubber, const uint8_t *data, size_t size) {
    size_t start = size;

    while (start > 0 && size - start < scrubber->longest && scrubber->alphabet[data[start - 1]])
        start--;
    for (; start + 1 < size; start++)
        if (bit_is_set(scrubber->openings[data[start]], data[start + 1]))
            return start;
    return start < size && scrubber->initials[data[start]] ? start : size;
}

void scrub_stream_clear(ScrubStream *stream) {
    free(TAKE(stream->held));
    stream->n_held = 0;
}

/* `held` has the tail twice: as it came, to search in, and as it is to go out. The two differ where a match
 * reaches into the tail. */
static void feed(Scrubber *scrubber, ScrubStream *stream, const uint8_t *data, size_t size, bool last,
                 ReplySink sink, void *userdata) {
    size_t n_held = stream->n_held;
    uint8_t *joined = NULL;

    if (n_held > 0) {
        joined = memcpy(must(malloc(n_held + size)), stream->held, n_held);
        if (size > 0)
            memcpy(joined + n_held, data, size);
        data = joined;
        size += n_held;
    }
    if (size == 0)
        return;

    uint8_t *copy = scrub(scrubber, data, size);
    stream->found = stream->found || copy;
    for (size_t i = 0; i < n_held; i++)
        if (stream->held[n_held + i] != data[i] && (!copy || copy[i] == data[i])) {
            copy = copy ? copy : memcpy(must(malloc(size)), data, size);
            copy[i] = stream->held[n_held + i];
        }

    const uint8_t *clean = copy ? copy : data;
    size_t tail = last ? size : find_tail(scrubber, data, size);
    scrub_stream_clear(stream);
    if (tail < size) {
        stream->n_held = size - tail;
        stream->held = memcpy(must(malloc(2 * stream->n_held)), data + tail, stream->n_held);
        memcpy(stream->held + stream->n_held, clean + tail, stream->n_held);
    }
    if (tail > 0)
        sink(userdata, clean, tail);
    free(copy);
    free(joined);
}

void scrubber_feed(Scrubber *scrubber, ScrubStream *stream, const uint8_t *data, size_t size, bool last,
                   ReplySink sink, void *userdata) {
    /* What follows a held tail has to be copied behind it, so that is done in small pieces until none is
     * held. */
    for (size_t piece = 2 * scrubber->longest; stream->n_held > 0 && piece > 0 && size > 4 * piece;
         data += piece, size -= piece)
        feed(scrubber, stream, data, piece, false, sink, userdata);
    feed(scrubber, stream, data, size, last, sink, userdata);
}
