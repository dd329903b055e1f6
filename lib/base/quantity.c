#include "base/quantity.h"

#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"

#define USEC_PER_MINUTE (60 * USEC_PER_SEC)
#define USEC_PER_HOUR (60 * USEC_PER_MINUTE)
#define USEC_PER_DAY (24 * USEC_PER_HOUR)

typedef struct Scale {
    const char *names[6];
    uint64_t factor;
} Scale;

/* Largest first; the first name is the one printed. */
static const Scale sizes[] = {
    {{"T", "TB", "TiB", "Ti"}, 1024 * GIB},
    {{"G", "GB", "GiB", "Gi"}, GIB},
    {{"M", "MB", "MiB", "Mi"}, MIB},
    {{"K", "KB", "KiB", "Ki"}, KIB},
    {{"B", ""}, 1},
    {{NULL}, 0},
};

static const Scale durations[] = {
    {{"w", "week", "weeks"}, 7 * USEC_PER_DAY},
    {{"d", "day", "days"}, USEC_PER_DAY},
    {{"h", "hr", "hour", "hours"}, USEC_PER_HOUR},
    {{"min", "m", "minute", "minutes"}, USEC_PER_MINUTE},
    {{"s", "sec", "second", "seconds", ""}, USEC_PER_SEC},
    {{"ms", "msec"}, USEC_PER_MSEC},
    {{NULL}, 0},
};

int parse_boolean(const char *text, bool *ret) {
    static const char *const words[] = {"no", "yes", "false", "true", "off", "on", "0", "1"};

    for (size_t i = 0; i < ELEMENTS(words); i++)
        if (strcasecmp(text, words[i]) == 0) {
            *ret = i % 2;
            return 0;
        }
    return fail(EINVAL, "'%s' is neither yes nor no", text);
}

int parse_number(const char *text, uint64_t min, uint64_t max, uint64_t *ret) {
    errno = 0;
    uint64_t number = strtoull(text, NULL, 10);
    if (!*text || !text_only(text, ASCII_DIGITS) || errno || number < min || number > max)
        return fail(EINVAL, "'%s' is not a whole number from %" PRIu64 " to %" PRIu64, text, min, max);
    *ret = number;
    return 0;
}

/* Reads one "NUMBER[.FRACTION] UNIT" and moves past it. */
static bool read_term(const char **cursor, const Scale *scales, bool any_case, uint64_t *ret) {
    const char *text = *cursor;
    size_t length = strspn(text, ASCII_DIGITS);
    if (length == 0 || length > 18)
        return false;

    uint64_t whole = strtoull(text, NULL, 10), fraction = 0, divisor = 1;
    text += length;
    if (*text == '.') {
        length = strspn(++text, ASCII_DIGITS);
        if (length == 0 || length > 6)
            return false;
        for (fraction = strtoull(text, NULL, 10); length > 0; length--, text++)
            divisor *= 10;
    }

    text += strspn(text, " ");
    length = strspn(text, ASCII_LETTERS);
    *cursor = text + length + strspn(text + length, " ");
    for (; scales->factor; scales++)
        for (const char *const *name = scales->names; *name; name++)
            if (strlen(*name) == length && (any_case ? strncasecmp : strncmp)(*name, text, length) == 0)
                return !__builtin_mul_overflow(whole, scales->factor, ret) &&
                       !__builtin_add_overflow(*ret, fraction * scales->factor / divisor, ret) &&
                       *ret <= INT64_MAX;
    return false;
}

int parse_size(const char *text, uint64_t *ret_bytes) {
    const char *cursor = text;
    uint64_t bytes = UNLIMITED;

    if (strcasecmp(text, "infinity") != 0 && (!read_term(&cursor, sizes, true, &bytes) || *cursor))
        return fail(EINVAL, "'%s' is not a size such as 512M or 4G, or infinity", text);
    *ret_bytes = bytes;
    return 0;
}

int parse_duration(const char *text, uint64_t *ret_usec) {
    const char *cursor = text;
    uint64_t total = 0, term;

    if (strcasecmp(text, "infinity") == 0) {
        *ret_usec = UNLIMITED;
        return 0;
    }
    do {
        /* Case matters: to systemd, "M" is a month. */
        if (!read_term(&cursor, durations, false, &term) || (total += term) > INT64_MAX)
            return fail(EINVAL, "'%s' is not a time span such as 90s, 15min or 1h 30min, or infinity", text);
    } while (*cursor);
    *ret_usec = total;
    return 0;
}

int parse_timestamp(const char *text, uint64_t now, uint64_t *ret_usec) {
    static const char *const forms[] = {"%F %T", "%FT%T", "%F %R", "%FT%R",    "%F",
                                        "%T",    "%R",    "today", "yesterday"};
    time_t seconds = (time_t)(now / USEC_PER_SEC);
    uint64_t ago = 0;

    if (text[0] == '-' || text_ends_with(text, " ago") || streq(text, "now")) {
        AUTO_FREE char *span =
            text[0] == '-' ? xstrdup(text + 1) : xstrndup(text, strlen(text) - strlen("ago"));
        int r = streq(text, "now") ? 0 : parse_duration(span, &ago);
        *ret_usec = ago < now ? now - ago : 1;
        return r;
    }
    for (size_t i = 0; i < ELEMENTS(forms); i++) {
        struct tm today, local;

        localtime_r(&seconds, &today);
        local = (struct tm){.tm_year = today.tm_year,
                            .tm_mon = today.tm_mon,
                            .tm_mday = today.tm_mday - streq(text, "yesterday"),
                            .tm_isdst = -1};
        const char *end = strptime(text, forms[i], &local);
        time_t found = end && !*end ? mktime(&local) : -1;
        if (found > 0) {
            *ret_usec = (uint64_t)found * USEC_PER_SEC;
            return 0;
        }
    }
    return fail(EINVAL, "'%s' is not a time such as \"2027-01-31 09:00\", today or -2h", text);
}

Formatted format_number(uint64_t number) {
    Formatted out = {"infinity"};
    if (number != UNLIMITED)
        snprintf(out.text, sizeof(out.text), "%" PRIu64, number);
    return out;
}

Formatted format_size(uint64_t bytes) {
    Formatted out = {"infinity"};
    const Scale *scale = sizes;

    if (bytes == UNLIMITED)
        return out;
    while (scale->factor > 1 && bytes < scale->factor)
        scale++;
    snprintf(out.text, sizeof(out.text), "%.*f%s", bytes % scale->factor ? 1 : 0,
             (double)bytes / (double)scale->factor, scale->names[0]);
    return out;
}

Formatted format_duration(uint64_t usec) {
    Formatted out = {"infinity"};
    const Scale *scale = durations + 1;

    if (usec == UNLIMITED)
        return out;
    while (scale[1].factor && usec < scale->factor)
        scale++;

    /* The two largest units are enough to read. */
    uint64_t rest = scale[1].factor ? usec % scale->factor / scale[1].factor : 0;
    int length = snprintf(out.text, sizeof(out.text), "%" PRIu64 "%s", usec / scale->factor, scale->names[0]);
    if (rest > 0)
        snprintf(out.text + length, sizeof(out.text) - (size_t)length, " %" PRIu64 "%s", rest,
                 scale[1].names[0]);
    return out;
}

Formatted format_timestamp(uint64_t usec) {
    Formatted out = {"?"};
    time_t seconds = (time_t)(usec / USEC_PER_SEC);
    struct tm local;

    if (localtime_r(&seconds, &local))
        strftime(out.text, sizeof(out.text), "%a %Y-%m-%d %H:%M:%S %Z", &local);
    return out;
}

uint64_t now_usec(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * USEC_PER_SEC + (uint64_t)now.tv_nsec / 1000;
}
