#include "launch/source.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "launch/access.h"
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

int source_load(const Run *run, Policy **ret) {
    CLEANUP(policy_freep) Policy *policy = NULL;
    CLEANUP(source_clear) Source source = {0};

    int r = source_read(run, &source);
    if (r < 0)
        return r;
    if (path_is_within(source.policy, "/proc") ||
        (path_is_within(source.policy, "/dev") && !path_is_within(source.policy, "/dev/shm")))
        return fail(ESPIPE, "its policy came from %s, which cannot be read again", source.policy);

    /* An own policy's name has its owner's number, and no installed one has such a name. */
    r = access_reload_policy(&(PolicySource){source.policy, source.properties, run->tenant,
                                             .values = run->parameters, .folder = source.folder,
                                             .workspace = run->workspace, .is_read_again = true},
                             &run->caller, run->caller.uid != 0 && strchr(run->policy, '@'), &policy);
    if (r < 0)
        return r;
    if (policy->tenant_needed_by)
        return fail(EINVAL, "%s, and the run has no tenant", policy->tenant_needed_by);
    r = policy_require_values(policy);
    if (r >= 0)
        *ret = TAKE(policy);
    return r;
}
