#include "launch/source.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "launch/access.h"
#include "launch/allowance.h"
#include "run/live.h"

typedef struct Source {
    char *policy, *folder;
    Strv properties;
} Source;

static const Schema source_schema =
    SCHEMA(Source, FIELD(Source, policy, REQUIRED), FIELD(Source, folder, REQUIRED),
           FIELD(Source, properties, OPTIONAL));

static void source_clear(Source *source) {
    codec_clear(&source_schema, source);
}

static char *source_path(const Run *run) {
    return xasprintf(LIVE_DIR "/%s" LIVE_SOURCE_SUFFIX, run->invocation);
}

int source_write(const Run *run, const PolicySource *source) {
    bool installed = policy_is_installed_name(source->policy);

    if (installed && streq(source->policy, run->policy) && source->properties.count == 0)
        return 0;

    AUTO_FREE char *current = getcwd(NULL, 0), *path = source_path(run);
    AUTO_FREE char *folder = xstrdup(source->folder ?: current ?: "/");
    AUTO_FREE char *policy = installed || source->policy[0] == '/'
                                 ? xstrdup(source->policy)
                                 : xasprintf("%s/%s", folder, source->policy);
    AUTO_JSON json_t *body = must(json_object());

    int r = codec_encode(&source_schema, &(Source){policy, folder, source->properties}, &(Message){body});
    if (r < 0)
        return r;
    AUTO_FREE char *text = json_format(body);
    return file_write(AT_FDCWD, path, 0600, text, strlen(text));
}

static int source_read(const Run *run, Source *ret) {
    AUTO_FREE char *path = source_path(run);
    AUTO_JSON json_t *body = NULL;

    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT) {
        ret->policy = xstrdup(run->policy);
        return 0;
    }
    if (fd < 0)
        return fail(errno, "cannot open %s: %m", path);
    int r = json_read_fd(fd, &body);
    return r < 0 ? r : codec_decode(&source_schema, &(Message){body}, ret);
}

/* For a policy that the caller cannot load: tells one that was taken from it from one that is broken. */
static int check_withdrawn(const RunRequest *request) {
    const PolicySource plain = {request->policy.policy, .tenant = request->policy.tenant};
    CLEANUP(policy_freep) Policy *policy = NULL;
    const Caller *caller = request->caller;

    if (policy_is_missing(plain.policy))
        return fail(EKEYREVOKED, "policy %s is gone", plain.policy);
    if (caller->uid == 0 || policy_load(&plain, &policy) < 0)
        return 0;
    if (!access_names_caller(&policy->allow_users, &policy->allow_groups, caller))
        return fail(EKEYREVOKED, "policy %s no longer names user %u", plain.policy, caller->uid);
    if (plain.tenant && allowance_check_tenant(caller, plain.tenant) == -EPERM)
        return fail(EKEYREVOKED, "user %u may no longer act for tenant %s", caller->uid, plain.tenant);
    return 0;
}

static int load(RunRequest *request, Policy **ret) {
    if (request->caller->uid == 0)
        return policy_load(&request->policy, ret);

    int r = access_load_policy(request, ret);
    if (r >= 0 || request->policy.properties.count == 0)
        return r;
    /* A limit that the caller had lowered may be above the policy's by now. That must not keep a reload off.
     */
    request->policy.properties = (Strv){0};
    return access_load_policy(request, ret);
}

int source_load(const Run *run, Policy **ret) {
    CLEANUP(policy_freep) Policy *policy = NULL;
    CLEANUP(source_clear) Source source = {0};

    int r = source_read(run, &source);
    if (r < 0)
        return r;
    if (path_is_within(source.policy, "/dev") && !path_is_within(source.policy, "/dev/shm"))
        return fail(ESPIPE, "its policy came from %s, which cannot be read again", source.policy);

    RunRequest request = {
        {source.policy, source.properties, run->tenant, .values = run->parameters, .folder = source.folder},
        .caller = &run->caller};
    r = load(&request, &policy);
    if (r < 0) {
        AUTO_FREE char *reason = xstrdup(failure_message());
        return check_withdrawn(&request) ?: fail(EINVAL, "%s", reason);
    }
    if (policy->tenant_needed_by)
        return fail(EINVAL, "%s, and the run has no tenant", policy->tenant_needed_by);
    r = policy_require_values(policy);
    if (r >= 0)
        *ret = TAKE(policy);
    return r;
}
