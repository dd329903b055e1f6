#pragma once

/* Brings a live run's helpers the present secrets of its credentials, and takes away the credentials that it
 * has lost. */

#include "base/user.h"
#include "ipc/messages.h"
#include "policy/policy.h"

/* Starts as all zeroes. */
typedef struct Rotations {
    Rotation items[CREDENTIALS_MAX];
    const Credential *credentials[CREDENTIALS_MAX];
    size_t count;
    int login_fd; /* of UpstreamProxySecret=; 0 for none */
} Rotations;

/* The run's policy at its start and now, and their descriptions. `wanted` is NULL if the run has lost its
 * policy. */
typedef struct RotationInput {
    const Policy *started, *wanted;
    const json_t *in_force, *wanted_description;
    const Caller *caller;
} RotationInput;

/* Opens and decrypts all secrets, and changes nothing. */
int rotations_prepare(Rotations *rotations, const RotationInput *input, Strv *unapplied);
void rotations_deliver(Rotations *rotations, const ReloadChannels *channels, Strv *applied, Strv *unapplied,
                       Strv *failures);
void rotations_clear(Rotations *rotations);
