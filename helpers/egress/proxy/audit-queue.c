/* An entry with UNITBOX_COUNT stands for that many events which agree in all but their bytes, which are
 * summed, and their path: the entry has either one path, or one for each event. */

#include "proxy/audit-queue.h"

#include <stdio.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "io/bounds.h"
#include "io/buffer.h"
#include "io/hash.h"
#include "io/loop.h"
#include "policy/ruling.h"
#include "proxy/hiding.h"
#include "proxy/notices.h"

#define GROUPS_MAX 64
#define PATHS_MAX 48 /* journald takes 1024 fields, and journalctl should stay readable */
#define NOTES_MAX 10
#define ENTRY_OVERHEAD 512 /* about what the common fields and journald's own add */

/* Each event gets an entry at once, unless there have been more than 200 a second and 200 to spare. */
#define CALM_INTERVAL (5 * USEC_PER_MSEC)
#define CALM_RESERVE USEC_PER_SEC
#define BUSY_DELAY (100 * USEC_PER_MSEC)
#define REPEAT_DELAY (5 * USEC_PER_SEC) /* for a refusal that has been reported lately */
#define RECENT_SLOTS 256

enum {
    HOST,
    SCHEME,
    METHOD,
    OVERRIDE,
    ADDRESS,
    CREDENTIAL,
    RULE,
    ORIGIN,
    REASON,
    SUGGESTION,
    STATE,
    PEER,
    QUERY,
    MCP_METHOD,
    MCP_TOOL,
    QUESTION,
    USER,
    SQLSTATE,
    STATEMENT,
    TABLES,
    RECORDED,
    N_TEXTS
};

static const char *const field_names[N_TEXTS] = {
    "HOST",     "SCHEME",   "METHOD",        "METHOD_OVERRIDE", "ADDRESS",   "CREDENTIAL", "RULE",
    "ORIGIN",   "REASON",   "SUGGESTION",    "STATE",           "PEER_UID",  "QUERY",      "MCP_METHOD",
    "MCP_TOOL", "QUESTION", "DATABASE_USER", "SQLSTATE",        "STATEMENT", "TABLES",     "RECORD",
};

typedef struct Group {
    AuditEvent event;
    uint16_t port;
    unsigned status;
    Buffer texts; /* N_TEXTS strings, each with its NUL; empty for none */
    Buffer paths; /* likewise */
    size_t n_paths;
    bool has_bytes, has_rows, unbudgeted;
    uint64_t count, sent, received, rows, due;
} Group;

typedef struct Note {
    char *text;
    uint64_t count;
} Note;

struct AuditQueue {
    Audit *audit;
    const Policy *policy;
    Notices *notices;
    uint64_t budget, spent;
    uint64_t calm_at; /* the rate limit's clock: each entry moves it on by CALM_INTERVAL */
    char *failure;
    Group groups[GROUPS_MAX];
    size_t n_groups;
    uint64_t recent[RECENT_SLOTS];
    Note notes[NOTES_MAX];
    uint64_t unnoted;
    Task task;
    Timer timer;
};

/* Waking the loop is enough: its barrier commits. */
static void on_timer(Task *task) {
}

AuditQueue *audit_queue_new(Audit *audit, uint64_t budget) {
    AuditQueue *queue = xcalloc(1, sizeof(*queue));

    queue->audit = audit;
    queue->budget = budget;
    queue->task.run = on_timer;
    return queue;
}

void audit_queue_start(AuditQueue *queue, const Policy *policy, Notices *notices) {
    queue->policy = policy;
    queue->notices = notices;
}

static void group_clear(Group *group) {
    buffer_clear(&group->texts);
    buffer_clear(&group->paths);
}

void audit_queue_free(AuditQueue *queue) {
    if (!queue)
        return;
    for (size_t i = 0; i < queue->n_groups; i++)
        group_clear(&queue->groups[i]);
    for (size_t i = 0; i < NOTES_MAX; i++)
        free(queue->notes[i].text);
    timer_cancel(&queue->timer);
    task_cancel(&queue->task);
    free(queue->failure);
    free(queue);
}

static bool is_refusal(AuditEvent event) {
    return event == AUDIT_DNS_DENY || event == AUDIT_CONNECT_DENY || event == AUDIT_REQUEST_DENY;
}

static void unpack(const Group *group, const char *texts[N_TEXTS]) {
    const char *at = (const char *)group->texts.data;

    for (size_t i = 0; i < N_TEXTS; i++, at += strlen(at) + 1)
        texts[i] = *at ? at : NULL;
}

/* "GET https://example.com/a", "tcp://example.com:22" or "look-up of example.com". */
static void print_subject(FILE *file, const Group *group, const char *const *texts) {
    Scheme scheme = scheme_find(texts[SCHEME] ?: "");
    bool usual = !scheme_is_tunnel(scheme) && group->port == scheme_port(scheme);

    if (group->event == AUDIT_DNS_DENY)
        fputs("look-up of ", file);
    if (texts[METHOD])
        fprintf(file, "%.32s ", texts[METHOD]);
    if (texts[SCHEME])
        fprintf(file, "%s://", texts[SCHEME]);
    fputs(texts[HOST] ? texts[HOST] : ".", file);
    if (group->port && !usual)
        fprintf(file, ":%u", group->port);
    if (group->n_paths > 0)
        fprintf(file, "%.200s%s", group->paths.data, group->n_paths > 1 ? " and other paths" : "");
}

static void print_published(FILE *file, const Group *group, const char *peer) {
    if (group->event == AUDIT_CONNECT)
        fputs(group->has_bytes ? "Closed " : "Accepted ", file);
    else
        fputs("Refused ", file);
    if (text_only(peer, ASCII_DIGITS))
        fprintf(file, "a connection of user %s to ", peer);
    else
        fputs("a connection to ", file);
    if (group->port)
        fprintf(file, "the published port %u", group->port);
    else
        fputs("a published port", file);
}

static void print_recorded(FILE *file, const char *lines) {
    size_t length = MIN(strlen(lines) - 1, 300);

    fputs(" [", file);
    for (size_t i = 0; i < length; i++)
        fputc(lines[i] == '\n' ? ' ' : lines[i], file);
    fputc(']', file);
}

static void print_event(FILE *file, const Group *group, const char *const *texts) {
    if (is_refusal(group->event))
        fputs(group->status == 502 ? "Could not send " : "Refused ", file);
    else if (group->event == AUDIT_CONNECT)
        fputs(group->has_bytes ? "Closed " : "Connected to ", file);
    else if (group->event == AUDIT_REPLY)
        fputs("Reply to ", file);
    else if (group->event == AUDIT_ASK)
        fprintf(file, "Asked %s about ", texts[QUESTION]);
    else if (group->event == AUDIT_USAGE)
        fprintf(file, "%s%s tokens in and %s out for ", texts[STATE] ? "About " : "",
                format_number(group->sent).text, format_number(group->received).text);
    print_subject(file, group, texts);
    if (texts[MCP_METHOD])
        fprintf(file, " (%.64s%s%.128s)", texts[MCP_METHOD], texts[MCP_TOOL] ? " " : "",
                texts[MCP_TOOL] ?: "");
    if (texts[STATEMENT])
        fprintf(file, " (%.300s)", texts[STATEMENT]);
    if (texts[RECORDED])
        print_recorded(file, texts[RECORDED]);
    if (texts[ADDRESS] && !is_refusal(group->event))
        fprintf(file, " at %s", texts[ADDRESS]);
}

static char *describe(const Group *group) {
    const char *texts[N_TEXTS];
    char *message;
    size_t size;

    unpack(group, texts);
    FILE *file = must(open_memstream(&message, &size));
    if (texts[PEER])
        print_published(file, group, texts[PEER]);
    else
        print_event(file, group, texts);

    if (texts[CREDENTIAL] && group->event != AUDIT_REPLY)
        fprintf(file, " with credential %s", texts[CREDENTIAL]);
    if (group->status && !is_refusal(group->event))
        fprintf(file, ": %u", group->status);
    if (group->has_bytes)
        fprintf(file, ": %s sent, %s received", format_size(group->sent).text,
                format_size(group->received).text);
    if (texts[SQLSTATE])
        fprintf(file, ": error %s", texts[SQLSTATE]);
    else if (group->has_rows)
        fprintf(file, ": %s row%s", format_number(group->rows).text, group->rows == 1 ? "" : "s");
    if (texts[REASON])
        fprintf(file, ": %s", texts[REASON]);
    if (texts[SUGGESTION])
        fprintf(file, "; add %s", texts[SUGGESTION]);
    if (group->count > 1)
        fprintf(file, " (%s times)", format_number(group->count).text);
    fclose(file);
    return message;
}

static int emit(AuditQueue *queue, const Group *group) {
    Formatted port = format_number(group->port), status = format_number(group->status),
              count = format_number(group->count), sent = format_number(group->sent),
              received = format_number(group->received), rows = format_number(group->rows);
    AuditField fields[8 + N_TEXTS + RECORDED_MAX + PATHS_MAX + 1] = {
        {"PORT", group->port ? port.text : NULL},
        {"STATUS", group->status ? status.text : NULL},
        {"COUNT", group->count > 1 ? count.text : NULL},
        {"BYTES_SENT", group->has_bytes ? sent.text : NULL},
        {"BYTES_RECEIVED", group->has_bytes ? received.text : NULL},
        {"INPUT_TOKENS", group->event == AUDIT_USAGE ? sent.text : NULL},
        {"OUTPUT_TOKENS", group->event == AUDIT_USAGE ? received.text : NULL},
        {"ROWS", group->has_rows ? rows.text : NULL},
    };
    AuditField *field = fields + 8;
    AUTO_FREE char *message = describe(group);
    const char *texts[N_TEXTS], *path = (const char *)group->paths.data;

    unpack(group, texts);
    for (size_t i = 0; i < RECORDED; i++)
        *field++ = (AuditField){field_names[i], texts[i]};
    AUTO_FREE char *recorded = texts[RECORDED] ? xstrdup(texts[RECORDED]) : NULL;
    char *rest = recorded;
    for (size_t i = 0; i < RECORDED_MAX && rest && *rest; i++)
        *field++ = (AuditField){field_names[RECORDED], strsep(&rest, "\n")};
    for (size_t i = 0; i < group->n_paths; i++, path += strlen(path) + 1)
        *field++ = (AuditField){"PATH", path};

    if (!group->unbudgeted)
        queue->spent += ENTRY_OVERHEAD + strlen(message) + group->texts.size + group->paths.size;
    queue->calm_at = MIN(MAX(queue->calm_at, loop_now()) + CALM_INTERVAL, loop_now() + 2 * CALM_RESERVE);
    return queue->audit ? audit_emit(queue->audit, group->event, fields, "%s", message) : 0;
}

int audit_queue_commit(AuditQueue *queue, bool all) {
    uint64_t next = UINT64_MAX;
    size_t kept = 0;
    bool lost = false;

    for (size_t i = 0; i < queue->n_groups; i++) {
        Group *group = &queue->groups[i];

        if (!all && group->due > loop_now()) {
            next = MIN(next, group->due);
            queue->groups[kept++] = *group;
            continue;
        }
        /* A journal that is stuck makes each try wait, so one failure is enough. */
        if (!lost && (lost = emit(queue, group) < 0) && !queue->failure)
            queue->failure = xstrdup(failure_message());
        group_clear(group);
    }
    queue->n_groups = kept;
    if (kept > 0 && (!queue->timer.task || queue->timer.due != next))
        timer_set(&queue->timer, next, &queue->task);

    if (queue->spent > queue->budget && !queue->failure)
        queue->failure = xasprintf("the run's network traffic has filled AuditMax=%s of the journal",
                                   format_size(queue->budget).text);
    return queue->failure ? fail(EIO, "%s", queue->failure) : 0;
}

static size_t text_limit(size_t index) {
    if (index == RECORDED)
        return RECORDED_SIZE_MAX;
    return index >= STATEMENT ? SQL_TABLES_MAX : KIB + KIB / 2;
}

static Group pack(const AuditRecord *record) {
    const Target *target = &record->target;
    const Rule *rule = record->rule;
    const char *texts[N_TEXTS] = {
        target->host,
        scheme_name(target->scheme),
        target->method,
        target->override,
        record->address,
        record->credential,
        rule ? rule->text : NULL,
        rule ? rule->origin : NULL,
        record->reason,
        record->suggestion,
        record->state,
        record->peer,
        record->query,
        record->mcp_method,
        record->mcp_tool,
        record->question,
        record->user,
        record->sqlstate,
        record->statement,
        record->tables,
        record->recorded,
    };
    Group group = {
        .event = record->event,
        .port = target->port,
        .status = record->status,
        .n_paths = target->path != NULL,
        .has_bytes = record->has_bytes,
        .has_rows = record->has_rows,
        .rows = record->rows,
        .unbudgeted = record->unbudgeted,
        .count = MAX(record->count, 1),
        .sent = record->sent,
        .received = record->received,
    };

    size_t lengths[N_TEXTS], size = N_TEXTS;
    for (size_t i = 0; i < N_TEXTS; i++) {
        lengths[i] = texts[i] ? strnlen(texts[i], text_limit(i)) : 0;
        size += lengths[i];
    }
    uint8_t *at = buffer_reserve(&group.texts, size);
    for (size_t i = 0; i < N_TEXTS; i++) {
        if (texts[i])
            at = mempcpy(at, texts[i], lengths[i]);
        *at++ = 0;
    }
    buffer_commit(&group.texts, size);
    if (target->path) {
        buffer_append(&group.paths, target->path, strnlen(target->path, PATH_SIZE_MAX));
        buffer_append(&group.paths, "", 1);
    }
    return group;
}

static bool same_bytes(const Buffer *a, const Buffer *b) {
    return a->size == b->size && (a->size == 0 || memcmp(a->data, b->data, a->size) == 0);
}

static bool add_path(Group *group, const Group *one) {
    const char *path = (const char *)group->paths.data;

    if (one->n_paths == 0 || group->n_paths != group->count || group->n_paths == PATHS_MAX ||
        group->paths.size + one->paths.size > PATH_SIZE_MAX)
        return false;
    /* The journal keeps a repeated value once. */
    for (size_t i = 0; i < group->n_paths; i++, path += strlen(path) + 1)
        if (streq(path, (const char *)one->paths.data))
            return false;
    buffer_append(&group->paths, one->paths.data, one->paths.size);
    group->n_paths++;
    return true;
}

static bool merge(Group *group, const Group *one, bool any_path) {
    if (group->event != one->event || group->port != one->port || group->status != one->status ||
        !same_bytes(&group->texts, &one->texts))
        return false;
    if (!same_bytes(&group->paths, &one->paths) && !(any_path && add_path(group, one)))
        return false;
    group->count += one->count;
    group->sent += one->sent;
    group->received += one->received;
    group->rows += one->rows;
    group->due = MIN(group->due, one->due);
    return true;
}

static void take_note(AuditQueue *queue, char *text, uint64_t count) {
    for (Note *note = queue->notes; note < queue->notes + NOTES_MAX; note++)
        if (!note->text || streq(note->text, text)) {
            string_replace(&note->text, text);
            note->count += count;
            return;
        }
    queue->unnoted += count;
    free(text);
}

/* Notes a refusal, and tells whether it repeats a recent one. A collision only delays an entry. */
static bool note_refusal(AuditQueue *queue, const AuditRecord *record, const Group *one) {
    Group single = *one;

    single.count = 1;
    char *text = describe(&single);
    uint64_t hash = text_hash(text);

    if (streq(record->state ?: "", STATE_ROUTINE) ||
        network_expects_refusal(&queue->policy->network, &record->target))
        free(text);
    else {
        notices_send(queue->notices, record, text);
        take_note(queue, text, one->count);
    }

    bool repeats = queue->recent[hash % RECENT_SLOTS] == hash;
    queue->recent[hash % RECENT_SLOTS] = hash;
    return repeats;
}

void audit_queue_add(AuditQueue *queue, const AuditRecord *record) {
    bool busy = queue->calm_at > loop_now() + CALM_RESERVE;
    CLEANUP(strv_clear) Strv texts = {0};
    AuditRecord shown = record_hide_secrets(queue->policy, record, &texts);
    Group one = pack(&shown);

    if (is_refusal(record->event) && note_refusal(queue, record, &one))
        one.due = loop_now() + REPEAT_DELAY;
    else if (busy && !record->urgent)
        one.due = loop_now() + BUSY_DELAY;
    /* Asks for another turn, whose barrier writes what is added after this one's. */
    task_wake(&queue->task);

    for (size_t i = queue->n_groups; (busy || one.due) && i > 0; i--)
        if (merge(&queue->groups[i - 1], &one, busy)) {
            group_clear(&one);
            return;
        }
    if (queue->n_groups == GROUPS_MAX)
        audit_queue_commit(queue, true);
    queue->groups[queue->n_groups++] = one;
}

json_t *audit_queue_notes(const AuditQueue *queue) {
    json_t *notes = must(json_array());

    for (const Note *note = queue->notes; note < queue->notes + NOTES_MAX && note->text; note++) {
        AUTO_FREE char *text = text_escape(note->text);
        json_array_append_new(
            notes, note->count > 1 ? json_sprintf("%s (%s times)", text, format_number(note->count).text)
                                   : json_string(text));
    }
    if (queue->unnoted > 0)
        json_array_append_new(notes, json_sprintf("%s more refusals are in `unitbox audit`",
                                                  format_number(queue->unnoted).text));
    return notes;
}
