#include "changes/store/role.h"

#include "base/alloc.h"
#include "base/text.h"

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

static bool is_named(const Changes *changes, uint32_t index, const char *const *names) {
    for (; *names; names++)
        if (strcasecmp(entry_name(changes, index), *names) == 0)
            return true;
    return false;
}

static bool is_git_folder(const Changes *changes, uint32_t index) {
    const Entry *entry = &changes->entries[index];
    return (S_ISDIR(entry->old.mode) || S_ISDIR(entry->new.mode)) && is_named(changes, index, NAMES(".git"));
}

/* A submodule's name may have slashes, so below "modules" some folders only hold others. */
static bool is_submodule(const Changes *changes, uint32_t index) {
    const Entry *entry = &changes->entries[index];

    for (uint32_t i = entry->first_child; i < entry->first_child + entry->n_children; i++)
        if (!entry_is_folder(&changes->entries[i]) || is_named(changes, i, NAMES("objects", "refs")))
            return true;
    return false;
}

static Role role_of_repository(const Entry *entry) {
    return !S_ISDIR(entry->new.mode) || (entry->flags & ENTRY_MOVED) ? ROLE_LOST_REPOSITORY : ROLE_REPOSITORY;
}

/* `top` is the entry directly in the git folder that this one is, or lies in. */
static Role role_in_repository(const Changes *changes, uint32_t index, uint32_t top) {
    const Entry *entry = &changes->entries[index];
    const char *name = entry_name(changes, index), *area = entry_name(changes, top);

    if (changes->roles[changes->repositories[entry->parent]] == ROLE_LOST_REPOSITORY)
        return ROLE_GIT_DATA;
    if (is_named(changes, top, NAMES("refs", "HEAD", "packed-refs", "shallow", "reftable")))
        return entry_is_folder(entry) || text_ends_with(name, ".lock") ? ROLE_GIT_DATA : ROLE_REFERENCE;
    if (streq(area, "worktrees") && streq(name, "HEAD") && changes->entries[entry->parent].parent == top)
        return ROLE_REFERENCE;
    if (streq(area, "worktrees") && streq(entry_name(changes, entry->parent), "reftable") &&
        !entry_is_folder(entry) && !text_ends_with(name, ".lock"))
        return ROLE_REFERENCE;
    /* Only this log names the stashes below the top one. */
    if (streq(area, "logs") && streq(name, "stash") && !entry_is_folder(entry) &&
        changes->entries[entry->parent].parent == top && streq(entry_name(changes, entry->parent), "refs"))
        return ROLE_REFERENCE;
    if (changes->roles[entry->parent] == ROLE_GIT_DATA)
        return ROLE_GIT_DATA;

    if (streq(area, "config") || streq(area, "config.worktree"))
        return ROLE_FILE;
    if (streq(area, "hooks"))
        return entry->parent == top && entry->new.mode &&text_ends_with(name, ".sample") ? ROLE_GIT_DATA
                                                                                         : ROLE_FILE;
    if (streq(area, "lfs") && (entry->parent != top || streq(name, "objects")) &&
        (S_ISDIR(entry->new.mode) || (S_ISREG(entry->new.mode) && !entry->old.mode)))
        return ROLE_FILE;
    if (streq(area, "modules") && entry_is_folder(entry))
        return index != top && is_submodule(changes, index) ? role_of_repository(entry) : ROLE_FILE;
    return ROLE_GIT_DATA;
}

static Role role_outside(const Changes *changes, uint32_t index, const bool *carried) {
    const Entry *entry = &changes->entries[index];

    if (entry->new.mode &&
        (changes->roles[entry->parent] == ROLE_BYTECODE ||
         is_named(changes, index, NAMES("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"))))
        return ROLE_BYTECODE;
    return is_git_folder(changes, index) && !carried[index] ? role_of_repository(entry) : ROLE_FILE;
}

/* A repository that only moved with its folder stays the host's own files. Marks both of its places. */
static void find_carried(const Changes *changes, bool *carried) {
    for (uint32_t i = changes->header.n_trees; i < changes->header.n_entries; i++) {
        const Entry *entry = &changes->entries[i];

        if ((entry->flags & (ENTRY_MOVED | ENTRY_IN_LAYER)) == ENTRY_MOVED && !entry->old.mode &&
            is_git_folder(changes, i) && !changes->entries[entry->source].new.mode)
            carried[i] = carried[entry->source] = true;
    }
}

void changes_assign_roles(Changes *changes) {
    size_t count = changes->header.n_entries;
    AUTO_FREE uint32_t *tops = xcalloc(count, sizeof(uint32_t));
    AUTO_FREE bool *carried = xcalloc(count, sizeof(bool));

    free(changes->roles);
    free(changes->repositories);
    changes->roles = xcalloc(count, 1);
    changes->repositories = xcalloc(count, sizeof(uint32_t));
    find_carried(changes, carried);
    for (uint32_t i = 0; i < count; i++) {
        uint32_t parent = changes->entries[i].parent;
        uint32_t repository = parent == NO_ENTRY ? NO_ENTRY : changes->repositories[parent];
        Role role;

        if (i == 0)
            role = ROLE_FILE;
        else if (parent == NO_ENTRY)
            role = ROLE_REPOSITORY;
        else if (repository == NO_ENTRY)
            role = role_outside(changes, i, carried);
        else {
            tops[i] = parent == repository ? i : tops[parent];
            role = role_in_repository(changes, i, tops[i]);
        }
        changes->roles[i] = (uint8_t)role;
        changes->repositories[i] = role == ROLE_REPOSITORY || role == ROLE_LOST_REPOSITORY ? i : repository;
    }
}

bool entry_counts(const Changes *changes, uint32_t index) {
    return entry_is_pending(changes, index) && changes->roles[index] < ROLE_GIT_DATA;
}
