#pragma once

/* Root's side of a proxy's control socket. helpers/egress/control.c describes the two steps of a change. */

#include "ipc/messages.h"
#include "run/run.h"

/* The proxy gets that long for each step. */
int proxy_connect(const Run *run, time_t patience_sec);

int proxy_propose_rule(int fd, const RuleProposal *proposal);
int proxy_confirm(int fd, RuleAnswer *ret);
int proxy_fail_unanswered(void);
