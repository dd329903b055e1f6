#pragma once

/* Finds the files of a policy's secrets, and reads none. Those of the caller have no file. */

#include "base/user.h"
#include "plan/plan.h"
#include "run/secret.h"

/* Adds the file behind one name, or behind each that a policy has. systemd would skip a missing one without a
 * word. user:NAME is looked up among the secrets of `caller`; a sandbox for a pool has none, and gets those
 * when it is claimed. */
int secret_locate(const char *secret, const Caller *caller, SecretReader reader, SecretList *list);
int secrets_locate(const Policy *policy, const Caller *caller, SecretList *ret);
/* Adds the caller's NAME=VALUE, in memory. They must be just those that the policy names as caller:NAME. */
int secrets_add_given(const Policy *policy, const Strv *given, SecretList *list);
/* Gives one that systemd would have decrypted its descriptor. */
int secret_decrypt(SecretFile *file);
void secret_list_clear(SecretList *list);

/* Moves out the descriptors for one helper. */
Secrets secrets_take(SecretList *list, SecretReader reader);
