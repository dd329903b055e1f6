#include "launch/claim.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "launch/environment.h"
#include "launch/refresh-tokens.h"
#include "launch/secrets.h"
#include "run/places.h"

static int describe_command(Launch *launch, Claim *claim) {
    const RunRequest *request = launch->request;
    CLEANUP(strv_clear)
    Strv environment = environment_make(request, launch->policy, &launch->image.environment, launch->run);
    const char *folder = launch->run->workspace ?: launch->image.folder;

    programs_add_variables(&launch->programs, &environment);
    int r = command_prepare(request, &environment, folder ?: AGENT_HOME, &claim->command, &claim->control_fd,
                            &launch->ends);
    if (request->streams == STREAMS_JOURNAL)
        claim->output_fd = take_fd(&launch->ends.stdout_fd);
    return r;
}

static int describe_view(Launch *launch, StageClaim *stage) {
    stage->new_limits = launch->new_limits;
    stage->workspace_fd = take_fd(&launch->paths.workspace.fd);
    stage->record_fd = run_to_memfd(launch->run);
    if (stage->record_fd < 0)
        return stage->record_fd;
    stage->settings_fd = policy_to_memfd(launch->policy, NULL);
    if (stage->settings_fd < 0)
        return stage->settings_fd;
    return launch->paths.n_others > 0 ? channel_pair(&launch->paths_fd, &stage->read_only_fd) : 0;
}

static int describe_helpers(Launch *launch, Claim *claim) {
    static const char *const sections[] = {"Policy", "Limits", "Network", "Credential", "Budget", NULL};

    claim->proxy_secrets = secrets_take(&launch->secrets, READER_PROXY);
    claim->token_secrets = secrets_take(&launch->secrets, READER_TOKEN);
    claim->ssh_secrets = secrets_take(&launch->secrets, READER_SSH);
    int r = refresh_tokens_open(launch->policy, launch->request->caller, &claim->token_secrets);
    if (r < 0)
        return r;
    claim->helper_settings_fd = policy_to_memfd(launch->policy, sections);
    if (claim->helper_settings_fd < 0)
        return claim->helper_settings_fd;
    claim->trust_ca_fd = memfd_from(launch->trust_ca, strlen(launch->trust_ca));
    return claim->trust_ca_fd < 0 ? claim->trust_ca_fd : 0;
}

int claim_prepare(Launch *launch, Claim *ret) {
    const Limits *limits = &launch->policy->limits;

    *ret = (Claim){
        .has_network = policy_has_network(launch->policy),
        .has_command = launch->request->command.count > 0,
        .publishes = launch->policy->network.published.count > 0,
        .idle_max_usec = limits->idle_max_usec,
        .keeps_changes = launch_keeps_changes(launch),
        .runtime_max_usec = limits->runtime_max_usec,
        .memory_max = limits->memory_max,
        .tasks_max = limits->tasks_max,
        .scratch_max = limits->scratch_max,
    };
    int r = describe_command(launch, ret);
    if (r < 0)
        return r;
    r = describe_view(launch, &ret->stage);
    if (r < 0)
        return r;
    return describe_helpers(launch, ret);
}

int claim_submit(Launch *launch, Claim *claim) {
    int r = claim_send(launch->supervisor_fd, claim);
    claim_clear(claim);
    if (r < 0)
        return fail_context(r, "cannot reach the run's supervisor; see journalctl -u unitbox-supervisor-%s",
                            launch->run->name);
    /* If this fails, the overlay stage does too, and the run ends the usual way. */
    view_paths_send(&launch->paths, launch->paths_fd);
    closep(&launch->paths_fd);
    return 0;
}
