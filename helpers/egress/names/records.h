#pragma once

/* The SRV and TXT records that AllowLookup= names.
 *
 * Nothing of the agent's query goes out: the proxy asks in its own words, and at most once in
 * RECORDS_KEPT_SEC for each name and type. Nothing but those records comes in, so the agent learns no real
 * address. */

#include "io/buffer.h"
#include "names/resolver.h"

#define RECORDS_KEPT_SEC 30

typedef struct Records Records;

typedef struct RecordSet {
    char *name;
    uint16_t type;
    bool waiting;
    uint64_t expires;
    unsigned rcode;
    uint16_t count;
    Buffer answers; /* in wire format, for a reply whose question is the name */
    Records *records;
    struct RecordSet *next;
} RecordSet;

struct Records {
    RecordSet *sets;
    Task *task; /* woken when a set has come; may be NULL */
};

/* NULL while the name servers have yet to answer. Each name is kept, so only the policy's may be given. */
const RecordSet *records_get(Records *records, Resolver *resolver, const char *name, uint16_t type);
/* After the resolver is freed. */
void records_clear(Records *records);

/* Fills the set from a name server's reply, which may be NULL or malformed. */
void record_set_read(RecordSet *set, const uint8_t *reply, size_t size);
/* Appends one record of the question's name. */
void record_append(Buffer *answers, uint16_t type, uint16_t ttl, const void *data, size_t size);
