#pragma once

#include "base/user.h"
#include "ipc/messages.h"
#include "policy/policy.h"

/* Adds to the token helper's secrets the file in which it keeps the successors of each RefreshToken=. Only
 * that helper reads or writes one; see helpers/token/refresh-store.h. */
int refresh_tokens_open(const Policy *policy, const Caller *caller, Secrets *secrets);
