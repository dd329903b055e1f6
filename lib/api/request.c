#include "api/request.h"

#include <sys/stat.h>

#include "api/api.h"
#include "api/methods.h"
#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"

void call_request_clear(CallRequest *request) {
    strv_clear(&request->request.command);
    strv_clear(&request->request.environment);
    strv_clear(&request->request.policy.properties);
    strv_clear(&request->request.policy.values);
    STRV_FOREACH (secret, &request->request.secrets)
        explicit_bzero(secret, strlen(secret));
    strv_clear(&request->request.secrets);
    strv_clear(&request->caller_environment);
}

static int read_streams(const char *name, Streams *ret) {
    static const char *const names[] = {
        [STREAMS_PIPES] = "pipes",
        [STREAMS_MERGED_PIPES] = "merged",
        [STREAMS_TERMINAL] = "terminal",
        [STREAMS_JOURNAL] = "journal",
        [STREAMS_DETACHED_TERMINAL] = "detached_terminal",
    };

    for (size_t i = 0; i < ELEMENTS(names); i++)
        if (streq(name ?: "pipes", names[i])) {
            *ret = (Streams)i;
            return 0;
        }
    return fail(EINVAL, "'%s' is none of pipes, merged, terminal, journal and detached_terminal", name);
}

int call_request_read(const MethodCall *call, CallRequest *ret) {
    const json_t *given = call->parameters;
    RunRequest *request = &ret->request;

    *request = (RunRequest){
        .policy = {json_get_string(given, "policy") ?: "default", .tenant = json_get_string(given, "tenant")},
        .caller = call->caller,
        .name = json_get_string(given, "name"),
        .workspace = json_get_string(given, "workspace"),
        .continues = json_get_string(given, "continues"),
        .warm_only = json_get_boolean(given, "warmOnly"),
        .wants_refusals = json_get_boolean(given, "refusals"),
        .umask = json_is_integer(json_object_get(given, "umask"))
                     ? json_get_number(given, "umask") & ACCESSPERMS
                     : API_DEFAULT_UMASK,
        .window = {(unsigned short)json_get_number(given, "rows"),
                   (unsigned short)json_get_number(given, "columns")},
    };
    int r = read_streams(json_get_string(given, "streams"), &request->streams);
    if (r < 0 || (r = method_get_list(call, "command", &request->command)) < 0 ||
        (r = method_get_list(call, "properties", &request->policy.properties)) < 0 ||
        (r = method_get_list(call, "parameters", &request->policy.values)) < 0 ||
        (r = method_get_list(call, "secrets", &request->secrets)) < 0 ||
        (r = method_get_list(call, "environment", &request->environment)) < 0 ||
        (r = method_get_list(call, "callerEnvironment", &ret->caller_environment)) < 0)
        return r;
    request->caller_environment = ret->caller_environment.items;

    STRV_FOREACH (assignment, &request->environment) {
        AUTO_FREE char *name = xstrndup(assignment, strcspn(assignment, "="));
        if (!variable_name_is_valid(name) || !assignment[strlen(name)])
            return fail(EINVAL, "'%s' is not a variable's name, followed by =", name);
    }
    if (call->remote && request->workspace && request->workspace[0] != '/')
        return fail(EINVAL, "the workspace must be an absolute path");
    return 0;
}

int method_reply_with_ends(MethodCall *call, json_t *body, const CallerEnds *ends) {
    return method_reply(call, body,
                        (NamedFd[]){{"control", ends->control_fd},
                                    {"stdin", ends->stdin_fd},
                                    {"stdout", ends->stdout_fd},
                                    {"stderr", ends->stderr_fd},
                                    {NULL}});
}
