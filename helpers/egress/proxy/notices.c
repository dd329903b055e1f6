#include "proxy/notices.h"

#include <limits.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/text.h"
#include "io/hash.h"
#include "io/loop.h"
#include "ipc/messages.h"

/* Without the words that have a digit, which are mostly IDs and amounts. */
static uint64_t hash_shape(const char *text) {
    AUTO_FREE char *shape = xstrdup(text ?: "");
    char *end = shape;

    for (const char *word = text ?: ""; *word;) {
        size_t length = 1 + strcspn(word + 1, "/ ");

        if (strcspn(word, ASCII_DIGITS) >= length)
            end = mempcpy(end, word, length);
        word += length;
    }
    *end = 0;
    return text_hash(shape);
}

static unsigned kind_of(const AuditRecord *record) {
    const Target *target = &record->target;
    const uint64_t parts[] = {text_hash(target->host ?: ""), target->port, text_hash(target->method ?: ""),
                              hash_shape(target->path), hash_shape(record->reason)};
    uint64_t kind = 0;

    for (size_t i = 0; i < ELEMENTS(parts); i++)
        kind = 31 * kind + parts[i];
    return (unsigned)(kind & INT_MAX);
}

/* A repeat is sent too, for a caller who has come since. It has an allowance of its own, so that a program
 * which tries again and again hides nothing new. */
static bool take_allowance(Notices *notices, unsigned kind) {
    unsigned *recent = &notices->recent[kind % NOTICES_RECENT_SLOTS];
    unsigned *sent = *recent == kind ? &notices->n_repeated : &notices->n_new;

    if (notices->second != loop_now() / USEC_PER_SEC) {
        notices->second = loop_now() / USEC_PER_SEC;
        notices->n_new = notices->n_repeated = 0;
    }
    if (*sent > REFUSAL_KINDS_MAX)
        return false;
    ++*sent;
    *recent = kind;
    return true;
}

void notices_send(Notices *notices, const AuditRecord *record, const char *text) {
    if (notices->fd <= 0)
        return;
    unsigned kind = kind_of(record);
    if (!take_allowance(notices, kind))
        return;

    AUTO_FREE char *line = text_escape(text);
    size_t length = strnlen(line, REFUSAL_TEXT_MAX);
    while ((line[length] & 0xc0) == 0x80)
        length--;
    line[length] = 0;
    codec_send(notices->fd, &refusal_notice_schema, &(RefusalNotice){kind, line}, MSG_DONTWAIT);
}
