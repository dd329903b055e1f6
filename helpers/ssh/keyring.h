#pragma once

/* An ssh-agent of this run alone, with each credential's key constrained to its user and its servers. */

#include "audit/audit.h"
#include "base/sha256.h"
#include "ipc/messages.h"
#include "policy/policy.h"
#include "wire.h"

/* A login that a credential allows. Both keys are public, and owned. */
typedef struct Destination {
    const Credential *credential;
    const Rule *rule;
    const char *host;
    Bytes key, host_key;
    bool is_authority;           /* `host_key` signs the server's own */
    bool is_lost;                /* by a reload. It is kept, so that no other one passes for it */
    uint8_t digest[SHA256_SIZE]; /* of the secret's text */
} Destination;

typedef struct Keyring {
    Destination *destinations;
    size_t count;
    size_t n_keys;
    bool has_trial_agent;
} Keyring;

/* Starts ssh-agent, which lives until the unit is stopped. `keyring` starts as all zeroes. */
int keyring_load(Keyring *keyring, const Policy *policy, Audit *audit);
/* Returns whether the credential's key has changed. A key that is unfit replaces none. */
int keyring_rotate(Keyring *keyring, const Policy *policy, const Rotation *rotation, Audit *audit);
void keyring_clear(Keyring *keyring);

/* Returns a new connection to ssh-agent. */
int keyring_connect(void);
/* Sends a request and waits for the answer, which is valid until the next call. */
int keyring_ask(int fd, Bytes request, Bytes *ret);

/* The destination with that host key which fits `login` best, or NULL. */
const Destination *keyring_find(const Keyring *keyring, Bytes host_key, const SshRequest *login);
/* Whether one credential has that key, user and host key. ssh-agent knows no ports, so where credentials
 * share a key and a host's name, it would take the user of one with the host key of another. */
bool keyring_allows(const Keyring *keyring, Bytes host_key, const SshRequest *login);

/* Sends a message after its length. `flags` are those of send(). */
int ssh_message_send(int fd, Bytes message, int flags);
/* As ssh-keygen -l shows it. */
char *ssh_fingerprint(Bytes key);
