#include "audit/audit.h"

#include <linux/sockios.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <syslog.h>

#include "audit/host-chain.h"
#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/quantity.h"
#include "base/text.h"

/* The IDs are those of units/unitbox.catalog. */
static const struct {
    const char *name, *id;
    unsigned priority;
} events[] = {
    [AUDIT_START] = {"start", "ac46d6006e644347a5e1f9389835a827", LOG_INFO},
    [AUDIT_EXIT] = {"exit", "6a52bd25574546f4aea1c3462adce7ec", LOG_INFO},
    [AUDIT_DNS_DENY] = {"dns-deny", "557ac60b63544cd288a9fe8e4b79bff8", LOG_NOTICE},
    [AUDIT_CONNECT] = {"connect", "b5563037dd984636aacf46b855eaab78", LOG_INFO},
    [AUDIT_CONNECT_DENY] = {"connect-deny", "0d069c38d98b41f08684f85de0fe104f", LOG_NOTICE},
    [AUDIT_REQUEST] = {"request", "ad6166dda589432f8007f583d58d043d", LOG_INFO},
    [AUDIT_REQUEST_DENY] = {"request-deny", "2042afea6ab245ff8f837b149b8dc5b9", LOG_NOTICE},
    [AUDIT_REPLY] = {"reply", "5d0b7c1e9a4f4e6c8b32f7a1c90d64e3", LOG_INFO},
    [AUDIT_TOKEN_ISSUE] = {"token-issue", "849f3161fab64e73887e5a74c969f480", LOG_INFO},
    [AUDIT_TOKEN_REVOKE] = {"token-revoke", "c78c6261f87b40768c6b45600442092a", LOG_INFO},
    [AUDIT_SSH_SIGN] = {"ssh-sign", "977be28f3d1149e59b26c335f4aadfdc", LOG_INFO},
    [AUDIT_SSH_DENY] = {"ssh-deny", "eca9646ccdbf46acbedf12d316d01be5", LOG_NOTICE},
    [AUDIT_CACHE_READ] = {"cache-read", "18703984ee5d4259b6a1a37b8f7244f7", LOG_INFO},
    [AUDIT_CACHE_WRITE] = {"cache-write", "6fce9bc265d9454a80fc550c0e01b251", LOG_INFO},
    [AUDIT_HOME_READ] = {"home-read", "7c2e94d1b05a4f38a6d3e81f92b47c05", LOG_INFO},
    [AUDIT_HOME_WRITE] = {"home-write", "e5a8307f6c1d4b92b47e0d95c3f6a218", LOG_INFO},
    [AUDIT_CHANGES] = {"changes", "ec44773554994fecaddd48692226cb6f", LOG_INFO},
    [AUDIT_APPLY] = {"apply", "55febec65f064821970921a5ccf44215", LOG_INFO},
    [AUDIT_POLICY_CHANGE] = {"policy-change", "01fbcbb7126e4c319bb7579b03a85af4", LOG_NOTICE},
    [AUDIT_ASK] = {"ask", "d1dac0dafad64aa6b94e65f9b3714191", LOG_NOTICE},
    [AUDIT_ANSWER] = {"answer", "4f2fe9b7855c4f46826a3ce9035aea59", LOG_NOTICE},
    [AUDIT_USAGE] = {"usage", "2ffe065c3f3b46489fb9e37325950ccd", LOG_INFO},
    [AUDIT_EXEC] = {"exec", "3f1d7a52c0b94e8d9a6e41f07b25c8d3", LOG_INFO},
    [AUDIT_ACCESS] = {"access", "b84c09e6d27a4f31a5c3e90f6d18724b", LOG_INFO},
    [AUDIT_SECRET] = {"secret", "91c5e07b3ad84f26b0e47d18c62f5a93", LOG_NOTICE},
};

static const struct sockaddr_un journal = {AF_UNIX, "/run/systemd/journal/socket"};

#define STOP_STAGE "-stop"
#define FIELD_NAME_MAX 64

typedef struct HelperHeads {
    char *source;
    int fd; /* two of ChainHead: the helper's and its stop stage's */
} HelperHeads;

struct Audit {
    int fd;
    uint64_t sequence;
    char *invocation;
    HelperHeads *helpers;
    size_t n_helpers;

    /* Only in a helper. */
    int head_fd;
    off_t head_offset;
    ChainHead head;

    size_t common; /* the fields that all entries share stay at the start of `entry` */
    size_t size, capacity;
    char *entry;
};

static void append(Audit *audit, const char *text) {
    size_t length = strlen(text);

    if (audit->size + length >= audit->capacity)
        audit->entry = must(realloc(audit->entry, audit->capacity = audit->size + length + 1024));
    memcpy(audit->entry + audit->size, text, length + 1);
    audit->size += length;
}

/* journald drops a field with any other name, and the digest must not cover what is dropped. */
static bool is_field_name(const char *prefix, const char *name) {
    return strlen(prefix) + strlen(name) <= FIELD_NAME_MAX &&
           text_only(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_" ASCII_DIGITS);
}

static void append_field(Audit *audit, const char *prefix, const char *name, const char *value) {
    if (!value || !is_field_name(prefix, name))
        return;

    AUTO_FREE char *escaped = text_is_printable(value) ? NULL : text_escape(value);
    append(audit, prefix);
    append(audit, name);
    append(audit, "=");
    append(audit, escaped ? escaped : value);
    append(audit, "\n");
}

int audit_new(const AuditSubject *subject, const char *source, Audit **ret) {
    struct timeval patience = {.tv_sec = 30};

    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) < 0)
        return fail(errno, "cannot make a socket for the journal: %m");

    Audit *audit = xcalloc(1, sizeof(*audit));
    audit->fd = take_fd(&fd);
    audit->head_fd = -1;
    audit->invocation = xstrdup(subject->invocation ?: "");
    append_field(audit, "", "SYSLOG_IDENTIFIER", "unitbox");
    append_field(audit, "UNITBOX_", "RUN", subject->run);
    append_field(audit, "UNITBOX_", "INVOCATION", subject->invocation);
    append_field(audit, "UNITBOX_", "POLICY", subject->policy);
    append_field(audit, "UNITBOX_", "TENANT", subject->tenant);
    STRV_FOREACH (assignment, &subject->parameters) {
        AUTO_FREE char *name = xstrndup(assignment, strcspn(assignment, "="));
        if (variable_name_is_valid(name) && assignment[strlen(name)])
            append_field(audit, "UNITBOX_PARAMETER_", name, assignment + strlen(name) + 1);
    }
    append_field(audit, "UNITBOX_", "SOURCE", source);
    audit->common = audit->size;
    *ret = audit;
    return 0;
}

int audit_new_for_helper(const AuditSubject *subject, const char *source, int head_fd, Audit **ret) {
    AUTO_CLOSE int fd = fcntl(head_fd, F_DUPFD_CLOEXEC, 3);
    if (fd < 0)
        return fail(errno, "cannot keep the head of the audit: %m");
    int r = audit_new(subject, source, ret);
    if (r < 0)
        return r;
    (*ret)->head_fd = take_fd(&fd);
    (*ret)->head_offset = text_ends_with(source, STOP_STAGE) ? sizeof(ChainHead) : 0;
    return 0;
}

int audit_add_helper(Audit *audit, const char *source) {
    AUTO_CLOSE int fd = memfd_create("audit-head", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || ftruncate(fd, 2 * sizeof(ChainHead)) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) < 0)
        return fail(errno, "cannot make a file in memory: %m");
    *ARRAY_APPEND(audit->helpers, audit->n_helpers) = (HelperHeads){xstrdup(source), fd};
    return take_fd(&fd);
}

void audit_await_journald(void) {
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    uint64_t start = now_usec(CLOCK_MONOTONIC), waited = 0;
    bool sent = false;
    int unread = 0;

    /* journald takes one datagram at a time, and one without fields makes no entry. */
    for (; waited < 10 * USEC_PER_SEC; waited = now_usec(CLOCK_MONOTONIC) - start) {
        sent = sent || sendto(fd, "\n", 1, MSG_NOSIGNAL, &journal, sizeof(journal)) > 0;
        if (sent ? ioctl(fd, SIOCOUTQ, &unread) < 0 || unread == 0 : errno != EAGAIN)
            return;
        usleep((useconds_t)(100 + waited / 8));
    }
}

void audit_announce_sender(void) {
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    /* A datagram without fields makes no entry. */
    sendto(fd, "\n", 1, MSG_NOSIGNAL, &journal, sizeof(journal));
}

void audit_free(Audit *audit) {
    if (!audit)
        return;
    /* journald names a sender's unit only while the sender lives, and after a restart it has to look again.
     */
    if (audit->head.count > 0)
        audit_await_journald();
    for (size_t i = 0; i < audit->n_helpers; i++) {
        free(audit->helpers[i].source);
        closep(&audit->helpers[i].fd);
    }
    closep(&audit->fd);
    closep(&audit->head_fd);
    free(audit->helpers);
    free(audit->invocation);
    free(audit->entry);
    free(audit);
}

static void append_hex(Audit *audit, const char *before, const void *bytes, size_t size) {
    AUTO_FREE char *hex = hex_encode(bytes, size);

    append(audit, before);
    append(audit, hex);
}

static void append_number(Audit *audit, const char *before, uint64_t number) {
    append(audit, before);
    append(audit, format_number(number).text);
}

static void append_heads(Audit *audit, const HelperHeads *helper) {
    ChainHead heads[2];

    if (pread(helper->fd, heads, sizeof(heads), 0) != sizeof(heads))
        return;
    for (const ChainHead *head = heads; head < heads + ELEMENTS(heads); head++) {
        if (head->count == 0)
            continue;
        append(audit, "UNITBOX_HEAD=");
        append(audit, helper->source);
        append(audit, head == heads ? "" : STOP_STAGE);
        append_number(audit, " ", head->count);
        append_number(audit, " ", head->time);
        append_hex(audit, " ", &head->digest, sizeof(Digest));
        if (head->unsure)
            append_hex(audit, " ", &head->previous, sizeof(Digest));
        append(audit, "\n");
    }
}

/* Adds the field that ties the entry to `head`, and moves that on. */
static void append_chain(Audit *audit, ChainHead *head) {
    AUTO_FREE JournalField *fields = NULL;
    size_t count = 0;

    *head = (ChainHead){.count = head->count + 1,
                        .time = now_usec(CLOCK_REALTIME),
                        .previous_time = head->time,
                        .previous = head->digest};
    append_number(audit, "UNITBOX_CHAIN=", head->time);
    append_number(audit, " ", head->previous_time);
    append_hex(audit, " ", &head->previous, sizeof(Digest));

    for (const char *line = audit->entry; line < audit->entry + audit->size;) {
        size_t size = strcspn(line, "\n");

        *ARRAY_APPEND(fields, count) = (JournalField){line, size};
        line += size + 1;
    }
    head->digest = digest_of_fields(fields, count);
    append_hex(audit, " ", &head->digest, sizeof(Digest));
    append(audit, "\n");
}

static int send_entry(const Audit *audit) {
    if (audit->size > AUDIT_ENTRY_MAX)
        return fail(EMSGSIZE, "an audit entry of %zu bytes is too long", audit->size);
    if (TEMP_FAILURE_RETRY(
            sendto(audit->fd, audit->entry, audit->size, MSG_NOSIGNAL, &journal, sizeof(journal))) < 0)
        return fail(errno, "cannot write to the journal: %m");
    return 0;
}

static int store_head(Audit *audit, bool unsure) {
    audit->head.unsure = unsure;
    if (pwrite(audit->head_fd, &audit->head, sizeof(ChainHead), audit->head_offset) != sizeof(ChainHead))
        return fail(errno, "cannot store the head of the audit: %m");
    return 0;
}

/* Here and below, a chain moves on even if the journal refuses the entry, so that the loss shows. */
static int send_chained(Audit *audit) {
    append_chain(audit, &audit->head);

    int r = store_head(audit, true);
    if (r < 0)
        return r;
    int sent = send_entry(audit);
    r = store_head(audit, false);
    return r < 0 ? r : sent;
}

static int send_signed(Audit *audit, const char *event) {
    CLEANUP(host_chain_unlock) HostChain chain = {0};
    AUTO_FREE char *node = host_name();
    Signature signature;

    int r = host_chain_lock(&chain);
    if (r < 0)
        return r;
    append_field(audit, "UNITBOX_", "NODE", node);
    append_hex(audit, "UNITBOX_NODE_KEY=", &chain.key.public, sizeof(PublicKey));
    append_number(audit, "\nUNITBOX_LINK=", chain.head.count + 1);
    append(audit, chain.new_boot ? " boot" : "");
    append(audit, chain.head.unsure ? " unsure\n" : "\n");
    append_chain(audit, &chain.head);
    r = host_key_sign(&chain.key, &chain.head.digest, &signature);
    if (r < 0)
        return r;
    append_hex(audit, "UNITBOX_SIGNATURE=", &signature, sizeof(signature));
    append(audit, "\n");

    chain.head.digest = digest_with_signature(&chain.head.digest, &signature);
    r = host_chain_announce(&chain);
    if (r < 0)
        return r;
    r = send_entry(audit);
    host_chain_commit(&chain, audit->invocation, event);
    return r;
}

int audit_emit(Audit *audit, AuditEvent event, const AuditField *fields, const char *format, ...) {
    unsigned priority = events[event].priority;
    char message[2048];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);

    audit->size = audit->common;
    append_field(audit, "", "MESSAGE", message);
    append_field(audit, "", "MESSAGE_ID", events[event].id);
    append_field(audit, "UNITBOX_", "EVENT", events[event].name);
    /* Counted even if the entry is lost, so that the loss shows. */
    append_field(audit, "UNITBOX_", "SEQUENCE", format_number(++audit->sequence).text);
    for (; fields && fields->name; fields++) {
        append_field(audit, "UNITBOX_", fields->name, fields->value);
        if (fields->value && streq(fields->name, "RESULT") && streq(fields->value, "failed"))
            priority = LOG_WARNING;
    }
    append_field(audit, "", "PRIORITY", format_number(priority).text);
    for (size_t i = 0; event == AUDIT_EXIT && i < audit->n_helpers; i++)
        append_heads(audit, &audit->helpers[i]);

    return audit->head_fd >= 0 ? send_chained(audit) : send_signed(audit, events[event].name);
}
