#pragma once

/* A run is alive while its file in LIVE_DIR is locked. That file is the standard input of the supervisor's
 * unit, so systemd holds the lock until the supervisor gives it up or the unit is gone. It holds the policy
 * as "settings". */

#include <sys/un.h>

#include "config.h"
#include "policy/policy.h"
#include "run/run.h"

#define LIVE_DIR RUNTIME_DIR "/live" /* INVOCATION */

/* Creates and locks the file. Returns its descriptor. */
int live_create(const char *invocation, const Policy *policy);
void live_remove(const char *invocation);

/* Both return 1 if the run is alive and 0 if not. The second first waits until it is not. */
int live_probe(const char *invocation);
int live_wait(const char *invocation);

/* The policy as the sandbox got it, without the caller's tenant and properties if it came from a pool. */
int live_read_policy(const char *invocation, Policy **ret);

/* For an ended run whose record the disk has no room for: puts an unlocked file with it in that place. */
int live_leave_record(const Run *run);
int live_read_record(const char *invocation, Run **ret);

/* Where the run's proxy takes new rules. Only root can enter the folder, and no run sees it. */
struct sockaddr_un live_control_address(const char *invocation);
/* And where its supervisor takes requests. */
struct sockaddr_un live_supervisor_address(const char *invocation);
/* Sends one there. Returns the Result's port, or 0. A run that is still starting answers once it has started.
 */
int live_ask_supervisor(const Run *run, const Schema *schema, const void *request);

/* INVOCATION.source says where the policy came from, and INVOCATION.reload what reloads have made of it. */
#define LIVE_SOURCE_SUFFIX ".source"
#define LIVE_RELOAD_SUFFIX ".reload"

/* INVOCATION.asks is written at each question of the run, so approvers need not ask every proxy. */
#define LIVE_ASKS_SUFFIX ".asks"
char *live_asks_path(const char *invocation);
