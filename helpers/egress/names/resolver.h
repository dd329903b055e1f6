#pragma once

/* Resolves names as the host does: /etc/hosts, then its name servers. */

#include "io/loop.h"
#include "rules/address.h"

#define ADDRESSES_MAX 16

typedef struct Resolver Resolver;

typedef struct Lookup {
    bool done;
    bool not_tried;    /* the error is the proxy's own, not a name server's */
    const char *error; /* if it found no address */
    Address addresses[ADDRESSES_MAX];
    size_t count;

    Resolver *resolver;
    Task *task;
} Lookup;

Resolver *resolver_new(void);
void resolver_free(Resolver *resolver);

/* Wakes `task` once it is done, which it may be already. */
Lookup *lookup_start(Resolver *resolver, const char *name, Task *task);
/* At any time. Takes NULL. */
void lookup_free(Lookup *lookup);

/* Asks the name servers about exactly that name. `done` gets their reply, perhaps before this returns, or
 * NULL if none came. */
typedef void QueryDone(void *userdata, const uint8_t *reply, size_t size);
void resolver_query(Resolver *resolver, const char *name, uint16_t type, QueryDone *done, void *userdata);
