#pragma once

/* All that root's processes write to the audit, for any run, is one chain of signed entries: the host's. A
 * writer holds its lock until the entry is in the journal's queue, so the journal has them in order.
 *
 * The head is in /run, where neither a full disk nor a power cut can leave it wrong. A copy on the disk
 * starts the next boot's. It is not synced, so it may be behind, and the first entry of a boot says that it
 * is one. The same file tells which run each of the latest entries was about, so that a loss can be given a
 * name. */

#include "audit/host-key.h"

/* The number of entries for which that is known. */
#define HOST_INDEX_SIZE 65536

typedef struct HostChain {
    bool locked;
    bool new_boot; /* nothing has been signed since the host started */
    ChainHead head;
    HostKey key;
} HostChain;

typedef struct HostIndexSlot {
    uint64_t number, time;
    char invocation[32];
    char event[16]; /* cut short if need be; with a NUL */
} HostIndexSlot;

/* Opens what a process can no longer reach once it has confined itself. */
int host_chain_open(void);
/* Does ahead of time what would slow the first signature down, such as making the key. */
int host_chain_prepare(void);

int host_chain_lock(HostChain *ret);
void host_chain_unlock(HostChain *chain);

/* Stores `chain->head`: the first before its entry is sent, the second after. */
int host_chain_announce(HostChain *chain);
void host_chain_commit(HostChain *chain, const char *invocation, const char *event);

/* For readers. They change nothing, and leave the head empty if this host has never signed. */
int host_chain_read_head(ChainHead *ret, bool *ret_new_boot);
int host_index_open(void);
bool host_index_read(int fd, uint64_t number, HostIndexSlot *ret);
