#pragma once

/* The host's side of a store: its trees, reached with the rights of the calling process and no others. */

#include "changes/store.h"

typedef struct Host {
    const Changes *changes;
    int roots[CHANGES_TREES_MAX];
    uint32_t open_index; /* siblings are adjacent, so one open folder saves most look-ups */
    int open_fd;
} Host;

#define HOST_UNOPENED                                                                                        \
    { .roots = {-1, -1}, .open_fd = -1 }

/* Opens the folders that the store names, if they still belong to whom they did. */
int host_open(Host *host, const Changes *changes);
/* Takes `fd` as the only tree, whatever the store names. */
void host_adopt(Host *host, const Changes *changes, int fd);
void host_close(Host *host);

/* An O_PATH descriptor of the folder at an entry's path. It is lent until the next call. */
int host_folder(Host *host, uint32_t index);
/* After a folder may have been removed or replaced. */
void host_forget(Host *host);

int host_open_entry(Host *host, uint32_t index, int flags);
/* A mode of 0 if there is nothing at the entry's path. */
int host_stat(Host *host, uint32_t index, FileState *ret);
/* All of a regular file, or a link's target, with a NUL after it. */
int host_read(Host *host, uint32_t index, const FileState *state, char **ret, size_t *ret_size);
