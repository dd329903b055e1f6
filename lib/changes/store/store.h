#pragma once

/* The stored form of a run's changes, described in docs/storage.md. For each path that the agent touched it
 * says what was there at the start and what the agent left. No name of the agent's reaches the host's disk.
 *
 * A file may hold several stores, which share contents. A store's descriptor is positioned at its header, and
 * is read and written only at given offsets, which count from the start of the file.
 *
 * Entries form trees and lie breadth first: the roots come first, a parent precedes its children, and the
 * children of a folder are adjacent and sorted by name. */

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#include "base/cleanup.h"

#define STORE_MAGIC "unitboxC"
#define STORE_VERSION 3
#define STORE_VERSION_ALONE 2 /* is enough for the first store in a file */
#define CHANGES_TREES_MAX 2   /* the workspace; a linked worktree's git folder */
#define CHANGES_DEPTH_MAX 4096
#define CHANGES_ENTRIES_MAX 4000000
#define CHANGES_TEXT_MAX (UINT64_C(16) << 20) /* a larger file counts as binary */
#define NO_ENTRY UINT32_MAX

typedef struct ChangesSummary {
    uint64_t added, modified, deleted; /* files, links and folders; all 0 if nothing changed */
    uint64_t omitted;                  /* folders whose contents could not be kept */
    uint64_t bytes;                    /* the size of the store */
} ChangesSummary;

typedef struct StoreHeader {
    char magic[8];
    uint32_t version, n_trees;
    uint64_t n_entries, names_size;
    uint64_t
        entries_offset; /* the names follow the entries, and a byte for each applied entry follows them */
    uint64_t started_usec;
    uint64_t token;         /* random: names the folders in which apply prepares its work */
    uint64_t owner;         /* of the workspace */
    ChangesSummary summary; /* of what is still to be applied */
} StoreHeader;

typedef struct FileState {
    uint64_t inode, size;
    int64_t mtime, ctime; /* nanoseconds */
    uint32_t mode;        /* with the type; 0 if there is no such file */
    uint32_t links;
} FileState;

enum {
    ENTRY_IN_LAYER = 1 << 0,   /* the upper layer had it, if only as a whiteout */
    ENTRY_OPAQUE = 1 << 1,     /* a folder through which nothing of the host's showed */
    ENTRY_MOVED = 1 << 2,      /* it is the host's `source`, carried here by renaming a folder */
    ENTRY_RACED = 1 << 3,      /* the host changed it during the run */
    ENTRY_HIDDEN = 1 << 4,     /* the agent could not see the host's, which must stay as it is */
    ENTRY_OMITTED = 1 << 5,    /* what the agent saw in it is not in the store */
    ENTRY_SAME = 1 << 6,       /* no change: only the way to others */
    ENTRY_EMPTIED = 1 << 7,    /* the agent deleted or renamed the host's folder: all its names are entries */
    ENTRY_PRIVATE = 1 << 8,    /* another user's file, which the agent could not read: no contents are kept */
    ENTRY_UNREADABLE = 1 << 9, /* the scratch space had lost it. It is also private and hidden */
    ENTRY_HAS_BASE = 1 << 10,  /* the store has its contents as they were at the start */
    ENTRY_BASE_UNKNOWN = 1 << 11, /* the run began on another version than its snapshot's */
    ENTRY_IGNORED = 1 << 12,      /* by the host's git */
    ENTRY_REBASED = 1 << 14,      /* `old` is what an apply gave the host while the run was alive */
    ENTRY_CARRIED = 1 << 15,      /* unchanged since then, and still the snapshot's file at `source` */
    ENTRY_NO_SNAPSHOT = 1 << 16,  /* on the root of a capture: the run sees the host's folder itself */
};

#define ENTRY_LOST (ENTRY_UNREADABLE | ENTRY_PRIVATE | ENTRY_HIDDEN)

typedef struct Entry {
    uint32_t parent, first_child, n_children;
    uint32_t name; /* offset among the names; a root's is the tree's absolute path */
    uint32_t flags;
    uint32_t source;     /* with ENTRY_MOVED or ENTRY_CARRIED */
    uint32_t first_link; /* the first of several hard links to one file, itself included; else NO_ENTRY */
    uint32_t xattrs_size;
    uint64_t data, data_size; /* where the contents lie; the attributes follow them */
    FileState old, new;
    uint64_t base; /* with ENTRY_HAS_BASE, where old.size bytes lie. Version 1 ends before it */
} Entry;

_Static_assert(sizeof(StoreHeader) == 104 && sizeof(Entry) == 136, "the stored format has no padding");

typedef struct Changes {
    int fd;
    StoreHeader header;
    Entry *entries;
    char *names;
    bool *applied;
    uint8_t *roles;         /* see role.h */
    uint32_t *repositories; /* the git folder that each entry is or lies in, or NO_ENTRY */
} Changes;

static inline uint64_t changes_total(const ChangesSummary *summary) {
    return summary->added + summary->modified + summary->deleted + summary->omitted;
}

uint64_t store_position(int fd);
/* The offset after a store's last byte. */
uint64_t store_end(const StoreHeader *header);
/* Whether its file holds nothing else. */
bool store_is_alone(int fd, const StoreHeader *header);

int changes_read_header(int fd, StoreHeader *ret);

/* These take `fd`, also if they fail. */
int changes_open_fd(int fd, Changes **ret);
int changes_open_at(int fd, uint64_t position, Changes **ret);
void changes_free(Changes *changes);
DEFINE_CLEANUP(Changes *, changes_free)

/* Counts what is still to be applied, into the header. */
void changes_count(Changes *changes);
/* Writes a header with new counts to disk, and a byte for each entry: 1 if it is applied. */
int changes_save_progress(int fd, const StoreHeader *header, const uint8_t *applied);

/* Writes the entries again, before the store is in use. */
int changes_save_entries(const Changes *changes);

static inline bool changes_any(const ChangesSummary *summary) {
    return changes_total(summary) > 0;
}

static inline const char *entry_name(const Changes *changes, uint32_t index) {
    return changes->names + changes->entries[index].name;
}

static inline bool entry_is_pending(const Changes *changes, uint32_t index) {
    return !(changes->entries[index].flags & ENTRY_SAME) && !(changes->applied && changes->applied[index]);
}

/* Whether its new version is the one that the run started with at `source`. */
static inline bool entry_is_from_snapshot(const Entry *entry) {
    return (entry->flags & (ENTRY_MOVED | ENTRY_CARRIED)) && !(entry->flags & ENTRY_IN_LAYER);
}

/* Whether the store has its new version's contents and attributes. */
static inline bool entry_has_contents(const Entry *entry) {
    if (entry_is_from_snapshot(entry))
        return S_ISDIR(entry->new.mode);
    return entry->new.mode && (entry->flags & (ENTRY_IN_LAYER | ENTRY_PRIVATE)) == ENTRY_IN_LAYER;
}

/* The child of that name, or what a relative path leads to; NO_ENTRY if there is none. */
uint32_t entry_child(const Changes *changes, uint32_t folder, const char *name);
uint32_t entry_find(const Changes *changes, uint32_t folder, const char *path);
/* The same for a path that starts at the workspace, or is absolute. */
uint32_t entry_at_path(const Changes *changes, const char *path);

/* The index of an entry's root, which is the number of its tree. */
uint32_t entry_tree(const Changes *changes, uint32_t index);
/* Relative to the entry's tree; "." for a root. */
char *entry_path(const Changes *changes, uint32_t index);
/* For people: relative in the workspace, absolute in any other tree. Not escaped. */
char *entry_label(const Changes *changes, uint32_t index);

/* Depth first through all trees, starting from 0; NO_ENTRY after the last. */
uint32_t entry_next(const Changes *changes, uint32_t index);

FileState file_state(const struct stat *st);
