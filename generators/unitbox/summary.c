#include "summary.h"

#include <pwd.h>
#include <sys/param.h>

#include "audit/reader.h"
#include "base/alloc.h"
#include "base/strv.h"
#include "base/text.h"
#include "report.h"
#include "table.h"

#define HOSTS_SHOWN_MAX 20

static void add_to_host(Summary *summary, const json_t *entry, const char *figure, uint64_t amount) {
    const char *name = json_get_string(entry, "UNITBOX_HOST") ?: ".";

    if (!summary->hosts)
        summary->hosts = must(json_object());
    json_t *host = json_object_get(summary->hosts, name);
    if (!host)
        json_object_set_new(summary->hosts, name, host = must(json_object()));
    json_put_number(host, figure, json_get_number(host, figure) + amount);
}

static bool result_is(const json_t *entry, const char *result) {
    return streq(json_get_string(entry, "UNITBOX_RESULT") ?: "", result);
}

static void add_connection(Summary *summary, const json_t *entry, uint64_t count) {
    uint64_t sent = audit_number(entry, "UNITBOX_BYTES_SENT"),
             received = audit_number(entry, "UNITBOX_BYTES_RECEIVED");

    if (!json_object_get(entry, "UNITBOX_BYTES_SENT"))
        add_to_host(summary, entry, "connections", count);
    add_to_host(summary, entry, "sent", sent);
    add_to_host(summary, entry, "received", received);
    summary->sent += sent;
    summary->received += received;
}

static void add_files(Summary *summary, const json_t *entry, const char *event) {
    if (streq(event, "changes")) {
        summary->added += audit_number(entry, "UNITBOX_ADDED");
        summary->modified += audit_number(entry, "UNITBOX_MODIFIED");
        summary->deleted += audit_number(entry, "UNITBOX_DELETED");
    }
    summary->cache_reads += streq(event, "cache-read");
    summary->cache_writes += streq(event, "cache-write");
}

static void add_issue(Summary *summary, const json_t *entry) {
    const char *type = json_get_string(entry, "UNITBOX_TYPE");

    if (type && (streq(type, "static") || streq(type, "client-certificate") || streq(type, "ssh-key")))
        summary->static_keys += result_is(entry, "issued");
    else
        summary->issued +=
            result_is(entry, "issued") || result_is(entry, "renewed") || result_is(entry, "rotated");
}

static void add_revocation(Summary *summary, const json_t *entry) {
    const char *expiry = json_get_string(entry, "UNITBOX_EXPIRES");

    if (result_is(entry, "revoked")) {
        summary->revoked++;
        return;
    }
    summary->unconfirmed += result_is(entry, "unconfirmed");
    summary->lapsing += result_is(entry, "irrevocable");
    summary->unrevoked += result_is(entry, "failed");
    if (!expiry)
        summary->expiry_unknown = true;
    else if (strcmp(expiry, summary->last_expiry) > 0)
        snprintf(summary->last_expiry, sizeof(summary->last_expiry), "%s", expiry);
}

void summary_add(Summary *summary, const json_t *entry) {
    const char *event = json_get_string(entry, "UNITBOX_EVENT");
    uint64_t count = MAX(audit_number(entry, "UNITBOX_COUNT"), 1);

    if (streq(event, "request"))
        add_to_host(summary, entry, "requests", count);
    else if (streq(event, "connect"))
        add_connection(summary, entry, count);
    else if (text_ends_with(event, "-deny")) {
        add_to_host(summary, entry, "refused", count);
        summary->refusals += count;
    } else if (streq(event, "token-issue"))
        add_issue(summary, entry);
    else if (streq(event, "token-revoke"))
        add_revocation(summary, entry);
    else if (streq(event, "ssh-sign"))
        summary->ssh_logins++;
    else if (streq(event, "ask"))
        summary->asked += count;
    else if (streq(event, "answer")) {
        summary->approved += result_is(entry, "approved");
        summary->rejected += result_is(entry, "rejected");
    } else if (streq(event, "usage")) {
        summary->input_tokens += audit_number(entry, "UNITBOX_INPUT_TOKENS");
        summary->output_tokens += audit_number(entry, "UNITBOX_OUTPUT_TOKENS");
        summary->usage_estimated |= json_object_get(entry, "UNITBOX_STATE") != NULL;
    } else if (streq(event, "exit")) {
        summary->ended++;
        summary->failed += result_is(entry, "failed");
        summary->memory_peak = MAX(summary->memory_peak, audit_number(entry, "UNITBOX_MEMORY_PEAK"));
        summary->cpu_usec += audit_number(entry, "UNITBOX_CPU_USEC");
    } else {
        summary->runs += streq(event, "start");
        summary->rule_changes += streq(event, "policy-change");
        add_files(summary, entry, event);
    }
}

typedef struct Host {
    const char *name;
    const json_t *figures;
} Host;

/* So that a flood of made-up names cannot push the hosts that were reached off the table. */
static int compare_hosts(const void *a, const void *b) {
    static const char *const figures[] = {"sent", "connections", "requests", "refused"};
    const Host *first = a, *second = b;

    for (size_t i = 0; i < ELEMENTS(figures); i++) {
        uint64_t x = json_get_number(first->figures, figures[i]),
                 y = json_get_number(second->figures, figures[i]);
        if (x != y)
            return x > y ? -1 : 1;
    }
    return strcmp(first->name, second->name);
}

static void print_hosts(json_t *by_name) {
    AUTO_FREE Host *hosts = xcalloc(json_object_size(by_name), sizeof(Host));
    CLEANUP(scols_unref_tablep)
    struct libscols_table *table =
        table_new((const char *[]){"HOST", "CONNECTIONS", "REQUESTS", "SENT", "RECEIVED", "REFUSED", NULL});
    const char *name;
    json_t *figures;
    size_t count = 0;

    json_object_foreach (by_name, name, figures)
        hosts[count++] = (Host){name, figures};
    qsort(hosts, count, sizeof(Host), compare_hosts);
    for (size_t i = 1; i < scols_table_get_ncols(table); i++)
        scols_column_set_flags(scols_table_get_column(table, i), SCOLS_FL_RIGHT);

    for (const Host *host = hosts; host < hosts + MIN(count, HOSTS_SHOWN_MAX); host++)
        table_add(table, (const char *[]){host->name,
                                          format_number(json_get_number(host->figures, "connections")).text,
                                          format_number(json_get_number(host->figures, "requests")).text,
                                          format_size(json_get_number(host->figures, "sent")).text,
                                          format_size(json_get_number(host->figures, "received")).text,
                                          format_number(json_get_number(host->figures, "refused")).text});
    putchar('\n');
    scols_print_table(table);
    if (count > HOSTS_SHOWN_MAX)
        printf("and %zu more\n", count - HOSTS_SHOWN_MAX);
}

static void print_tokens(const Summary *summary) {
    CLEANUP(strv_clear) Strv parts = {0};

    if (summary->issued)
        strv_take(&parts, xasprintf("%s issued", format_number(summary->issued).text));
    if (summary->revoked)
        strv_take(&parts, xasprintf("%s revoked", format_number(summary->revoked).text));
    if (summary->unconfirmed)
        strv_add(&parts, report_count(summary->unconfirmed, "unconfirmed revocation").text);
    if (summary->lapsing)
        strv_take(&parts, xasprintf("%s not revocable", format_number(summary->lapsing).text));
    if (summary->unrevoked)
        strv_take(&parts, xasprintf("%s to revoke", report_count(summary->unrevoked, "failure").text));
    if (summary->static_keys)
        strv_take(&parts,
                  xasprintf("%s, never revoked", report_count(summary->static_keys, "static key").text));

    AUTO_FREE char *counts = strv_join(&parts, ", ");
    if (summary->expiry_unknown)
        report_row("Tokens", "%s; one may work for an unknown time", counts);
    else if (*summary->last_expiry)
        report_row("Tokens", "%s; one may work until %s", counts, summary->last_expiry);
    else if (parts.count > 0)
        report_row("Tokens", "%s", counts);
}

void summary_print(const Summary *summary, bool refusals_only) {
    if (refusals_only) {
        printf("\n%s, for %s.\n", report_count(summary->refusals, "refusal").text,
               report_count(json_object_size(summary->hosts), "host").text);
        return;
    }
    if (summary->hosts)
        print_hosts(summary->hosts);
    putchar('\n');

    if (summary->runs > 1 || summary->ended > 1)
        report_row("Runs", "%s started, %s ended, %s failed", format_number(summary->runs).text,
                   format_number(summary->ended).text, format_number(summary->failed).text);
    report_row("Network", "%s sent, %s received, %s", format_size(summary->sent).text,
               format_size(summary->received).text, report_count(summary->refusals, "refusal").text);
    if (summary->rule_changes)
        report_row("Rules", "%s while alive", report_count(summary->rule_changes, "change").text);
    if (summary->asked)
        report_row("Approvals", "%s asked, %s approved, %s rejected", format_number(summary->asked).text,
                   format_number(summary->approved).text, format_number(summary->rejected).text);
    if (summary->input_tokens || summary->output_tokens)
        report_row("Model usage", "%s tokens in, %s out%s", format_number(summary->input_tokens).text,
                   format_number(summary->output_tokens).text,
                   summary->usage_estimated ? ", partly estimated" : "");
    if (summary->ssh_logins)
        report_row("SSH", "%s signed", report_count(summary->ssh_logins, "login").text);
    print_tokens(summary);
    if (summary->added || summary->modified || summary->deleted)
        report_row("Files", "%s added, %s modified, %s deleted", format_number(summary->added).text,
                   format_number(summary->modified).text, format_number(summary->deleted).text);
    if (summary->cache_reads || summary->cache_writes)
        report_row("Caches", "%s read, %s written", report_count(summary->cache_reads, "file").text,
                   format_number(summary->cache_writes).text);
    if (summary->memory_peak)
        report_row("Peak memory", "%s", format_size(summary->memory_peak).text);
    if (summary->cpu_usec)
        report_row("CPU", "%s", format_duration(summary->cpu_usec).text);
}

void summary_add_to_run(Summary *summary, json_t *entry) {
    const char *invocation = json_get_string(entry, "UNITBOX_INVOCATION");

    if (!summary->by_run)
        summary->by_run = must(json_object());
    json_t *first = json_object_get(summary->by_run, invocation);
    if (!first)
        json_object_set(summary->by_run, invocation, first = entry);
    json_put_number(first, "events",
                    json_get_number(first, "events") + MAX(audit_number(entry, "UNITBOX_COUNT"), 1));
}

void summary_print_runs(const Summary *summary, bool local) {
    const char *invocation;
    json_t *first;

    if (!summary->by_run)
        return;

    CLEANUP(scols_unref_tablep)
    struct libscols_table *table = table_new(
        (const char *[]){"RUN", "INVOCATION", "NODE", "CALLER", "TENANT", "EVENTS", "POLICY", NULL});
    json_object_foreach (summary->by_run, invocation, first) {
        const char *caller = json_get_string(first, "__CALLER");
        const struct passwd *account =
            caller && local ? getpwuid((uid_t)audit_number(first, "__CALLER")) : NULL;

        if (account)
            caller = account->pw_name;
        table_add(table, (const char *[]){json_get_string(first, "UNITBOX_RUN"), invocation,
                                          json_get_string(first, "_HOSTNAME") ?: "-", caller ?: "unknown",
                                          json_get_string(first, "UNITBOX_TENANT") ?: "-",
                                          format_number(json_get_number(first, "events")).text,
                                          json_get_string(first, "UNITBOX_POLICY") ?: "-"});
    }
    putchar('\n');
    scols_print_table(table);
}

void summary_clear(Summary *summary) {
    json_decref(summary->by_run);
    json_decref(summary->hosts);
}

uint64_t entries_missing(json_t *sequences, const json_t *entry) {
    const char *source = json_get_string(entry, "UNITBOX_SOURCE");
    if (!source)
        return 0;

    uint64_t number = audit_number(entry, "UNITBOX_SEQUENCE"),
             expected = json_get_number(sequences, source) + 1;
    json_put_number(sequences, source, number);
    return number > expected ? number - expected : 0;
}
