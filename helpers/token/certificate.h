#pragma once

#include "lifecycle.h"

/* Checks and audits a credential's client certificate. `ret` is for the proxy, and is left alone if that
 * needs none. */
int certificate_load(SharedState *shared, const Credential *credential, bool rotated, TokenUpdate *ret);
