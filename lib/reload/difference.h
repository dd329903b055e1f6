#pragma once

/* Says in words what a reload does to a run. It decides nothing: the proxy judges by the policies themselves.
 * Both sides are as policy_describe() gives them. */

#include "policy/policy.h"

/* Gives `in_force` what a live run can take of `wanted`, with a line for each change, and one for each that
 * it cannot take. */
void difference_apply(json_t *in_force, const json_t *wanted, Strv *applied, Strv *unapplied);

/* A description leaves those out. */
void difference_in_secret_paths(const Policy *started, const Policy *wanted, Strv *unapplied);

/* What is left to a run that has lost its policy. */
json_t *description_without_grants(const json_t *description);

/* Whether the secrets of the wanted credential are fit for the one in force: the two differ in nothing else
 * but their rules. */
bool credential_can_rotate(const json_t *in_force, const json_t *wanted, const char *name);

/* Whether the run has each of the wanted budgets, as it is wanted. */
bool budgets_are_in_force(const json_t *in_force, const json_t *wanted);
