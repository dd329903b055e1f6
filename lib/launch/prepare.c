/* The first step of a launch: the checks, the run and the plan. */

#include <systemd/sd-id128.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/sha256.h"
#include "base/text.h"
#include "launch/access.h"
#include "launch/callers-files.h"
#include "launch/environment.h"
#include "launch/launch.h"
#include "launch/layers.h"
#include "launch/network-folders.h"
#include "launch/paths.h"
#include "launch/pnpm.h"
#include "launch/secrets.h"
#include "rules/name-servers.h"
#include "run/record.h"
#include "trust/trust.h"

#define COMMAND_SHOWN_MAX 200

char *launch_hash_policy(const Policy *policy) {
    AUTO_JSON json_t *description = policy_describe(policy);
    AUTO_FREE char *text = json_format(description);

    return sha256_hex(text, strlen(text));
}

static char *copy_or_null(const char *text) {
    return text ? xstrdup(text) : NULL;
}

static int describe_run(Launch *launch) {
    const RunRequest *request = launch->request;
    const Policy *policy = launch->policy;
    AUTO_FREE char *words = strv_join(&request->command, " ");
    AUTO_FREE char *command = policy_hide_in_command(policy, words, COMMAND_SHOWN_MAX);
    sd_id128_t id;

    int r = sd_id128_randomize(&id);
    if (r < 0)
        return fail(r, "cannot make a random ID: %m");

    Run *run = launch->run = run_new();
    run->invocation = xstrdup(SD_ID128_TO_STRING(id));
    run->name = request->name ? xstrdup(request->name) : xstrndup(run->invocation, 8);
    run->caller = caller_copy(request->caller);
    run->policy = xstrdup(policy->name);
    run->policy_hash = launch_hash_policy(policy);
    run->tenant = copy_or_null(policy->tenant);
    STRV_FOREACH (assignment, &policy->values)
        strv_add(&run->parameters, assignment);
    run->program = text_escape_bytes(
        words, strnlen(request->command.count > 0 ? request->command.items[0] : "", COMMAND_SHOWN_MAX));
    run->command = text_escape_bytes(command, strnlen(command, COMMAND_SHOWN_MAX));
    run->workspace = copy_or_null(launch->paths.workspace.path);
    STRV_FOREACH (path, &policy->filesystem.read_only)
        if (!path_in_callers_home(path))
            strv_add(&run->read_only, path);
    run->nested_sandbox = policy->process.nested_sandbox;
    run->detached = streams_are_detached(request->streams);
    run->started = now_usec(CLOCK_REALTIME);
    return 0;
}

/* A run that continues another may leave the workspace to that one. */
static int open_workspace(Launch *launch, const Run *earlier) {
    ResolvedPath *workspace = &launch->paths.workspace;
    const Caller *caller = launch->request->caller;

    if (earlier && !workspace->path) {
        int r = access_open_workspace(caller, earlier->workspace, workspace);
        if (r < 0)
            return r;
    }
    if (!workspace->path)
        return 0;
    return paths_check_workspace(workspace->path, &workspace->st, caller->uid, &launch->secrets);
}

static int load_policy(Launch *launch, const Run *earlier) {
    RunRequest request = *launch->request;

    if (request.caller->uid == 0)
        return policy_load(&request.policy, &launch->policy);
    request.policy.workspace = earlier ? earlier->workspace : launch->paths.workspace.path;
    return access_load_policy(&request, &launch->policy);
}

/* Those that an own policy adds are read with its owner's rights. */
static int read_trusted_cas(Launch *launch) {
    const Policy *policy = launch->policy;
    const Strv *paths = &policy->network.trust_ca;
    CLEANUP(strv_clear) Strv callers = {0};
    AUTO_FREE char *sites = NULL, *added = NULL;

    if (!policy->owner)
        return trust_read_files(paths, policy->is_fixed, &launch->trust_ca);

    int r = trust_read_files(&policy->site->network.trust_ca, true, &sites);
    if (r < 0)
        return r;
    STRV_FOREACH (path, paths)
        if (!strv_contains(&policy->site->network.trust_ca, path))
            strv_add(&callers, path);
    caller_enter(launch->request->caller);
    r = trust_read_files(&callers, true, &added);
    caller_leave(launch->request->caller);
    if (r < 0)
        return r;
    launch->trust_ca = xasprintf("%s%s", sites, added);
    return 0;
}

/* With whose rights a ReadOnly= path is opened. */
static const Caller *find_opener(const Launch *launch, const char *path) {
    static const Caller root = {0};
    const Policy *policy = launch->policy;

    if (policy->owner && !strv_contains(&policy->site->filesystem.read_only, path))
        return launch->request->caller;
    return &root;
}

static int check_request(Launch *launch, const Run *earlier) {
    const RunRequest *request = launch->request;

    if (request->command.count == 0 && request->streams != STREAMS_JOURNAL)
        return fail(EINVAL, "no command to run; --detach alone keeps a sandbox for `unitbox exec`");
    if (request->name && !name_is_valid(request->name))
        return fail(EINVAL, "'%s' cannot name a run: use " NAME_RULE, request->name);

    int r = load_policy(launch, earlier);
    if (r < 0)
        return r;

    const Policy *policy = launch->policy;
    if (policy->tenant_needed_by && !request->pooled)
        return fail(EINVAL, "%s; name a tenant with --tenant", policy->tenant_needed_by);
    if (!request->pooled && (r = policy_require_values(policy)) < 0)
        return r;
    if ((r = environment_check(request, policy)) < 0 ||
        (r = secrets_locate(policy, request->pooled ? NULL : request->caller, &launch->secrets)) < 0 ||
        (r = read_trusted_cas(launch)) < 0)
        return r;
    if (!request->pooled && (r = secrets_add_given(policy, &request->secrets, &launch->secrets)) < 0)
        return r;
    STRV_FOREACH (path, &policy->filesystem.read_only) {
        CLEANUP(resolved_path_clear) ResolvedPath resolved = RESOLVED_PATH_INIT;

        if (path_in_callers_home(path))
            continue;
        if ((r = paths_open_read_only(path, find_opener(launch, path), &launch->secrets, &resolved)) < 0)
            return r;
        view_paths_add(&launch->paths, PATH_READ_ONLY, path, &resolved);
    }
    return open_workspace(launch, earlier);
}

int launch_prepare(Launch *launch, const RunRequest *request) {
    CLEANUP(run_freep) Run *earlier = NULL;
    int r = 0;

    *launch = (Launch){.request = request,
                       .paths = VIEW_PATHS_INIT,
                       .supervisor_fd = -1,
                       .paths_fd = -1,
                       .ends = CALLER_ENDS_INIT};

    if (request->workspace)
        r = access_open_workspace(request->caller, request->workspace, &launch->paths.workspace);
    if (r >= 0 && request->continues)
        r = layers_find_earlier(request, launch->paths.workspace.path, &earlier);
    if (r < 0 || (r = check_request(launch, earlier)) < 0 || (r = describe_run(launch)) < 0)
        return r;
    r = request->pooled ? 0 : callers_files_open(launch);
    if (r < 0)
        return r;
    if (launch->paths.workspace.path)
        launch->run->pnpm_store = pnpm_find_store(request->caller, &launch->paths.workspace);
    return layers_prepare(launch, earlier);
}

int launch_plan(Launch *launch) {
    unsigned systemd_version;

    int r = manager_get_version(&launch->manager, &systemd_version);
    if (r < 0)
        return r;

    PlanInput input = {
        .policy = launch->policy,
        .run = launch->run->name,
        .invocation = launch->run->invocation,
        .systemd_version = systemd_version,
        .pooled = launch->request->pooled,
        .secrets = &launch->secrets,
        .name_servers = name_servers_read(RESOLV_CONF),
        .network_folders = network_folders_find(),
        .workspace_device = launch->paths.workspace.st.st_dev,
        .needs_setgid = launch->needs_setgid,
        .journal_output = launch->request->pooled || launch->request->streams == STREAMS_JOURNAL,
    };
    plan_make(&input, &launch->plan);
    free(input.name_servers.items);
    strv_clear(&input.network_folders);
    return 0;
}

void launch_deinit(Launch *launch) {
    policy_free(launch->policy);
    secret_list_clear(&launch->secrets);
    free(launch->trust_ca);
    run_free(launch->run);
    manager_close(&launch->manager);
    plan_clear(&launch->plan);
    closep(&launch->supervisor_fd);
    closep(&launch->paths_fd);
    view_paths_clear(&launch->paths);
    image_config_clear(&launch->image);
    programs_clear(&launch->programs);
    caller_ends_clear(&launch->ends);
}
