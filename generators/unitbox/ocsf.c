/* Each kind of entry is one class of OCSF 1.6.0, with the profiles "host" and "security_control". The entry's
 * own fields go along in "unmapped", so that nothing is lost. */

#include "ocsf.h"

#include <syslog.h>

#include "audit/reader.h"
#include "base/alloc.h"
#include "base/quantity.h"
#include "base/sha256.h"
#include "base/text.h"
#include "config.h"

typedef struct Named {
    int id;
    const char *name;
} Named;

#define OTHER 99

static const Named system_category = {1, "System Activity"}, network_category = {4, "Network Activity"},
                   application_category = {6, "Application Activity"};

static const char *field(const json_t *entry, const char *name) {
    char key[64];

    snprintf(key, sizeof(key), "UNITBOX_%s", name);
    return json_get_string(entry, key);
}

static bool field_is(const json_t *entry, const char *name, const char *value) {
    return streq(field(entry, name) ?: "", value);
}

/* NULL if the entry lacks it, which json_pack() leaves out with "o*". */
static json_t *integer(const json_t *entry, const char *name) {
    const char *text = field(entry, name);

    return text ? json_integer(strtoll(text, NULL, 10)) : NULL;
}

/* The policy let it through, and the server or the way there failed. */
static bool is_undelivered(const json_t *entry) {
    return field_is(entry, "EVENT", "request-deny") && field_is(entry, "STATUS", "502");
}

static bool is_refusal(const json_t *entry) {
    return text_ends_with(field(entry, "EVENT"), "-deny") || field_is(entry, "RESULT", "rejected");
}

/* Takes `members`. */
static void merge(json_t *event, json_t *members) {
    json_object_update_new(event, must(members));
}

static void classify(json_t *event, Named category, Named class, Named activity) {
    AUTO_FREE char *type = xasprintf("%s: %s", class.name, activity.id == OTHER ? "Other" : activity.name);

    merge(event, json_pack("{si, ss, si, ss, si, ss, si, ss}", "category_uid", category.id, "category_name",
                           category.name, "class_uid", class.id, "class_name", class.name, "activity_id",
                           activity.id, "activity_name", activity.name, "type_uid",
                           class.id * 100 + activity.id, "type_name", type));
}

static json_t *run_endpoint(const json_t *entry) {
    return json_pack("{ss, ss}", "name", field(entry, "RUN"), "uid", field(entry, "INVOCATION"));
}

static json_t *server_endpoint(const json_t *entry) {
    return json_pack("{ss, ss*, so*}", "hostname", field(entry, "HOST") ?: ".", "ip", field(entry, "ADDRESS"),
                     "port", integer(entry, "PORT"));
}

static void add_endpoints(json_t *event, const json_t *entry) {
    merge(event,
          json_pack("{so, so}", "src_endpoint", run_endpoint(entry), "dst_endpoint", server_endpoint(entry)));
}

/* Of a connection to a published port, the run is the server. */
static void add_published_endpoints(json_t *event, const json_t *entry) {
    const char *peer = field(entry, "PEER_UID");
    json_t *owner = text_only(peer, ASCII_DIGITS) ? json_pack("{ss}", "uid", peer) : NULL;
    json_t *server = run_endpoint(entry);

    merge(server, json_pack("{so*}", "port", integer(entry, "PORT")));
    merge(event, json_pack("{s{ss, so*}, so}", "src_endpoint", "hostname", "localhost", "owner", owner,
                           "dst_endpoint", server));
}

static void map_process(json_t *event, const json_t *entry) {
    bool begins = field_is(entry, "EVENT", "start") || field_is(entry, "STATE", "started");
    const char *command = field(entry, "COMMAND_ID");
    AUTO_FREE char *uid = xasprintf("%s%s%s", field(entry, "INVOCATION"), command ? "/" : "", command ?: "");

    classify(event, system_category, (Named){1007, "Process Activity"},
             begins ? (Named){1, "Launch"} : (Named){2, "Terminate"});
    merge(event, json_pack("{s{ss, ss*}, so*}", "process", "uid", uid, "name", field(entry, "PROGRAM"),
                           "exit_code", integer(entry, "STATUS")));
}

static void map_dns(json_t *event, const json_t *entry) {
    classify(event, network_category, (Named){4003, "DNS Activity"}, (Named){1, "Query"});
    merge(event, json_pack("{s{ss}, so}", "query", "hostname", field(entry, "HOST") ?: ".", "src_endpoint",
                           run_endpoint(entry)));
}

static void map_connection(json_t *event, const json_t *entry) {
    bool closed = field(entry, "BYTES_SENT");
    Named activity = closed ? (Named){2, "Close"} : (Named){1, "Open"};

    classify(event, network_category, (Named){4001, "Network Activity"},
             is_refusal(entry) ? (Named){5, "Refuse"} : activity);
    const char *out = "BYTES_SENT", *in = "BYTES_RECEIVED";

    if (field(entry, "PEER_UID")) {
        add_published_endpoints(event, entry);
        out = "BYTES_RECEIVED";
        in = "BYTES_SENT";
    } else
        add_endpoints(event, entry);
    if (closed)
        merge(event, json_pack("{s{so*, so*}}", "traffic", "bytes_out", integer(entry, out), "bytes_in",
                               integer(entry, in)));
}

static void map_statement(json_t *event, const json_t *entry) {
    const char *path = field(entry, "PATH") ?: "/", *statement = field(entry, "STATEMENT");

    classify(event, application_category, (Named){6005, "Datastore Activity"}, (Named){4, "Query"});
    add_endpoints(event, entry);
    merge(event, json_pack("{s{ss, si}}", "database", "name", path + (*path == '/'), "type_id", 1));
    if (!statement)
        return;

    /* A query must have a name or an ID. */
    AUTO_FREE char *uid = sha256_hex(statement, strlen(statement));
    merge(event, json_pack("{s{ss, ss}}", "query_info", "uid", uid, "query_string", statement));
}

static void map_request(json_t *event, const json_t *entry) {
    /* In the order of their activities, from 1. */
    static const struct {
        const char *method, *activity;
    } methods[] = {{"CONNECT", "Connect"}, {"DELETE", "Delete"},   {"GET", "Get"},
                   {"HEAD", "Head"},       {"OPTIONS", "Options"}, {"POST", "Post"},
                   {"PUT", "Put"},         {"TRACE", "Trace"},     {"PATCH", "Patch"}};
    Named activity = {OTHER, field(entry, "METHOD") ?: "Other"};
    const char *method = NULL;

    if (field_is(entry, "METHOD", "SQL") && field_is(entry, "SCHEME", "postgres")) {
        map_statement(event, entry);
        return;
    }
    for (size_t i = 0; i < ELEMENTS(methods); i++)
        if (field_is(entry, "METHOD", methods[i].method)) {
            method = methods[i].method;
            activity = (Named){(int)i + 1, methods[i].activity};
        }
    classify(event, network_category, (Named){4002, "HTTP Activity"}, activity);
    add_endpoints(event, entry);

    json_t *url = NULL;
    if (field(entry, "PATH"))
        url = json_pack("{ss*, ss*, so*, ss}", "scheme", field(entry, "SCHEME"), "hostname",
                        field(entry, "HOST"), "port", integer(entry, "PORT"), "path", field(entry, "PATH"));
    merge(event, json_pack("{s{ss*, so*}}", "http_request", "http_method", method, "url", url));
    if (field(entry, "STATUS"))
        merge(event, json_pack("{s{so}}", "http_response", "code", integer(entry, "STATUS")));
}

static void map_file(json_t *event, const json_t *entry) {
    const char *path = field(entry, "PATH"), *slash = strrchr(path, '/');
    bool gone = field_is(entry, "RESULT", "deleted") || field_is(entry, "RESULT", "cleared");
    Named activity = gone ? (Named){4, "Delete"} : (Named){3, "Update"};

    classify(event, system_category, (Named){1001, "File System Activity"},
             field_is(entry, "EVENT", "cache-read") ? (Named){2, "Read"} : activity);
    merge(event, json_pack("{s{ss, ss, si, so*}}", "file", "name", slash ? slash + 1 : path, "path", path,
                           "type_id", 0, "size", integer(entry, "BYTES")));
}

static void add_resource(json_t *event, const char *type, const char *name) {
    if (!name)
        return;
    if (!json_object_get(event, "resources"))
        json_object_set_new(event, "resources", json_array());
    json_array_append_new(json_object_get(event, "resources"),
                          json_pack("{ss, ss}", "name", name, "type", type));
}

/* What was done to or by unitbox itself. */
static void map_operation(json_t *event, const json_t *entry) {
    const char *name = field(entry, "EVENT");
    Named activity = {OTHER, name};
    json_t *path;
    size_t i;

    if (streq(name, "token-issue"))
        activity = (Named){1, "Create"};
    else if (streq(name, "home-read"))
        activity = (Named){2, "Read"};
    else if (streq(name, "token-revoke") || field_is(entry, "RESULT", "discarded") ||
             field_is(entry, "RESULT", "cleared"))
        activity = (Named){4, "Delete"};
    else if (streq(name, "policy-change") || streq(name, "apply"))
        activity = (Named){3, "Update"};
    classify(event, application_category, (Named){6003, "API Activity"}, activity);
    merge(event, json_pack("{s{ss}, so}", "api", "operation", field(entry, "ACTION") ?: name, "src_endpoint",
                           run_endpoint(entry)));
    if (field(entry, "HOST"))
        json_object_set_new(event, "dst_endpoint", server_endpoint(entry));
    add_resource(event, "credential", field(entry, "CREDENTIAL"));
    add_resource(event, "home", field(entry, "HOME"));
    /* With a host, it is a URL's. */
    if (field(entry, "HOST"))
        return;
    add_resource(event, "file", field(entry, "PATH"));
    json_array_foreach (json_object_get(entry, "UNITBOX_PATH"), i, path)
        add_resource(event, "file", json_string_value(path));
}

static void map_class(json_t *event, const json_t *entry) {
    static const struct {
        const char *event;
        void (*map)(json_t *event, const json_t *entry);
    } classes[] = {
        {"start", map_process},   {"exit", map_process},       {"exec", map_process},
        {"dns-deny", map_dns},    {"connect", map_connection}, {"connect-deny", map_connection},
        {"request", map_request}, {"reply", map_request},      {"request-deny", map_request},
    };

    for (size_t i = 0; i < ELEMENTS(classes); i++)
        if (field_is(entry, "EVENT", classes[i].event)) {
            classes[i].map(event, entry);
            return;
        }
    if ((field(entry, "CACHE") || field(entry, "HOME")) && field(entry, "PATH"))
        map_file(event, entry);
    else
        map_operation(event, entry);
}

static void add_outcome(json_t *event, const json_t *entry) {
    bool refused = is_refusal(entry);
    bool failed = refused || field_is(entry, "RESULT", "failed") || field(entry, "SQLSTATE") ||
                  (field(entry, "METHOD") && audit_number(entry, "UNITBOX_STATUS") >= 400);
    /* A request with a credential is audited before it is sent. */
    bool open = field_is(entry, "EVENT", "ask") ||
                ((field_is(entry, "EVENT", "request") || field_is(entry, "EVENT", "reply")) &&
                 !field(entry, "STATUS") && !field(entry, "ROWS"));
    Named status = open ? (Named){0, "Unknown"} : (Named){1, "Success"};
    Named severity =
        audit_number(entry, "PRIORITY") <= LOG_NOTICE ? (Named){2, "Low"} : (Named){1, "Informational"};

    if (failed)
        status = (Named){2, "Failure"};
    merge(event, json_pack("{si, ss, si, ss, ss*, ss*}", "severity_id", severity.id, "severity",
                           severity.name, "status_id", status.id, "status", status.name, "status_code",
                           field(entry, "SQLSTATE") ?: field(entry, "STATUS"), "status_detail",
                           field(entry, "REASON") ?: field(entry, "CAUSE")));
    if (!field_is(entry, "EVENT", "ask") && !is_undelivered(entry))
        merge(event, json_pack("{si, ss, si, ss}", "action_id", refused ? 2 : 1, "action",
                               refused ? "Denied" : "Allowed", "disposition_id", refused ? 2 : 1,
                               "disposition", refused ? "Blocked" : "Allowed"));
}

static void add_origin(json_t *event, const json_t *entry) {
    /* Whoever approved, applied or entered, else whoever started the run. */
    const char *user = field(entry, "CALLER") ?: json_get_string(entry, "__CALLER");
    json_t *actor =
        json_pack("{ss, s{ss}, so*}", "app_name", field(entry, "RUN"), "session", "uid",
                  field(entry, "INVOCATION"), "user", user ? json_pack("{ss}", "uid", user) : NULL);
    json_t *metadata = json_pack(
        "{ss, s{ss, ss, ss}, s[ss], ss, ss, ss*, ss*, so*}", "version", "1.6.0", "product", "name", "unitbox",
        "vendor_name", "unitbox", "version", UNITBOX_VERSION, "profiles", "host", "security_control",
        "event_code", field(entry, "EVENT"), "correlation_uid", field(entry, "INVOCATION"), "tenant_uid",
        field(entry, "TENANT"), "log_name", field(entry, "SOURCE"), "sequence", integer(entry, "SEQUENCE"));

    merge(event, json_pack("{so, so, s{si, ss}, s{ss}}", "metadata", metadata, "actor", actor, "device",
                           "type_id", 0, "hostname", json_get_string(entry, "_HOSTNAME") ?: "localhost",
                           "policy", "name", field(entry, "POLICY") ?: ""));
}

static void print_event(json_t *entry) {
    AUTO_JSON json_t *event = must(json_pack(
        "{sI, ss, so*}", "time", (json_int_t)(audit_number(entry, "__REALTIME_TIMESTAMP") / USEC_PER_MSEC),
        "message", json_get_string(entry, "MESSAGE"), "count", integer(entry, "COUNT")));
    json_t *unmapped = must(json_object()), *value;
    const char *name;

    map_class(event, entry);
    add_outcome(event, entry);
    add_origin(event, entry);
    json_object_foreach (entry, name, value)
        if (text_after(name, "UNITBOX_"))
            json_object_set(unmapped, name, value);
    json_object_set_new(event, "unmapped", unmapped);
    json_dumpf(event, stdout, JSON_COMPACT | JSON_ENSURE_ASCII);
    putchar('\n');
}

void ocsf_print(json_t *entry) {
    json_t *paths = json_object_get(entry, "UNITBOX_PATH"), *path;
    size_t i;

    if (!json_is_array(paths) || !field(entry, "HOST")) {
        print_event(entry);
        return;
    }
    /* An event has one URL. */
    AUTO_JSON json_t *one = must(json_copy(entry));
    json_object_del(one, "UNITBOX_COUNT");
    json_array_foreach (paths, i, path) {
        json_object_set(one, "UNITBOX_PATH", path);
        print_event(one);
    }
}
