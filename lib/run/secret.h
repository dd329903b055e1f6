#pragma once

/* A secret is named in a policy by its file in systemd's credential store, or by an absolute path. The
 * launcher opens a plain one, reads none of it, and passes the descriptor to the helper that needs it.
 * systemd decrypts the others. One that the caller has stored or hands in is passed as a file in memory. */

#include "base/quantity.h"
#include "ipc/messages.h"

#define SECRET_SIZE_MAX (32 * KIB)
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* Its name in $CREDENTIALS_DIRECTORY and in Secrets. */
char *secret_id(const char *secret);

/* The name in Secrets of the file that keeps the successors of a refresh token. */
char *secret_store_id(const char *secret);

/* In a helper: its plain secrets, for as long as any are read. */
void secrets_use(const Secrets *secrets);

/* For this thread, those of a reload come first. NULL ends that. */
void secrets_override(const Secrets *secrets);

/* In a helper: lends the descriptor of that name; -1 if there is none. */
int secret_find_fd(const char *id);

/* In a helper: the secret's text, without the blanks and line ends that follow it. */
int secret_read(const char *secret, char **ret);
