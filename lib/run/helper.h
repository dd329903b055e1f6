#pragma once

/* The side of the proxy and the token, SSH and cache helpers in their talk with the supervisor.
 *
 * A helper's standard input is a channel. It waits there for HelperSetup, answers with HelperReady, and works
 * until the channel is shut down or SIGTERM comes. Its last message is HelperDone or Failure, which the run's
 * record waits for. A helper that ends earlier ends the run. */

#include "audit/audit.h"
#include "ipc/messages.h"
#include "policy/policy.h"

#define HELPER_CHANNEL_FD STDIN_FILENO
#define SSH_NOTICES_MAX 1000 /* how many times the SSH helper may send RefusalNotice there */

typedef struct Helper {
    HelperSetup setup;
    char *trust_ca;
    Policy *policy;
    Audit *audit;
} Helper;

/* `source` names it in the audit. `flags` may be MSG_PEEK, which leaves the message for a later stage of the
 * helper's unit. It exits if the sandbox ends without having needed the helper. */
int helper_init(Helper *helper, const char *source, int flags);
void helper_deinit(Helper *helper);

/* For a message that comes before HelperSetup. It exits as helper_init() does. */
void helper_await(Message *ret, int flags);

/* Blocks SIGTERM, and returns a descriptor that is readable once that has come. */
int helper_watch_stop(void);

/* Whether HelperSetup is the next message. */
bool helper_setup_waits(void);

/* `placeholders` are variables to add to the agent's, as NAME=VALUE. It may be NULL. */
int helper_report_ready(const Strv *placeholders);

/* Logs failure_message() and makes it the reason why the run ends with 125. */
void helper_report_failure(void);
/* The same where messages may be unread or on their way. Their senders get -EPIPE. */
void helper_report_failure_unread(void);

/* `result` is an error, or whether anything has changed. */
void helper_answer_rotation(const Rotation *rotation, int result);

/* `notes` are up to 32 short lines for the caller's standard error. It may be NULL. */
int helper_report_done(const Strv *notes);
