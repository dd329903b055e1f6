#pragma once

/* The secrets that users store for themselves, which a policy names as user:NAME.
 *
 * Each is a systemd credential in a folder of root's, STATE_DIR/secrets/OWNER/NAME. OWNER stands for the
 * user's number and name together, so a later account that gets the number does not get the secrets. It is
 * also part of the name under which the credential is encrypted, so a copy in another user's folder does not
 * decrypt. */

#include "base/json.h"
#include "base/user.h"

#define USER_SECRETS_MAX 128

/* Stores `text` without what editors and terminals add around it. */
int user_secret_set(const Caller *caller, const char *name, const char *text);
int user_secret_remove(const Caller *caller, const char *name);
/* [{"name": …, "written": …}], sorted. */
int user_secret_list(const Caller *caller, json_t **ret);

/* Decrypts it into a file in memory, and returns the descriptor. */
int user_secret_open(const Caller *caller, const char *name);

/* The file for the successors of a refresh token. It goes when the secret does. */
int user_secret_refresh_path(const Caller *caller, const char *name, char **ret);

/* Says what a name must be, without repeating it: it may be the secret itself. */
int user_secret_check_name(const char *name);
