#pragma once

/* systemd's encrypted credentials, for which libsystemd has no call. Both read all of `input_fd`, and return
 * a sealed file in memory. A credential decrypts only on this host, and only under the name it was made with.
 */

int credential_encrypt(const char *name, int input_fd);
int credential_decrypt(const char *name, int input_fd);
