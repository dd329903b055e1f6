#include "ipc/messages.h"

#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fail.h"

const Schema ping_schema = SCHEMA(Ping, FIELD(Ping, reply, REQUIRED));

const Schema failure_schema =
    SCHEMA(Failure, FIELD(Failure, reason, REQUIRED), FIELD(Failure, is_symptom, OPTIONAL));

const Schema supervisor_setup_schema = SCHEMA(
    SupervisorSetup, FIELD(SupervisorSetup, run, REQUIRED), FIELD(SupervisorSetup, invocation, REQUIRED),
    FIELD(SupervisorSetup, pooled, REQUIRED), FIELD(SupervisorSetup, proxy_unit, REQUIRED),
    FIELD(SupervisorSetup, start_proxy, REQUIRED), FIELD(SupervisorSetup, init_fd, REQUIRED),
    FIELD(SupervisorSetup, stage_fd, REQUIRED), FIELD(SupervisorSetup, proxy_fd, REQUIRED),
    FIELD(SupervisorSetup, proxy_input_fd, REQUIRED), FIELD(SupervisorSetup, token_fd, OPTIONAL),
    FIELD(SupervisorSetup, cache_fd, OPTIONAL), FIELD(SupervisorSetup, ssh_fd, OPTIONAL));

const Schema init_setup_schema =
    SCHEMA(InitSetup, FIELD(InitSetup, nested_sandbox, REQUIRED), FIELD(InitSetup, full_ptrace, REQUIRED),
           FIELD(InitSetup, stage_fd, REQUIRED));

const Schema stage_setup_schema =
    SCHEMA(StageSetup, FIELD(StageSetup, pooled, REQUIRED), FIELD(StageSetup, keeps_changes, REQUIRED),
           FIELD(StageSetup, settings_fd, REQUIRED), FIELD(StageSetup, base, OPTIONAL),
           FIELD(StageSetup, base_fd, OPTIONAL), FIELD(StageSetup, init_fd, REQUIRED));

const Schema stage_files_schema = SCHEMA(StageFiles, FIELD(StageFiles, files_fd, REQUIRED));

const Schema authority_schema =
    SCHEMA(Authority, FIELD(Authority, key, REQUIRED), FIELD(Authority, certificate, REQUIRED));

const Schema init_ready_schema = SCHEMA(InitReady, FIELD(InitReady, pid, REQUIRED));

const Schema stage_ready_schema =
    SCHEMA(StageReady, FIELD(StageReady, uid, REQUIRED), FIELD(StageReady, gid, REQUIRED),
           FIELD(StageReady, cgroup, REQUIRED), FIELD(StageReady, init_pid, REQUIRED),
           FIELD(StageReady, init_fd, REQUIRED), FIELD(StageReady, stage_pid, REQUIRED),
           FIELD(StageReady, stage_fd, REQUIRED), FIELD(StageReady, scratch_fd, REQUIRED),
           FIELD(StageReady, loop_fd, REQUIRED), FIELD(StageReady, network_fd, REQUIRED),
           FIELD(StageReady, listeners, REQUIRED), FIELD(StageReady, mount_fds, REQUIRED));

const Schema secrets_schema = SCHEMA(Secrets, FIELD(Secrets, ids, REQUIRED), FIELD(Secrets, fds, REQUIRED));

const Schema command_schema = SCHEMA(
    Command, FIELD(Command, is_copy, REQUIRED), FIELD(Command, wants_refusals, OPTIONAL),
    FIELD(Command, keeps_orphans, REQUIRED), FIELD(Command, extra_environment_fd, OPTIONAL),
    FIELD(Command, id, REQUIRED), FIELD(Command, arguments_fd, REQUIRED),
    FIELD(Command, environment_fd, REQUIRED), FIELD(Command, placeholders, REQUIRED),
    FIELD(Command, folder, REQUIRED), FIELD(Command, umask, REQUIRED), FIELD(Command, terminal, REQUIRED),
    FIELD(Command, rows, REQUIRED), FIELD(Command, columns, REQUIRED), FIELD(Command, stdin_fd, OPTIONAL),
    FIELD(Command, stdout_fd, OPTIONAL), FIELD(Command, stderr_fd, OPTIONAL),
    FIELD(Command, exec_fd, OPTIONAL));

const Schema stage_claim_schema =
    SCHEMA(StageClaim, FIELD(StageClaim, record_fd, REQUIRED), FIELD(StageClaim, settings_fd, REQUIRED),
           FIELD(StageClaim, workspace_fd, OPTIONAL), FIELD(StageClaim, read_only_fd, OPTIONAL),
           FIELD(StageClaim, new_limits, REQUIRED), FIELD(StageClaim, cache_fd, OPTIONAL),
           FIELD(StageClaim, progress_fd, OPTIONAL), FIELD(StageClaim, ssh_fd, OPTIONAL));

const Schema host_path_schema =
    SCHEMA(HostPath, FIELD(HostPath, use, REQUIRED), FIELD(HostPath, named, REQUIRED),
           FIELD(HostPath, path, REQUIRED), FIELD(HostPath, fd, OPTIONAL), FIELD(HostPath, in_home, OPTIONAL),
           FIELD(HostPath, as_owner, REQUIRED), FIELD(HostPath, optional, REQUIRED),
           FIELD(HostPath, is_last, REQUIRED));

const Schema claim_schema =
    SCHEMA(Claim, FIELD(Claim, publishes, REQUIRED), FIELD(Claim, idle_max_usec, REQUIRED),
           FIELD(Claim, has_command, REQUIRED), STRUCT_FIELD(Claim, stage, stage_claim_schema),
           STRUCT_FIELD(Claim, command, command_schema), FIELD(Claim, control_fd, REQUIRED),
           FIELD(Claim, output_fd, OPTIONAL), FIELD(Claim, helper_settings_fd, REQUIRED),
           FIELD(Claim, trust_ca_fd, REQUIRED), STRUCT_FIELD(Claim, proxy_secrets, secrets_schema),
           STRUCT_FIELD(Claim, token_secrets, secrets_schema), FIELD(Claim, has_network, REQUIRED),
           FIELD(Claim, keeps_changes, REQUIRED), FIELD(Claim, runtime_max_usec, REQUIRED),
           FIELD(Claim, memory_max, REQUIRED), FIELD(Claim, tasks_max, REQUIRED),
           FIELD(Claim, scratch_max, REQUIRED), STRUCT_FIELD(Claim, ssh_secrets, secrets_schema));

const Schema layers_schema = SCHEMA(
    Layers, FIELD(Layers, workspace_fd, OPTIONAL), FIELD(Layers, upper_fd, OPTIONAL),
    FIELD(Layers, git_fd, OPTIONAL), FIELD(Layers, git_folder, OPTIONAL), FIELD(Layers, base_fd, OPTIONAL),
    FIELD(Layers, git_base_fd, OPTIONAL), FIELD(Layers, held_fd, OPTIONAL), FIELD(Layers, hidden, OPTIONAL),
    FIELD(Layers, hidden_note, OPTIONAL), FIELD(Layers, notes, OPTIONAL),
    FIELD(Layers, git_refusal, OPTIONAL), FIELD(Layers, since_usec, REQUIRED),
    FIELD(Layers, cache_fds, REQUIRED), FIELD(Layers, reads_fds, REQUIRED),
    FIELD(Layers, fanotify_fds, REQUIRED), FIELD(Layers, cache_upper_fds, REQUIRED),
    FIELD(Layers, home_fd, OPTIONAL), FIELD(Layers, home_upper_fd, OPTIONAL),
    FIELD(Layers, home_files, REQUIRED), FIELD(Layers, home_bytes, REQUIRED));

const Schema spawned_schema = SCHEMA(Spawned, FIELD(Spawned, id, REQUIRED), FIELD(Spawned, pid, REQUIRED),
                                     FIELD(Spawned, pid_fd, REQUIRED), FIELD(Spawned, terminal_fd, OPTIONAL));

const Schema helper_setup_schema =
    SCHEMA(HelperSetup, FIELD(HelperSetup, run, REQUIRED), FIELD(HelperSetup, invocation, REQUIRED),
           FIELD(HelperSetup, policy, REQUIRED), FIELD(HelperSetup, tenant, OPTIONAL),
           FIELD(HelperSetup, parameters, OPTIONAL), FIELD(HelperSetup, settings_fd, REQUIRED),
           FIELD(HelperSetup, trust_ca_fd, REQUIRED), STRUCT_FIELD(HelperSetup, secrets, secrets_schema),
           FIELD(HelperSetup, tokens_fd, OPTIONAL), FIELD(HelperSetup, revocations_fd, OPTIONAL),
           FIELD(HelperSetup, rotations_fd, OPTIONAL), FIELD(HelperSetup, audit_head_fd, REQUIRED));

const Schema proxy_sockets_schema =
    SCHEMA(ProxySockets, FIELD(ProxySockets, listeners, REQUIRED), FIELD(ProxySockets, control_fd, REQUIRED),
           FIELD(ProxySockets, publish_fd, OPTIONAL), FIELD(ProxySockets, budgets_fd, REQUIRED),
           FIELD(ProxySockets, questions_fd, REQUIRED), FIELD(ProxySockets, refusals_fd, REQUIRED));

const Schema published_connection_schema =
    SCHEMA(PublishedConnection, FIELD(PublishedConnection, port, REQUIRED),
           FIELD(PublishedConnection, inner_port, REQUIRED), FIELD(PublishedConnection, uid, OPTIONAL),
           FIELD(PublishedConnection, outer_fd, OPTIONAL), FIELD(PublishedConnection, inner4_fd, OPTIONAL),
           FIELD(PublishedConnection, inner6_fd, OPTIONAL));

const Schema charges_schema =
    SCHEMA(Charges, FIELD(Charges, usage, REQUIRED), FIELD(Charges, requests, REQUIRED));

const Schema charge_verdicts_schema = SCHEMA(ChargeVerdicts, FIELD(ChargeVerdicts, refusals, OPTIONAL),
                                             FIELD(ChargeVerdicts, failure, OPTIONAL));

const Schema question_asked_schema = SCHEMA(QuestionAsked, FIELD(QuestionAsked, question_fd, REQUIRED));

const Schema refusal_notice_schema =
    SCHEMA(RefusalNotice, FIELD(RefusalNotice, kind, REQUIRED), FIELD(RefusalNotice, text, REQUIRED));

const Schema helper_ready_schema = SCHEMA(HelperReady, FIELD(HelperReady, placeholders, OPTIONAL));

const Schema helper_done_schema = SCHEMA(HelperDone, FIELD(HelperDone, notes, OPTIONAL));

const Schema token_request_schema = SCHEMA(TokenRequest);

const Schema token_update_schema =
    SCHEMA(TokenUpdate, FIELD(TokenUpdate, credential, REQUIRED), FIELD(TokenUpdate, placeholder, OPTIONAL),
           FIELD(TokenUpdate, token, OPTIONAL), FIELD(TokenUpdate, key_id, OPTIONAL),
           FIELD(TokenUpdate, session, OPTIONAL), FIELD(TokenUpdate, deadline, REQUIRED),
           FIELD(TokenUpdate, certificate, OPTIONAL), FIELD(TokenUpdate, private_key, OPTIONAL),
           FIELD(TokenUpdate, user, OPTIONAL));

const Schema rule_proposal_schema =
    SCHEMA(RuleProposal, FIELD(RuleProposal, key, REQUIRED), FIELD(RuleProposal, value, REQUIRED),
           FIELD(RuleProposal, credential, OPTIONAL), FIELD(RuleProposal, origin, REQUIRED));

const Schema rule_answer_schema =
    SCHEMA(RuleAnswer, FIELD(RuleAnswer, reason, OPTIONAL), FIELD(RuleAnswer, cut, OPTIONAL));

const Schema question_query_schema = SCHEMA(QuestionQuery, FIELD(QuestionQuery, id, OPTIONAL));

const Schema question_answer_schema = SCHEMA(QuestionAnswer, FIELD(QuestionAnswer, approved, REQUIRED),
                                             FIELD(QuestionAnswer, reason, OPTIONAL));

const Schema question_reply_schema =
    SCHEMA(QuestionReply, FIELD(QuestionReply, ids, OPTIONAL), FIELD(QuestionReply, question_fd, OPTIONAL),
           FIELD(QuestionReply, held, OPTIONAL));

const Schema ssh_listener_schema = SCHEMA(SshListener, FIELD(SshListener, listener_fd, REQUIRED));

const Schema cache_watch_schema =
    SCHEMA(CacheWatch, FIELD(CacheWatch, name, REQUIRED), FIELD(CacheWatch, path, REQUIRED),
           FIELD(CacheWatch, since_usec, REQUIRED), FIELD(CacheWatch, fanotify_fd, REQUIRED),
           FIELD(CacheWatch, reads_fd, REQUIRED));

const Schema signalled_schema = SCHEMA(Signalled, FIELD(Signalled, signal, REQUIRED));

const Schema exited_schema = SCHEMA(Exited, FIELD(Exited, failure, OPTIONAL), FIELD(Exited, id, REQUIRED),
                                    FIELD(Exited, wait_status, REQUIRED), FIELD(Exited, alone, REQUIRED));

const Schema changes_job_schema =
    SCHEMA(ChangesJob, FIELD(ChangesJob, record_fd, REQUIRED), FIELD(ChangesJob, settings_fd, REQUIRED),
           FIELD(ChangesJob, scratch_fd, REQUIRED), STRUCT_FIELD(ChangesJob, layers, layers_schema),
           FIELD(ChangesJob, unclean, OPTIONAL), FIELD(ChangesJob, writes_head_fd, OPTIONAL));

const Schema capture_job_schema =
    SCHEMA(CaptureJob, STRUCT_FIELD(CaptureJob, job, changes_job_schema),
           FIELD(CaptureJob, is_fork, REQUIRED), FIELD(CaptureJob, report_fd, REQUIRED));

const Schema changes_recovery_schema = SCHEMA(ChangesRecovery, FIELD(ChangesRecovery, invocation, REQUIRED));

const Schema changes_report_schema =
    SCHEMA(ChangesReport, FIELD(ChangesReport, notes, OPTIONAL), FIELD(ChangesReport, failure, OPTIONAL),
           FIELD(ChangesReport, withheld, OPTIONAL));

const Schema pool_request_schema =
    SCHEMA(PoolRequest, FIELD(PoolRequest, policy, REQUIRED), FIELD(PoolRequest, fingerprint, REQUIRED));

const Schema pool_query_schema = SCHEMA(PoolQuery, FIELD(PoolQuery, all, REQUIRED));

const Schema pool_status_schema = SCHEMA(PoolStatus, FIELD(PoolStatus, pools, REQUIRED));

const Schema pool_offer_schema =
    SCHEMA(PoolOffer, FIELD(PoolOffer, run, REQUIRED), FIELD(PoolOffer, invocation, REQUIRED),
           FIELD(PoolOffer, supervisor_fd, REQUIRED));

const Schema idle_schema = SCHEMA(Idle, FIELD(Idle, last_id, REQUIRED));

const Schema kill_tree_schema = SCHEMA(KillTree, FIELD(KillTree, pid, REQUIRED));

const Schema signal_all_schema = SCHEMA(SignalAll, FIELD(SignalAll, signal, REQUIRED));

const Schema discard_schema = SCHEMA(Discard, FIELD(Discard, fd, REQUIRED));

const Schema exec_request_schema =
    SCHEMA(ExecRequest, FIELD(ExecRequest, caller, REQUIRED), FIELD(ExecRequest, program, REQUIRED),
           FIELD(ExecRequest, copy, OPTIONAL), STRUCT_FIELD(ExecRequest, command, command_schema),
           FIELD(ExecRequest, control_fd, REQUIRED), FIELD(ExecRequest, output_fds, REQUIRED),
           FIELD(ExecRequest, timeout_usec, REQUIRED));

const Schema attach_request_schema =
    SCHEMA(AttachRequest, FIELD(AttachRequest, caller, REQUIRED), FIELD(AttachRequest, control_fd, REQUIRED),
           FIELD(AttachRequest, stream_fd, REQUIRED), FIELD(AttachRequest, window_fd, REQUIRED));

const Schema pause_request_schema =
    SCHEMA(PauseRequest, FIELD(PauseRequest, caller, REQUIRED), FIELD(PauseRequest, paused, REQUIRED));

const Schema publish_request_schema = SCHEMA(PublishRequest, FIELD(PublishRequest, caller, REQUIRED),
                                             FIELD(PublishRequest, inner_port, REQUIRED));

const Schema capture_request_schema =
    SCHEMA(CaptureRequest, FIELD(CaptureRequest, caller, REQUIRED), FIELD(CaptureRequest, purpose, REQUIRED),
           FIELD(CaptureRequest, is_fork, REQUIRED), FIELD(CaptureRequest, report_fd, REQUIRED));

const Schema result_schema = SCHEMA(Result, FIELD(Result, failure, OPTIONAL), FIELD(Result, port, OPTIONAL));

const Schema publish_setup_schema =
    SCHEMA(PublishSetup, FIELD(PublishSetup, caller, REQUIRED), FIELD(PublishSetup, settings_fd, REQUIRED),
           FIELD(PublishSetup, network_fd, REQUIRED), FIELD(PublishSetup, proxy_fd, REQUIRED),
           FIELD(PublishSetup, inner_port, REQUIRED));

const Schema reload_request_schema = SCHEMA(ReloadRequest, FIELD(ReloadRequest, reply_fd, REQUIRED));

const Schema reload_channels_schema =
    SCHEMA(ReloadChannels, FIELD(ReloadChannels, settings_fd, REQUIRED),
           FIELD(ReloadChannels, token_fd, OPTIONAL), FIELD(ReloadChannels, ssh_fd, OPTIONAL));

const Schema policy_proposal_schema = SCHEMA(PolicyProposal, FIELD(PolicyProposal, settings_fd, OPTIONAL),
                                             FIELD(PolicyProposal, login_fd, OPTIONAL));

const Schema rotation_schema =
    SCHEMA(Rotation, FIELD(Rotation, credential, REQUIRED), FIELD(Rotation, removed, REQUIRED),
           FIELD(Rotation, keeps_key, REQUIRED), FIELD(Rotation, lost_rules, OPTIONAL),
           STRUCT_FIELD(Rotation, secrets, secrets_schema), FIELD(Rotation, key_id, OPTIONAL),
           FIELD(Rotation, access_key_id, OPTIONAL), FIELD(Rotation, algorithm, OPTIONAL),
           FIELD(Rotation, reply_fd, REQUIRED));

const Schema rotation_result_schema =
    SCHEMA(RotationResult, FIELD(RotationResult, changed, REQUIRED), FIELD(RotationResult, failure, OPTIONAL),
           FIELD(RotationResult, has_live_allows, REQUIRED));

const Schema *const message_schemas[] = {&publish_setup_schema,
                                         &reload_request_schema,
                                         &reload_channels_schema,
                                         &policy_proposal_schema,
                                         &rotation_schema,
                                         &rotation_result_schema,
                                         &result_schema,
                                         &capture_request_schema,
                                         &capture_job_schema,
                                         &publish_request_schema,
                                         &pause_request_schema,
                                         &attach_request_schema,
                                         &exec_request_schema,
                                         &discard_schema,
                                         &signal_all_schema,
                                         &kill_tree_schema,
                                         &idle_schema,
                                         &ping_schema,
                                         &failure_schema,
                                         &supervisor_setup_schema,
                                         &init_setup_schema,
                                         &stage_setup_schema,
                                         &stage_files_schema,
                                         &authority_schema,
                                         &init_ready_schema,
                                         &stage_ready_schema,
                                         &secrets_schema,
                                         &command_schema,
                                         &stage_claim_schema,
                                         &host_path_schema,
                                         &claim_schema,
                                         &layers_schema,
                                         &spawned_schema,
                                         &helper_setup_schema,
                                         &proxy_sockets_schema,
                                         &published_connection_schema,
                                         &helper_ready_schema,
                                         &helper_done_schema,
                                         &token_request_schema,
                                         &token_update_schema,
                                         &rule_proposal_schema,
                                         &rule_answer_schema,
                                         &charges_schema,
                                         &charge_verdicts_schema,
                                         &question_asked_schema,
                                         &refusal_notice_schema,
                                         &question_query_schema,
                                         &question_answer_schema,
                                         &question_reply_schema,
                                         &ssh_listener_schema,
                                         &cache_watch_schema,
                                         &signalled_schema,
                                         &exited_schema,
                                         &changes_job_schema,
                                         &changes_recovery_schema,
                                         &changes_report_schema,
                                         &pool_request_schema,
                                         &pool_query_schema,
                                         &pool_status_schema,
                                         &pool_offer_schema,
                                         NULL};

int message_send_untyped(int fd, const Schema *schema, const void *value, int flags) {
    AUTO_JSON json_t *body = must(json_object());
    Message message = {body};

    int r = codec_encode(schema, value, &message);
    if (r < 0)
        return r;
    return channel_send_message(fd, &message, flags);
}

int failure_report(int fd, bool is_symptom) {
    AUTO_FREE char *reason = xstrdup(failure_message());
    return failure_send(fd, &(Failure){reason, is_symptom});
}

int channel_await(int fd, Message *ret, int flags) {
    for (;;) {
        int r = channel_receive(fd, ret, flags);
        if (r <= 0 || !message_is(ret, &ping_schema))
            return r;

        message_clear(ret);
        if (flags & MSG_PEEK)
            recv(fd, NULL, 0, MSG_DONTWAIT);
        /* If this fails, the next turn finds the channel's end. */
        ping_send(fd, &(Ping){.reply = true});
    }
}
