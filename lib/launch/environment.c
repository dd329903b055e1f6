#include "launch/environment.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "policy/ssh.h"
#include "run/places.h"
#include "trust/trust.h"

static bool assigns(const char *assignment, const char *name) {
    const char *rest = text_after(assignment, name);
    return rest && *rest == '=';
}

static void pass(const RunRequest *request, const char *name, Strv *environment) {
    for (char *const *entry = request->caller_environment; entry && *entry; entry++)
        if (assigns(*entry, name))
            strv_add(environment, *entry);
}

static bool any_assigns(const Strv *assignments, const char *name) {
    STRV_FOREACH (assignment, assignments)
        if (assigns(assignment, name))
            return true;
    return false;
}

int environment_check(const RunRequest *request, const Policy *policy) {
    for (size_t i = 0; i < policy->credentials.count; i++) {
        const Credential *credential = &policy->credentials.items[i];
        CLEANUP(strv_clear) Strv names = {0};

        credential_variables(credential, &names);
        STRV_FOREACH (name, &names)
            if (any_assigns(&request->environment, name) || any_assigns(&policy->process.environment, name) ||
                strv_contains(&policy->process.pass_environment, name))
                return fail(EINVAL, "%s is set by [Credential %s] (%s), so nothing else may set it", name,
                            credential->name, credential->origin);
    }
    return 0;
}

static void add_terminal(const RunRequest *request, Strv *environment) {
    if (!streams_have_terminal(request->streams))
        return;
    strv_add(environment, "TERM=dumb");
    pass(request, "TERM", environment);
    pass(request, "COLORTERM", environment);
}

Strv environment_make_extra(const RunRequest *request) {
    Strv environment = {0};

    add_terminal(request, &environment);
    STRV_FOREACH (assignment, &request->environment)
        strv_add(&environment, assignment);
    return environment;
}

Strv environment_make(const RunRequest *request, const Policy *policy, const Strv *of_image, const Run *run) {
    Strv environment = {0};

    strv_add(&environment, "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
    strv_add(&environment, "LANG=C.UTF-8");
    /* An image's own folder for temporary files is read-only in a run, or is covered by its /tmp. */
    STRV_FOREACH (assignment, of_image)
        if (!assigns(assignment, "TMPDIR"))
            strv_add(&environment, assignment);
    strv_add(&environment, "HOME=" AGENT_HOME);
    strv_add(&environment, "USER=" AGENT_USER);
    strv_add(&environment, "LOGNAME=" AGENT_USER);
    strv_take(&environment, xasprintf("UNITBOX_RUN=%s", run->name));
    add_terminal(request, &environment);
    /* A repository above the workspace is another mount. */
    if (request->workspace || request->continues)
        strv_add(&environment, "GIT_DISCOVERY_ACROSS_FILESYSTEM=1");
    /* The first is read up to pnpm 10, the second from 11 on. */
    if (run->pnpm_store) {
        strv_take(&environment, xasprintf("npm_config_store_dir=%s", run->pnpm_store));
        strv_take(&environment, xasprintf("pnpm_config_store_dir=%s", run->pnpm_store));
    }
    trust_add_variables(&environment);
    if (policy_count_ssh_keys(policy) > 0)
        strv_add(&environment, SSH_VARIABLE "=" SSH_SOCKET);

    STRV_FOREACH (assignment, &policy->process.environment)
        strv_add(&environment, assignment);
    STRV_FOREACH (passed, &policy->process.pass_environment)
        pass(request, passed, &environment);
    STRV_FOREACH (assignment, &request->environment)
        strv_add(&environment, assignment);
    return environment;
}
