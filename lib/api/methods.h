#pragma once

/* For the methods themselves. */

#include "api/api.h"
#include "base/strv.h"
#include "run/run.h"

#define SHOWN_MAX 400 /* bytes of a program or path in the audit */

int method_start(MethodCall *call);
int method_home(MethodCall *call);
int method_list(MethodCall *call);
int method_status(MethodCall *call);
int method_wait(MethodCall *call);
int method_stop(MethodCall *call);
int method_exec(MethodCall *call);
int method_copy(MethodCall *call);
int method_attach(MethodCall *call);
int method_pause(MethodCall *call);
int method_resume(MethodCall *call);
int method_publish(MethodCall *call);
int method_logs(MethodCall *call);
int method_allow(MethodCall *call);
int method_deny(MethodCall *call);
int method_reload(MethodCall *call);
int method_pending(MethodCall *call);
int method_approve(MethodCall *call);
int method_reject(MethodCall *call);
int method_audit(MethodCall *call);
int method_open_changes(MethodCall *call);
int method_diff(MethodCall *call);
int method_apply(MethodCall *call);
int method_discard(MethodCall *call);
int method_caches(MethodCall *call);
int method_homes(MethodCall *call);
int method_images(MethodCall *call);
int method_pools(MethodCall *call);
int method_set_secret(MethodCall *call);
int method_remove_secret(MethodCall *call);
int method_secrets(MethodCall *call);

/* The last reply. Takes `body`. */
int method_reply(MethodCall *call, json_t *body, const NamedFd *fds);

/* Replies as Exec does, for a child process that calls `writer`. That returns the exit status, or fails.
 * Takes `body`. `store_fd` may be negative. */
typedef int (*OutputWriter)(const void *context, int store_fd, int output_fd);
int method_reply_with_output(MethodCall *call, json_t *body, int store_fd, OutputWriter writer,
                             const void *context);

/* Copy, out of a run that could not be reached. */
int method_copy_kept(MethodCall *call, const char *path, bool packed);

/* The caller's run that the parameter "run" names. Another's does not exist. */
int method_find_run(const MethodCall *call, Run **ret_run);

/* A list parameter, decoded if "hex" is set. */
int method_get_list(const MethodCall *call, const char *name, Strv *ret);

/* A record as callers get it: with "state", and "changes" if any wait. */
json_t *run_show(const Run *run);

/* Has the supervisor of a live run freeze or thaw it. */
int run_set_paused(const Run *run, uid_t caller, bool paused);
