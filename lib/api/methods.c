#include "api/methods.h"

#include <ctype.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "run/record.h"

static const Method methods[] = {
    {"Start", method_start,
     "command:L policy:s properties:l environment:l callerEnvironment:l name:s tenant:s workspace:s "
     "continues:s folder:s parameters:l secrets:l "
     "streams:s rows:i columns:i umask:i refusals:b dryRun:b warmOnly:b hex:b"},
    {"Exec", method_exec,
     "run:S command:L environment:l callerEnvironment:l folder:s timeout:i streams:s rows:i columns:i "
     "umask:i refusals:b hex:b"},
    {"Copy", method_copy, "run:S action:S paths:L umask:i hex:b"},
    {"Attach", method_attach, "run:S"},
    {"Pause", method_pause, "run:S"},
    {"Resume", method_resume, "run:S"},
    {"Publish", method_publish, "run:S port:I"},
    {"Logs", method_logs, "run:S follow:b", .streams = true, .waits = true},
    {"List", method_list, "all:b policy:s tenant:s policyState:b"},
    {"Status", method_status, "run:S"},
    {"Wait", method_wait, "run:S", .waits = true},
    {"Stop", method_stop, "run:S"},
    {"Allow", method_allow, "run:S rule:S credential:s"},
    {"Deny", method_deny, "run:S rule:S"},
    {"Reload", method_reload, "run:S"},
    {"Pending", method_pending, "follow:b", .streams = true, .waits = true},
    {"Approve", method_approve, "id:S"},
    {"Reject", method_reject, "id:S reason:s"},
    {"Audit", method_audit,
     "run:s policy:s tenant:s hosts:l paths:l matches:l since:i until:i refusals:b follow:b "
     "verify:b directory:s keys:s",
     .streams = true, .waits = true},
    {"OpenChanges", method_open_changes, "run:S paths:l hex:b"},
    {"Diff", method_diff, "run:S paths:l format:s includeIgnored:b hex:b"},
    {"Apply", method_apply,
     "run:S paths:l force:b includeWithheld:b includeIgnored:b branch:s hunks:l capture:i hex:b"},
    {"Discard", method_discard, "run:S"},
    {"Caches", method_caches, "name:s policy:s tenant:s clear:b"},
    {"Homes", method_homes, "policy:s tenant:s workspace:s caller:s clear:b paths:l"},
    {"SetSecret", method_set_secret, "name:S value:S"},
    {"RemoveSecret", method_remove_secret, "name:S"},
    {"Secrets", method_secrets, ""},
    {"Images", method_images, ""},
    {"Pools", method_pools, ""},
    {"Home", method_home, ""},
};

const Method *method_find(const char *name) {
    for (size_t i = 0; i < ELEMENTS(methods); i++)
        if (streq(methods[i].name, name))
            return &methods[i];
    return NULL;
}

static bool has_type(const json_t *value, char type) {
    json_t *item;
    size_t i;

    if (!value || json_is_null(value))
        return islower((unsigned char)type);
    json_array_foreach (value, i, item)
        if (!json_is_string(item))
            return false;

    switch (tolower((unsigned char)type)) {
    case 's':
        return json_is_string(value);
    case 'b':
        return json_is_boolean(value);
    case 'i':
        return json_is_integer(value) && json_integer_value(value) >= 0;
    default:
        return json_is_array(value);
    }
}

static int refuse_parameter(MethodCall *call, const char *name) {
    call->invalid_parameter = xstrdup(name);
    return fail(EINVAL, "the parameter '%s' is unknown, missing, of the wrong type or not UTF-8", name);
}

int method_run(const Method *method, MethodCall *call) {
    CLEANUP(strv_clear) Strv known = {0};
    const char *name;
    json_t *value;

    strv_split(&known, method->parameters);
    STRV_FOREACH (parameter, &known) {
        char *type = strchr(parameter, ':');
        *type++ = 0;
        if (!has_type(json_object_get(call->parameters, parameter), *type))
            return refuse_parameter(call, parameter);
    }
    /* A misspelt one may have been meant to restrict. */
    json_object_foreach (call->parameters, name, value)
        if (!strv_contains(&known, name))
            return refuse_parameter(call, name);
    return method->run(call);
}

int method_reply(MethodCall *call, json_t *body, const NamedFd *fds) {
    AUTO_JSON json_t *owned = must(body);
    return call->reply(call, owned, fds, false);
}

int method_find_run(const MethodCall *call, Run **ret_run) {
    return record_find(call->caller->uid, json_get_string(call->parameters, "run"), ret_run);
}

int method_get_list(const MethodCall *call, const char *name, Strv *ret) {
    bool hex = json_get_boolean(call->parameters, "hex");
    json_t *item;
    size_t i;

    json_array_foreach (json_object_get(call->parameters, name), i, item) {
        AUTO_FREE char *text = hex ? hex_decode(json_string_value(item)) : xstrdup(json_string_value(item));
        if (!text || (hex && 2 * strlen(text) != json_string_length(item)))
            return fail(EINVAL, "item %zu of '%s' is not hexadecimal, or holds a NUL", i, name);
        strv_take(ret, TAKE(text));
    }
    return 0;
}
