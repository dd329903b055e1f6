#pragma once

/* A secret is named in a policy by its file in systemd's credential store, or by an absolute path. The
 * launcher finds the file, and systemd reads it for the helper that needs it. */

#include "plan/plan.h"

#define SECRET_SIZE_MAX (32 * KIB)

/* Adds the file behind one name, or behind each that a policy has, and reads none. systemd would skip a
 * missing one without a word. */
int secret_locate(const char *secret, bool for_proxy, SecretList *list);
int secrets_locate(const Policy *policy, SecretList *ret);
void secret_list_clear(SecretList *list);

/* In a helper: the secret's text, without the blanks and line ends that follow it. */
int secret_read(const char *secret, char **ret);
