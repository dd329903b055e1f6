#pragma once

/* Carries requests from the run's socket to ssh-agent. Each client has a connection of its own there, since
 * ssh-agent remembers by connection which server a client has proved to be talking to. */

#include "keyring.h"

typedef struct Relay {
    Keyring keyring;
    Audit *audit;
    uint64_t audit_left; /* of AuditMax= */
    Strv refusals;       /* the first distinct ones, for the caller */
    uint64_t n_repeats;
} Relay;

typedef struct Client {
    int fd, agent_fd;
    Bytes input;    /* owned: the part of a request that has come, with its length */
    Bytes host_key; /* owned: of the last binding that ssh-agent accepted */
} Client;

/* Returns 1 with a new client, or 0. */
int client_accept(Client *client, int listener_fd);
/* When it is readable. Returns 1, 0 if the client is to be closed, or an error that ends the run. */
int client_serve(Client *client, Relay *relay);
void client_close(Client *client);
