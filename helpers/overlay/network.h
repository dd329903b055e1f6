#pragma once

/* Sends all TCP that leaves the loopback range to the proxy's listener, and refuses all other traffic at
 * once. It acts on the namespace that the caller is in, which must have been verified. */
int network_capture(void);
