/* Whoever has changed the journal has chosen every byte of an entry. */

#include <ctype.h>
#include <stddef.h>

#include "audit/audit.h"
#include "audit/reader.h"
#include "audit/verify/verifier.h"
#include "base/alloc.h"
#include "base/text.h"

/* UNITBOX_CHAIN ends with a space and the entry's own digest. */
#define OWN_DIGEST_LENGTH (1 + 2 * SHA256_SIZE)
#define NAMED(name, member)                                                                                  \
    { name "=", sizeof(name), offsetof(Entry, member) }

static const struct {
    const char *prefix;
    size_t length, offset;
} named[] = {
    NAMED("UNITBOX_RUN", run),
    NAMED("UNITBOX_INVOCATION", invocation),
    NAMED("UNITBOX_EVENT", event),
    NAMED("MESSAGE", message),
    NAMED("UNITBOX_SOURCE", source),
    NAMED("UNITBOX_POLICY", policy),
    NAMED("UNITBOX_TENANT", tenant),
    NAMED("UNITBOX_NODE", node),
    NAMED("UNITBOX_SEQUENCE", sequence_text),
    NAMED("UNITBOX_CHAIN", chain_text),
    NAMED("UNITBOX_LINK", link_text),
    NAMED("UNITBOX_NODE_KEY", key_text),
    NAMED("UNITBOX_SIGNATURE", signature_text),
    NAMED("_HOSTNAME", hostname),
    NAMED("_UID", uid),
    NAMED("_SYSTEMD_UNIT", unit),
};

void entry_clear(Entry *entry) {
    free(entry->fields);
    free(entry->buffer);
}

static bool starts_with(const char *data, size_t size, const char *prefix) {
    return size >= strlen(prefix) && memcmp(data, prefix, strlen(prefix)) == 0;
}

static bool is_needed(const char *data, size_t size) {
    if (size > 0 && data[0] == '_')
        return starts_with(data, size, "_UID=") || starts_with(data, size, "_HOSTNAME=") ||
               starts_with(data, size, "_SYSTEMD_UNIT=");
    return starts_with(data, size, "UNITBOX_") || starts_with(data, size, "MESSAGE") ||
           starts_with(data, size, "PRIORITY=") || starts_with(data, size, "SYSLOG_IDENTIFIER=");
}

/* libsystemd keeps only one field at a time. */
static void copy_field(Entry *entry, const char *data, size_t size) {
    if (entry->size + size >= entry->capacity)
        entry->buffer = must(realloc(entry->buffer, entry->capacity = 2 * (entry->size + size + 1)));

    char *copy = memcpy(entry->buffer + entry->size, data, size);
    /* No true entry has either, so this cannot make a false one pass. */
    for (char *nul = copy; (nul = memchr(nul, 0, size - (size_t)(nul - copy)));)
        *nul = '\n';
    copy[size] = 0;
    entry->size += size + 1;
}

/* Returns false if the entry has it twice. */
static bool name_field(Entry *entry, const char *data, size_t size) {
    for (size_t i = 0; i < ELEMENTS(named); i++) {
        size_t length = named[i].length;

        if (size < length || data[length - 1] != '=' || memcmp(data, named[i].prefix, length) != 0)
            continue;
        const char **member = (const char **)((char *)entry + named[i].offset);
        bool is_first = !*member;
        *member = data + length;
        return is_first;
    }
    return true;
}

static bool index_fields(Entry *entry) {
    bool single = true;

    for (const char *data = entry->buffer, *next; entry->size > 0 && data < entry->buffer + entry->size;
         data = next) {
        size_t size = strlen(data);

        next = data + size + 1;
        single &= name_field(entry, data, size);
        if (data[0] == '_' || (entry->is_root && starts_with(data, size, "UNITBOX_SIGNATURE=")))
            continue;
        if (starts_with(data, size, "UNITBOX_CHAIN=") && size > OWN_DIGEST_LENGTH)
            size -= OWN_DIGEST_LENGTH;
        if (entry->n_fields == entry->fields_capacity)
            entry->fields = must(reallocarray(
                entry->fields, entry->fields_capacity = 2 * entry->n_fields + 32, sizeof(JournalField)));
        entry->fields[entry->n_fields++] = (JournalField){data, size};
    }
    return single;
}

/* Each of these returns what follows, or NULL, which it also takes. */
static const char *skip(const char *text, const char *word) {
    return text ? text_after(text, word) : NULL;
}

static const char *read_number(const char *text, uint64_t *ret) {
    char *end;

    if (!text || !isdigit((unsigned char)*text))
        return NULL;
    *ret = strtoull(text, &end, 10);
    return *ret <= INT64_MAX ? end : NULL;
}

static const char *read_hex(const char *text, void *ret, size_t size) {
    return text ? hex_read(text, ret, size) : NULL;
}

static bool is_end(const char *text) {
    return text && !*text;
}

static bool parse_chain(Entry *entry) {
    const char *at = read_number(entry->chain_text, &entry->time);

    at = read_number(skip(at, " "), &entry->previous_time);
    at = read_hex(skip(at, " "), &entry->previous, sizeof(Digest));
    return is_end(read_hex(skip(at, " "), &entry->digest, sizeof(Digest)));
}

static bool parse_link(Entry *entry) {
    const char *flags = read_number(entry->link_text, &entry->link);

    entry->new_boot = flags && strstr(flags, " boot");
    entry->unsure = flags && strstr(flags, " unsure");
    return flags && entry->link > 0 && entry->node &&
           is_end(read_hex(entry->key_text, &entry->key, sizeof(PublicKey))) &&
           is_end(read_hex(entry->signature_text, &entry->signature, sizeof(Signature)));
}

bool entry_parse_head(const char *text, char **ret_source, ChainHead *ret) {
    size_t length = strcspn(text, " ");
    const char *at = read_number(skip(text + length, " "), &ret->count);

    at = read_number(skip(at, " "), &ret->time);
    at = read_hex(skip(at, " "), &ret->digest, sizeof(Digest));
    ret->unsure = read_hex(skip(at, " "), &ret->previous, sizeof(Digest)) != NULL;
    *ret_source = xstrndup(text, length);
    return at;
}

void entry_reset(Entry *entry) {
    *entry = (Entry){.fields = entry->fields,
                     .fields_capacity = entry->fields_capacity,
                     .buffer = entry->buffer,
                     .capacity = entry->capacity};
}

void entry_add_field(Entry *entry, const char *data, size_t size) {
    if (is_needed(data, size))
        copy_field(entry, data, size);
    if (starts_with(data, size, "_UID="))
        entry->is_root = size == strlen("_UID=0") && starts_with(data, size, "_UID=0");
}

bool entry_parse(Entry *entry, bool with_digest) {
    bool single = index_fields(entry);
    /* It is about no run, as when a home is cleared, but it has its place in the host's chain. */
    if (entry->link_text && !entry->invocation && !entry->run)
        entry->invocation = entry->run = "";
    if (!entry->invocation || !entry->message ||
        !audit_is_genuine(entry->uid, entry->unit, entry->run, entry->event))
        return false;

    bool is_write = entry->source && streq(entry->source, AUDIT_SOURCE_WRITES) &&
                    (streq(entry->event, "cache-write") || streq(entry->event, "home-write"));
    entry->is_signed = entry->is_root && !is_write;

    bool numbered = is_end(read_number(entry->sequence_text, &entry->sequence)) && entry->sequence > 0;
    entry->is_intact = parse_chain(entry) && single && numbered && entry->source && entry->hostname &&
                       (entry->is_signed ? parse_link(entry) : !entry->signature_text);
    if (entry->is_intact && with_digest) {
        Digest computed = digest_of_fields(entry->fields, entry->n_fields);
        entry->is_intact = digest_equal(&computed, &entry->digest);
    }
    if (!entry->is_intact)
        entry->time = entry->stored;
    return true;
}
