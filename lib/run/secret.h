#pragma once

#include "plan/plan.h"

/* The folders of systemd's credential store, in the order of look-up. Ends with NULL. */
extern const char *const credential_stores[];

/* Finds the file behind each Secret=, and reads none. systemd would skip a missing one without a word. */
int secrets_locate(const Policy *policy, SecretList *ret);
void secret_list_clear(SecretList *list);
