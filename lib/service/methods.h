#pragma once

/* For the methods themselves. */

#include "base/strv.h"
#include "service/service.h"

int method_start(Exchange *exchange);
int method_list(Exchange *exchange);
int method_status(Exchange *exchange);
int method_wait(Exchange *exchange);
int method_stop(Exchange *exchange);
int method_allow(Exchange *exchange);
int method_deny(Exchange *exchange);
int method_audit(Exchange *exchange);
int method_open_changes(Exchange *exchange);
int method_apply(Exchange *exchange);
int method_discard(Exchange *exchange);
int method_caches(Exchange *exchange);
int method_images(Exchange *exchange);

/* The last reply. Takes `body`. */
int exchange_finish(Exchange *exchange, json_t *body, const NamedFd *fds);

/* The caller's run that the parameter "run" names. Another's does not exist. */
int exchange_find_run(const Exchange *exchange, json_t **ret_record);

/* A list parameter, decoded if "hex" is set. */
int exchange_get_list(const Exchange *exchange, const char *name, Strv *ret);

/* A record as callers get it: with "state", and "changes" if any wait. */
json_t *record_show(json_t *record);
