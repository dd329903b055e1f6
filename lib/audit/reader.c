#include "audit/reader.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "base/quantity.h"
#include "base/strv.h"
#include "base/text.h"
#include "base/user.h"

#define POLICY_NAMES_MAX 256

int audit_open_journal(const char *directory, sd_journal **ret) {
    int r = directory ? sd_journal_open_directory(ret, directory, 0)
                      : sd_journal_open(ret, SD_JOURNAL_LOCAL_ONLY | SD_JOURNAL_SYSTEM);
    if (r < 0)
        return fail(r, "cannot open the journal%s%s: %m", directory ? " in " : "",
                    directory ? directory : "");
    sd_journal_set_data_threshold(*ret, 0);
    return 0;
}

int audit_match(sd_journal *journal, const char *name, const char *value) {
    AUTO_FREE char *match = xasprintf("UNITBOX_%s=%s", name, value);

    int r = sd_journal_add_match(journal, match, 0);
    return r < 0 ? fail(r, "cannot search the journal: %m") : 0;
}

bool audit_policy_covers(const char *name, const char *recorded) {
    const char *rest = text_after(recorded, name);

    return rest && (!*rest || *rest == '@');
}

int audit_match_policy(sd_journal *journal, const char *name) {
    CLEANUP(strv_clear) Strv names = {0};
    const void *data;
    size_t size;

    int r = sd_journal_query_unique(journal, "UNITBOX_POLICY");
    if (r < 0)
        return fail(r, "cannot search the journal: %m");
    strv_add(&names, name);
    while ((r = sd_journal_enumerate_available_unique(journal, &data, &size)) > 0) {
        AUTO_FREE char *field = xstrndup(data, size);
        const char *recorded = text_after(field, "UNITBOX_POLICY=");

        if (recorded && audit_policy_covers(name, recorded))
            strv_add(&names, recorded);
        /* Any user can make names up. Not to narrow is only slower. */
        if (names.count > POLICY_NAMES_MAX)
            return 0;
    }
    if (r < 0)
        return fail(r, "cannot search the journal: %m");
    for (size_t i = 0; r >= 0 && i < names.count; i++)
        r = audit_match(journal, "POLICY", names.items[i]);
    return r;
}

static bool is_unit_of(const char *unit, const char *prefix, const char *run) {
    const char *name = text_after(unit, prefix), *suffix = name ? text_after(name, run) : NULL;
    return suffix && streq(suffix, ".service");
}

bool audit_is_genuine(const char *uid, const char *unit, const char *run, const char *event) {
    if (!uid || !run || !event)
        return false;
    if (streq(uid, "0"))
        return true;
    /* With a backslash, the names could agree only once they are escaped, and the verifier does not escape.
     */
    if (!unit || strchr(run, '\\') || !uid_is_dynamic(strtoull(uid, NULL, 10)))
        return false;

    /* A helper speaks for itself, never for the root stages. */
    static const char *const events[] = {"start", "exit",   "changes", "apply", "policy-change",
                                         "exec",  "access", "answer",  "secret"};
    for (size_t i = 0; i < ELEMENTS(events); i++)
        if (streq(event, events[i]))
            return false;
    return is_unit_of(unit, "unitbox-egress-", run) || is_unit_of(unit, "unitbox-token-", run) ||
           is_unit_of(unit, "unitbox-ssh-", run) || is_unit_of(unit, "unitbox-cache-", run);
}

static bool is_genuine(const json_t *entry, const char *uid, const char *unit) {
    return json_get_string(entry, "UNITBOX_INVOCATION") && json_get_string(entry, "MESSAGE") &&
           audit_is_genuine(uid, unit, json_get_string(entry, "UNITBOX_RUN"),
                            json_get_string(entry, "UNITBOX_EVENT"));
}

static void add_field(json_t *entry, const char *name, const char *value) {
    json_t *earlier = json_object_get(entry, name);

    if (!earlier)
        json_put_string(entry, name, value);
    else if (json_is_array(earlier))
        json_array_append_new(earlier, json_string(value));
    else
        json_object_set_new(entry, name, json_pack("[Os]", earlier, value));
}

static json_t *read_entry(sd_journal *journal) {
    AUTO_JSON json_t *entry = must(json_object());
    AUTO_FREE char *uid = NULL, *unit = NULL;
    const void *data;
    size_t size;
    uint64_t time;
    bool is_ours = false; /* the verifier finds entries by this field */

    if (sd_journal_get_realtime_usec(journal, &time) < 0)
        return NULL;
    json_put_string(entry, "__REALTIME_TIMESTAMP", format_number(time).text);

    for (sd_journal_restart_data(journal); sd_journal_enumerate_available_data(journal, &data, &size) > 0;) {
        const char *bytes = data;
        if (size < 3 || (bytes[0] == '_' && bytes[1] != 'U' && bytes[1] != 'H' && bytes[2] != 'Y'))
            continue;

        AUTO_FREE char *name = text_escape_bytes(bytes, size);
        char *value = strchr(name, '=');
        if (!value)
            continue;
        *value++ = 0;
        if (streq(name, "_UID"))
            string_replace(&uid, xstrdup(value));
        else if (streq(name, "_SYSTEMD_UNIT"))
            string_replace(&unit, xstrdup(value));
        else if (streq(name, "SYSLOG_IDENTIFIER"))
            is_ours |= streq(value, "unitbox");
        else if (text_after(name, "UNITBOX_") || text_after(name, "MESSAGE") || streq(name, "PRIORITY") ||
                 streq(name, "_HOSTNAME"))
            add_field(entry, name, value);
    }
    return is_ours && is_genuine(entry, uid, unit) ? TAKE(entry) : NULL;
}

int audit_step(sd_journal *journal, bool forward, json_t **ret) {
    int r;

    while ((r = forward ? sd_journal_next(journal) : sd_journal_previous(journal)) > 0)
        if ((*ret = read_entry(journal)))
            return 1;
    return r < 0 ? fail(r, "cannot read the journal: %m") : 0;
}

void audit_skip_later(sd_journal *journal, uint64_t until) {
    uint64_t time;

    while (sd_journal_next(journal) > 0)
        if (sd_journal_get_realtime_usec(journal, &time) >= 0 && time <= until) {
            sd_journal_previous(journal);
            return;
        }
}

uint64_t audit_number(const json_t *entry, const char *field) {
    return json_get_string(entry, field) ? strtoull(json_get_string(entry, field), NULL, 10) : 0;
}
