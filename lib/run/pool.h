#pragma once

/* The broker keeps, for a policy with Pool=, sandboxes whose overlay stage waits for its orders. A launcher
 * sends
 * {"policy", "fingerprint"} to POOL_SOCKET, and gets {"run", "invocation", "systemd"} with the sandbox's
 * wires, or nothing. */

#include "run/launch.h"

#define POOL_SOCKET RUNTIME_DIR "/pools"

/* Covers all that a waiting sandbox has taken from the policy and the host. */
char *pool_fingerprint(const Launch *launch);

/* False if the run must start cold, for whatever reason. */
bool pool_claim(const Launch *launch, Message *ret);
