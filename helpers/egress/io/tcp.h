#pragma once

/* For every connection, on either side. From then on a plain close(), or the proxy's death, resets it: its
 * peer never takes that for a clean end. */
void tcp_prepare(int fd);

/* Lets the kernel deliver what is left, and then the end. */
void tcp_allow_clean_close(int fd);
