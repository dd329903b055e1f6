#include "names/records.h"

#include <resolv.h>

#include "base/alloc.h"
#include "base/quantity.h"
#include "base/text.h"

#define ANSWERS_SIZE_MAX (60 * KIB) /* with the question, it fits a message over TCP */
#define SRV_FIXED_SIZE 6            /* priority, weight and port */

void record_append(Buffer *answers, uint16_t type, uint16_t ttl, const void *data, size_t size) {
    /* The first is a pointer to the question's name. */
    const uint16_t fixed[] = {htons(0xc000 | NS_HFIXEDSZ), htons(type), htons(ns_c_in), 0, htons(ttl),
                              htons((uint16_t)size)};

    buffer_append(answers, fixed, sizeof(fixed));
    buffer_append(answers, data, size);
}

/* Its target may point into the reply, so it is written out. */
static bool copy_service(RecordSet *set, const uint8_t *reply, const uint8_t *end, const uint8_t *data,
                         size_t size) {
    uint8_t plain[SRV_FIXED_SIZE + NS_MAXCDNAME];
    char target[NS_MAXDNAME];

    if (size <= SRV_FIXED_SIZE ||
        dn_expand(reply, end, data + SRV_FIXED_SIZE, target, sizeof(target)) != (int)(size - SRV_FIXED_SIZE))
        return false;
    int length = dn_comp(target, plain + SRV_FIXED_SIZE, NS_MAXCDNAME, NULL, NULL);
    if (length < 0)
        return false;
    memcpy(plain, data, SRV_FIXED_SIZE);
    record_append(&set->answers, ns_t_srv, RECORDS_KEPT_SEC, plain, SRV_FIXED_SIZE + (size_t)length);
    return true;
}

static uint16_t read_16(const uint8_t *at) {
    return (uint16_t)(at[0] << 8 | at[1]);
}

/* Returns what follows the name and `fixed` more bytes, or NULL if the reply is too short. */
static const uint8_t *skip_name(const uint8_t *at, const uint8_t *end, int fixed) {
    int length = dn_skipname(at, end);

    return length < 0 || end - at < length + fixed ? NULL : at + length + fixed;
}

/* Aliases are passed over, and the records that they lead to become the name's own. */
static bool copy_answers(RecordSet *set, const uint8_t *reply, size_t size) {
    const uint8_t *end = reply + size;
    HEADER header;

    if (size < NS_HFIXEDSZ)
        return false;
    memcpy(&header, reply, sizeof(header));
    set->rcode = header.rcode;
    const uint8_t *at = skip_name(reply + NS_HFIXEDSZ, end, NS_QFIXEDSZ);
    if (!at || ntohs(header.qdcount) != 1)
        return false;

    for (unsigned left = ntohs(header.ancount); left > 0; left--) {
        const uint8_t *data = skip_name(at, end, NS_RRFIXEDSZ);

        if (!data || end - data < read_16(data - 2))
            return false;
        size_t length = read_16(data - 2);
        at = data + length;
        if (read_16(data - NS_RRFIXEDSZ) != set->type)
            continue;
        if (set->type == ns_t_txt)
            record_append(&set->answers, ns_t_txt, RECORDS_KEPT_SEC, data, length);
        else if (!copy_service(set, reply, end, data, length))
            return false;
        if (set->answers.size > ANSWERS_SIZE_MAX)
            return false;
        set->count++;
    }
    return true;
}

void record_set_read(RecordSet *set, const uint8_t *reply, size_t size) {
    buffer_clear(&set->answers);
    set->count = 0;
    if (reply && copy_answers(set, reply, size))
        return;
    buffer_clear(&set->answers);
    set->count = 0;
    set->rcode = ns_r_servfail;
}

static void on_reply(void *userdata, const uint8_t *reply, size_t size) {
    RecordSet *set = userdata;

    record_set_read(set, reply, size);
    set->waiting = false;
    set->expires = loop_now() + RECORDS_KEPT_SEC * USEC_PER_SEC;
    if (set->records->task)
        task_wake(set->records->task);
}

const RecordSet *records_get(Records *records, Resolver *resolver, const char *name, uint16_t type) {
    RecordSet *set = records->sets;

    while (set && !(set->type == type && streq(set->name, name)))
        set = set->next;
    if (!set) {
        set = xcalloc(1, sizeof(*set));
        *set = (RecordSet){xstrdup(name), type, .records = records, .next = records->sets};
        records->sets = set;
    }
    if (!set->waiting && loop_now() >= set->expires) {
        set->waiting = true;
        resolver_query(resolver, set->name, type, on_reply, set);
    }
    return set->waiting ? NULL : set;
}

void records_clear(Records *records) {
    while (records->sets) {
        AUTO_FREE RecordSet *set = records->sets;

        records->sets = set->next;
        free(set->name);
        buffer_clear(&set->answers);
    }
}
