#pragma once

#include "policy/network.h"

/* Fails if a host port of Publish= is taken. systemd would fail too, but tell only the journal why. */
int ports_check_free(const NetworkPolicy *network);
