#pragma once

/* A Lifecycle mints, renews and revokes the tokens of one credential. Each has a thread, so an issuer that
 * hangs holds up no other. The threads hand their results to the main thread in SharedState, and it alone
 * talks to the supervisor. */

#include <pthread.h>

#include "issuer.h"
#include "keys.h"
#include "run/helper.h"

/* The current token, the one before it, and one that is being minted or retired. */
#define TOKENS_MAX 3

/* What all lifecycles share with the main thread. */
typedef struct SharedState {
    Helper helper;
    int revocations_fd;
    int stop_fd;                       /* readable once the run is over */
    int wake_fd;                       /* written when a lifecycle has changed what `lock` guards */
    int rotation_fds[CREDENTIALS_MAX]; /* to each lifecycle; the main thread's alone */
    pthread_mutex_t lock;
    /* Under `lock`, as is the audit. */
    json_t *environment; /* for the agent */
    /* For the proxy: each credential's latest token, then each one's certificate. All zeroes for none. */
    TokenUpdate unsent[2 * CREDENTIALS_MAX];
    json_t *notes; /* for the caller */
    char *failure; /* why a first token could not be had */
    size_t n_ready;
    bool asked; /* the proxy wants its tokens */
} SharedState;

/* A token that the issuer may still honour. */
typedef struct HeldToken {
    Token token;
    uint64_t serial;   /* 0: this place is free */
    uint64_t deadline; /* CLOCK_BOOTTIME; 0: unknown */
    uint64_t expires;  /* CLOCK_REALTIME, never too early; 0: unknown */
    uint64_t claimed;  /* CLOCK_REALTIME: the expiry that a JWT names itself, or 0 */
    bool is_jwt;       /* so an API can check it without asking the issuer */
    char fingerprint[17];
} HeldToken;

typedef struct Lifecycle {
    SharedState *shared;
    size_t index;
    Minter minter;
    bool recovering; /* in the stop stage */
    bool rotating;
    int rotations_fd;
    Keys *keys;
    TokenUpdate certificate; /* it goes to the proxy with the next token, which may be bound to it */
    char *placeholder;
    HeldToken held[TOKENS_MAX], *current;
    uint64_t serial;
    uint64_t renew_at;       /* CLOCK_BOOTTIME; 0: never */
    uint64_t noted_until[2]; /* the last expiry in the note on unconfirmed revocations, and on failed ones */
} Lifecycle;

/* Under the lock. Returns false if the channel is full. Other errors mean that the proxy has gone. */
bool shared_state_send_tokens(SharedState *shared);

int lifecycle_init(Lifecycle *lifecycle, SharedState *shared, size_t index);

/* Both are a thread's whole life, and take a Lifecycle. The second revokes what a dead helper left. */
void *lifecycle_run(void *userdata);
void *lifecycle_recover(void *userdata);
