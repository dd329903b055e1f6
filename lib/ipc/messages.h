#pragma once

/* Every message between unitbox's own processes. docs/messages.md shows their order. */

#include "ipc/codec.h"

/* On any channel. */

/* Answered with a Ping, by a process that is alive and waits for its part in a run. */
typedef struct Ping {
    bool reply;
} Ping;
MESSAGE(Ping, ping)

/* The sender's last message. */
typedef struct Failure {
    char *reason;
    bool is_symptom; /* optional: it saw only that the main process was gone */
} Failure;
MESSAGE(Failure, failure)

/* From the launcher, as it makes a sandbox. Each waits in its channel until the process has started. */

typedef struct SupervisorSetup {
    char *run;
    char *invocation;
    bool pooled;
    json_t *proxy_unit; /* as unit_export() gives it */
    bool start_proxy;   /* now, and not on demand */
    int init_fd;
    int stage_fd;
    int proxy_fd;
    int proxy_input_fd; /* the proxy's own end of that channel */
    int token_fd;       /* optional */
    int ssh_fd;         /* optional */
    int cache_fd;       /* optional */
} SupervisorSetup;
MESSAGE(SupervisorSetup, supervisor_setup)

typedef struct InitSetup {
    bool nested_sandbox;
    bool full_ptrace; /* the policy names the call */
    int stage_fd;     /* a channel on which it sends InitReady */
} InitSetup;
MESSAGE(InitSetup, init_setup)

typedef struct StageSetup {
    bool pooled;
    bool keeps_changes; /* or may come to, in a pool */
    int settings_fd;    /* the policy */
    char *base;         /* optional: a folder's path, or an image's digest */
    int base_fd;        /* optional: that folder */
    int init_fd;
} StageSetup;
MESSAGE(StageSetup, stage_setup)

/* Follows StageSetup once the run's CA is made. */
typedef struct StageFiles {
    int files_fd; /* as trust_files() gives them */
} StageFiles;
MESSAGE(StageFiles, stage_files)

/* The proxy's first message. In a socket, the key cannot be swapped out. */
typedef struct Authority {
    char *key;
    char *certificate;
} Authority;
MESSAGE(Authority, authority)

/* While the sandbox is set up. */

typedef struct InitReady {
    unsigned pid;
} InitReady;
MESSAGE(InitReady, init_ready)

/* From the overlay stage to the supervisor: the boundaries hold, and the view lacks only the caller's parts.
 */
typedef struct StageReady {
    unsigned uid;
    unsigned gid;
    char *cgroup;
    unsigned init_pid;
    int init_fd; /* a pidfd */
    unsigned stage_pid;
    int stage_fd;   /* a pidfd */
    int scratch_fd; /* the root of the scratch space */
    int loop_fd;
    int network_fd;   /* the run's namespace */
    FdList listeners; /* the proxy's sockets in it */
    FdList mount_fds; /* namespaces to hold, since the last one to let go waits for the kernel */
} StageReady;
MESSAGE(StageReady, stage_ready)

/* When a sandbox becomes a run. */

/* The plain secrets of one helper. */
typedef struct Secrets {
    Strv ids;
    FdList fds;
} Secrets;
MESSAGE(Secrets, secrets)

/* From the supervisor to init. */
typedef struct Command {
    int arguments_fd;
    int environment_fd;
    Strv placeholders; /* the credentials' variables, as NAME=VALUE */
    char *folder;
    unsigned umask;
    bool terminal; /* else it has the three pipes */
    unsigned rows;
    unsigned columns;
    int stdin_fd;             /* optional */
    int stdout_fd;            /* optional */
    int stderr_fd;            /* optional */
    int exec_fd;              /* optional: gets a byte if the command cannot be run */
    unsigned id;              /* 0 for the run's own command */
    int extra_environment_fd; /* optional: overrides the first */
    bool keeps_orphans;       /* so that KillTree finds all that it has started */
    bool wants_refusals;      /* its caller is sent them as they happen */
    bool is_copy;             /* the arguments are for init's own copy_main() */
} Command;
MESSAGE(Command, command)

/* From the supervisor to the overlay stage. */
typedef struct StageClaim {
    int record_fd;
    int settings_fd;  /* the policy, with the caller's tenant and properties */
    int workspace_fd; /* optional */
    int read_only_fd; /* optional: a channel with a HostPath each */
    bool new_limits;  /* a pooled sandbox has been given others */
    int ssh_fd;       /* optional: the SSH helper's channel */
    int cache_fd;     /* optional: the cache helper's channel */
    int progress_fd;  /* optional: a pipe for the snapshot's percentage */
} StageClaim;
MESSAGE(StageClaim, stage_claim)

/* A ViewPath; see launch/view-paths.h. */
typedef struct HostPath {
    unsigned use;
    char *named;
    char *path;
    int fd;        /* optional */
    char *in_home; /* optional */
    bool as_owner;
    bool optional;
    bool is_last;
} HostPath;
MESSAGE(HostPath, host_path)

/* From the launcher to the supervisor. */
typedef struct Claim {
    StageClaim stage;
    Command command;
    int control_fd;         /* the caller's channel */
    int output_fd;          /* optional: the reading end of a detached run's output */
    int helper_settings_fd; /* the sections that helpers need */
    int trust_ca_fd;
    Secrets proxy_secrets;
    Secrets token_secrets;
    Secrets ssh_secrets;
    bool has_network;
    bool keeps_changes;
    uint64_t runtime_max_usec;
    uint64_t memory_max;
    uint64_t tasks_max;
    uint64_t scratch_max;
    bool has_command;
    uint64_t idle_max_usec;
    bool publishes; /* the policy has Publish= */
} Claim;
MESSAGE(Claim, claim)

/* The overlay stage's answer to StageClaim: what it takes to keep what the run writes. */
typedef struct Layers {
    int workspace_fd;    /* optional: the host's folder */
    int upper_fd;        /* optional: its upper layer, open for reading */
    int git_fd;          /* optional: a linked worktree's git folder */
    int base_fd;         /* optional: the workspace's snapshot, which stays whole while this is open */
    int git_base_fd;     /* optional: the git folder's */
    int held_fd;         /* optional: a socket in which the snapshots of ReadOnly= folders wait */
    Strv hidden;         /* optional: patterns for the secrets that were hidden, beside those of Hide= */
    Strv notes;          /* optional: more lines for the caller */
    char *hidden_note;   /* optional: names them for the caller */
    char *git_folder;    /* optional */
    char *git_refusal;   /* optional: why the run goes without one */
    uint64_t since_usec; /* the host's changes after this time are conflicts */
    FdList cache_fds;    /* each cache's generation */
    FdList reads_fds;    /* the paths that were read from each */
    FdList fanotify_fds; /* held, because a closed group lets every open through */
    FdList cache_upper_fds;
    int home_fd;         /* optional: a persistent home's generation */
    int home_upper_fd;   /* optional */
    uint64_t home_files; /* these two of that generation */
    uint64_t home_bytes;
} Layers;
MESSAGE(Layers, layers)

/* From the process that is about to become the command. */
typedef struct Spawned {
    unsigned pid;
    int pid_fd;
    int terminal_fd; /* optional */
    unsigned id;
} Spawned;
MESSAGE(Spawned, spawned)

/* Between the supervisor and a helper. The supervisor ends a helper by shutting its channel down. */

typedef struct HelperSetup {
    char *run;
    char *invocation;
    char *policy;
    char *tenant;    /* optional */
    Strv parameters; /* optional */
    int settings_fd;
    int trust_ca_fd; /* the PEM of all TrustCA= files */
    Secrets secrets;
    int tokens_fd;      /* optional: a channel between the token helper and the proxy */
    int revocations_fd; /* optional: an empty file in memory, for what the token helper has yet to revoke */
    int rotations_fd;   /* optional: a channel with a Rotation each */
    int audit_head_fd;  /* see audit_new_for_helper() */
} HelperSetup;
MESSAGE(HelperSetup, helper_setup)

/* Follows the proxy's HelperSetup. */
typedef struct ProxySockets {
    FdList listeners;
    int control_fd;   /* on which it takes new rules */
    int publish_fd;   /* optional: a channel with a PublishedConnection each */
    int budgets_fd;   /* a channel for Charges */
    int questions_fd; /* a channel for QuestionAsked */
    int refusals_fd;  /* a channel for RefusalNotice */
} ProxySockets;
MESSAGE(ProxySockets, proxy_sockets)

typedef struct PublishedConnection {
    unsigned port;
    unsigned inner_port;
    uint64_t uid;  /* optional: the peer's user, if the kernel can tell */
    int outer_fd;  /* optional: the accepted socket; none if the connection was refused */
    int inner4_fd; /* optional: an unconnected socket in the run's network namespace */
    int inner6_fd; /* optional */
} PublishedConnection;
MESSAGE(PublishedConnection, published_connection)

/* From the proxy, which sends the next only when it has the ChargeVerdicts, or as it ends. */
typedef struct Charges {
    json_t *usage;    /* what has been spent already, as charge_to_json() gives it */
    json_t *requests; /* a list of the same, for requests that wait to be sent */
} Charges;
MESSAGE(Charges, charges)

typedef struct ChargeVerdicts {
    Strv refusals; /* optional: for each request, why it is refused, or "" */
    char *failure; /* optional: instead, why none could be charged */
} ChargeVerdicts;
MESSAGE(ChargeVerdicts, charge_verdicts)

typedef struct QuestionAsked {
    int question_fd; /* as question_to_memfd() gives it */
} QuestionAsked;
MESSAGE(QuestionAsked, question_asked)

#define REFUSAL_TEXT_MAX 1024
#define REFUSAL_KINDS_MAX 32 /* that one caller is sent */

typedef struct RefusalNotice {
    unsigned kind; /* equal for refusals that have one remedy, or nearly */
    char *text;    /* one printable line */
} RefusalNotice;
MESSAGE(RefusalNotice, refusal_notice)

typedef struct HelperReady {
    Strv placeholders; /* optional */
} HelperReady;
MESSAGE(HelperReady, helper_ready)

/* All is revoked and audited. */
typedef struct HelperDone {
    Strv notes; /* optional: for the caller's standard error */
} HelperDone;
MESSAGE(HelperDone, helper_done)

/* Between the proxy and the token helper. */

/* The proxy's only message. It is answered with the TokenUpdates of each credential that is not exposed. */
typedef struct TokenRequest {
    bool unused; /* C has no empty struct; it is not sent */
} TokenRequest;
MESSAGE(TokenRequest, token_request)

/* A credential's current token, of which another follows each renewal; or, once, its client certificate. */
typedef struct TokenUpdate {
    char *credential;
    char *placeholder; /* optional: with `token` */
    char *token;       /* optional: for AWS, the secret key */
    char *key_id;      /* optional: for AWS */
    char *session;     /* optional: for AWS */
    uint64_t deadline; /* CLOCK_BOOTTIME in microseconds; 0: unknown */
    char *certificate; /* optional: PEM, in place of a token */
    char *private_key; /* optional: with `certificate` */
    char *user;        /* optional: whose password a leased token is */
} TokenUpdate;
MESSAGE(TokenUpdate, token_update)

/* On a proxy's control socket. A newer command talks to the proxy of an older run here, so these two must not
 * change, and they travel without "type". */

typedef struct RuleProposal {
    char *key; /* "Allow" or "Deny" */
    char *value;
    char *credential; /* optional */
    char *origin;
} RuleProposal;
MESSAGE(RuleProposal, rule_proposal)

typedef struct RuleAnswer {
    char *reason; /* optional: why the rule is refused */
    uint64_t cut; /* optional: once it is applied, how many transfers it ended */
} RuleAnswer;
MESSAGE(RuleAnswer, rule_answer)

/* Also there, but with "type", and only to a proxy that has asked a question. Each gets a QuestionReply. */

typedef struct QuestionQuery {
    char *id; /* optional: without it, the reply lists those that are open */
} QuestionQuery;
MESSAGE(QuestionQuery, question_query)

/* For the question of the last query, once the answer is in the journal. */
typedef struct QuestionAnswer {
    bool approved;
    char *reason; /* optional */
} QuestionAnswer;
MESSAGE(QuestionAnswer, question_answer)

typedef struct QuestionReply {
    Strv ids;        /* optional */
    int question_fd; /* optional: none if that question is not open */
    bool held;       /* optional: the request was still waiting for the answer */
} QuestionReply;
MESSAGE(QuestionReply, question_reply)

/* From the overlay stage to the SSH helper. */
typedef struct SshListener {
    int listener_fd;
} SshListener;
MESSAGE(SshListener, ssh_listener)

/* From the overlay stage to the cache helper. */
typedef struct CacheWatch {
    char *name;
    char *path;
    uint64_t since_usec;
    int fanotify_fd;
    int reads_fd;
} CacheWatch;
MESSAGE(CacheWatch, cache_watch)

/* From init to the supervisor. */

/* Root has sent init a signal, which is meant for the command. */
typedef struct Signalled {
    unsigned signal;
} Signalled;
MESSAGE(Signalled, signalled)

typedef struct Exited {
    unsigned wait_status;
    bool alone; /* no process that the command started is left */
    unsigned id;
    char *failure; /* optional: why it could not be started */
} Exited;
MESSAGE(Exited, exited)

/* Between the supervisor and unitbox-changes. */

typedef struct ChangesJob {
    int record_fd; /* with its outcome */
    int settings_fd;
    int scratch_fd;
    Layers layers;
    char *unclean;      /* optional: why its files may be half written although the command succeeded */
    int writes_head_fd; /* optional: for the source AUDIT_SOURCE_WRITES */
} ChangesJob;
MESSAGE(ChangesJob, changes_job)

/* In place of a ChangesJob, for a live run. helpers/supervisor/capture.c describes what follows. */
typedef struct CaptureJob {
    ChangesJob job;
    bool is_fork;
    int report_fd; /* a channel for the ChangesReport */
} CaptureJob;
MESSAGE(CaptureJob, capture_job)

/* In place of a ChangesJob, from whoever finds the scratch image of a run that has ended. */
typedef struct ChangesRecovery {
    char *invocation;
} ChangesRecovery;
MESSAGE(ChangesRecovery, changes_recovery)

typedef struct ChangesReport {
    Strv notes;    /* optional */
    char *failure; /* optional */
    bool withheld; /* it has applied the changes, but not all */
} ChangesReport;
MESSAGE(ChangesReport, changes_report)

/* Between a launcher and the broker's pools. */

typedef struct PoolRequest {
    char *policy;
    char *fingerprint;
} PoolRequest;
MESSAGE(PoolRequest, pool_request)

/* Asks for PoolStatus. */
typedef struct PoolQuery {
    bool all;
} PoolQuery;
MESSAGE(PoolQuery, pool_query)

typedef struct PoolStatus {
    json_t *pools; /* as `unitbox pool --json` prints them */
} PoolStatus;
MESSAGE(PoolStatus, pool_status)

/* The supervisor has been sent a Ping. */
typedef struct PoolOffer {
    char *run;
    char *invocation;
    int supervisor_fd;
} PoolOffer;
MESSAGE(PoolOffer, pool_offer)

/* Further commands in a live run. */

/* From init: no other process of the run is alive. */
typedef struct Idle {
    unsigned last_id; /* of the last Command that it has read */
} Idle;
MESSAGE(Idle, idle)

/* To init: kills a command with all that it has started. */
typedef struct KillTree {
    unsigned pid;
} KillTree;
MESSAGE(KillTree, kill_tree)

/* To init: signals every other process of the run. */
typedef struct SignalAll {
    unsigned signal;
} SignalAll;
MESSAGE(SignalAll, signal_all)

/* To init: reads a finished command's output to its end, so that what it left running can go on writing. */
typedef struct Discard {
    int fd;
} Discard;
MESSAGE(Discard, discard)

/* On a supervisor's socket, from root acting for a caller. Each request gets a Result. A later build must be
 * able to send these to an earlier one's supervisor. */

typedef struct ExecRequest {
    unsigned caller;
    char *program;   /* for the audit, or the path of a copy */
    char *copy;      /* optional: "in" or "out" */
    Command command; /* without what the run gives all its commands */
    int control_fd;
    FdList output_fds; /* the caller's ends of its output, for Discard */
    uint64_t timeout_usec;
} ExecRequest;
MESSAGE(ExecRequest, exec_request)

typedef struct AttachRequest {
    unsigned caller;
    int control_fd;
    int stream_fd; /* for the terminal's bytes, both ways */
    int window_fd; /* a channel on which each message is a struct winsize */
} AttachRequest;
MESSAGE(AttachRequest, attach_request)

typedef struct PauseRequest {
    unsigned caller;
    bool paused;
} PauseRequest;
MESSAGE(PauseRequest, pause_request)

typedef struct PublishRequest {
    unsigned caller;
    unsigned inner_port;
} PublishRequest;
MESSAGE(PublishRequest, publish_request)

/* Its Result says that the capture has begun. */
typedef struct CaptureRequest {
    unsigned caller;
    char *purpose; /* for the audit */
    bool is_fork;  /* it leaves alone the capture that apply works on */
    int report_fd; /* a channel for the ChangesReport */
} CaptureRequest;
MESSAGE(CaptureRequest, capture_request)

typedef struct Result {
    char *failure; /* optional */
    uint64_t port; /* optional */
} Result;
MESSAGE(Result, result)

/* A reload: see lib/reload/reload.h. */

/* To the supervisor, which sends ReloadChannels before its Result. */
typedef struct ReloadRequest {
    int reply_fd;
} ReloadRequest;
MESSAGE(ReloadRequest, reload_request)

typedef struct ReloadChannels {
    int settings_fd; /* the policy as the run started with it */
    int token_fd;    /* optional: takes a Rotation */
    int ssh_fd;      /* optional: the same */
} ReloadChannels;
MESSAGE(ReloadChannels, reload_channels)

/* On a proxy's control socket, in place of a RuleProposal. */
typedef struct PolicyProposal {
    int settings_fd; /* optional: none if the run has lost its policy */
    int login_fd;    /* optional: the text of UpstreamProxySecret= */
} PolicyProposal;
MESSAGE(PolicyProposal, policy_proposal)

/* The present secrets of one credential, under the names by which the run knows them. */
typedef struct Rotation {
    char *credential;
    bool removed;    /* the policy no longer has it */
    bool keeps_key;  /* for an SSH key: only `lost_rules` count */
    Strv lost_rules; /* optional: an SSH key's rules whose servers it may no longer log in to */
    Secrets secrets;
    char *key_id, *access_key_id, *algorithm; /* optional: these go with a key */
    int reply_fd;                             /* for a RotationResult */
} Rotation;
MESSAGE(Rotation, rotation)

typedef struct RotationResult {
    bool changed;
    char *failure;        /* optional */
    bool has_live_allows; /* from the proxy: `unitbox allow` has added rules */
} RotationResult;
MESSAGE(RotationResult, rotation_result)

/* From the supervisor to unitbox-publish, which gives a Result once it listens. */
typedef struct PublishSetup {
    unsigned caller;
    int settings_fd;
    int network_fd;
    int proxy_fd;        /* the channel for PublishedConnection */
    unsigned inner_port; /* 0 for the policy's Publish=; else that port, at a free one of the host's */
} PublishSetup;
MESSAGE(PublishSetup, publish_setup)

/* All of the above. Ends with NULL. */
extern const Schema *const message_schemas[];

/* Sends a struct without "type". `flags` are those of channel_send(). */
int message_send_untyped(int fd, const Schema *schema, const void *value, int flags);

/* Sends failure_message(). */
int failure_report(int fd, bool is_symptom);

/* Receives the next message that is not a Ping, and answers those that are. Returns 0 at the channel's end.
 * `flags` may be MSG_PEEK. */
int channel_await(int fd, Message *ret, int flags);
