/* Reads an overlay's upper layer as a list of changed paths.
 *
 * "The host's" folders are those of the snapshot that the run saw, if it had one; base.c then compares them
 * with the real ones. Without a snapshot, only time stamps and origins tell what the host changed meanwhile.
 *
 * Three folders meet at each path: the layer's, the host's ("old"), and the host's folder that showed through
 * the layer's ("below"). Usually the last two are one, and only the layer's names matter. If the agent
 * deleted, replaced or renamed the folder they differ, and each name in either is a change. The entries are
 * their own queue, so depth costs neither stack nor descriptors. */

#include "changes/store/scan.h"

#include <sys/xattr.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "base/worker.h"
#include "changes/store/access.h"
#include "changes/store/content.h"
#include "changes/store/hide.h"
#include "changes/store/origin.h"
#include "changes/store/tree.h"

/* Each folder is opened by its path. This bounds the sum of those look-ups, at about a minute's work. */
#define LOOKUP_BUDGET (UINT64_C(4) << 30)
#define COST_OF_A_STEP 32

/* What the scan knows of an entry beyond what is stored. */
typedef struct EntryDetails {
    char *redirect; /* the name that a renamed folder had; from the root if it starts with a slash */
    uint16_t depth;
    bool swapped;    /* the host put another folder here, or above, during the run */
    bool unreadable; /* the host's file, for the agent; and it moved with no folder */
} EntryDetails;

typedef struct Scan {
    const SealRequest *request;
    Changes *changes;
    EntryDetails *details;
    size_t names_capacity;
    uint64_t lookup_cost;
    bool has_private;
} Scan;

typedef struct Folder {
    uint32_t index;
    const SealTree *tree;
    const Caller *caller;
    struct stat agent;  /* the layer's root, which is the agent's */
    const char *prefix; /* of its paths, for Hide= */
    char *path, *below_path;
    int upper_fd, old_fd, below_fd; /* -1 if there is none; below_fd also if it is old_fd */
    bool in_place;                  /* "below" is "old" */
    bool all_agents;                /* as in the request */
    bool denied;                    /* the caller may not look into one of them */
} Folder;

static void scan_clear(Scan *scan) {
    for (size_t i = 0; i < scan->changes->header.n_entries; i++)
        free(scan->details[i].redirect);
    free(scan->details);
}

static void folder_clear(Folder *folder) {
    free(folder->path);
    free(folder->below_path);
    closep(&folder->upper_fd);
    closep(&folder->old_fd);
    closep(&folder->below_fd);
}

static int add_entry(Scan *scan, const char *name, const Entry *entry) {
    Changes *changes = scan->changes;
    StoreHeader *header = &changes->header;
    size_t size = strlen(name) + 1;

    if (header->n_entries == CHANGES_ENTRIES_MAX)
        return fail(E2BIG, "more than %d files changed", CHANGES_ENTRIES_MAX);
    if (header->names_size + size > scan->names_capacity)
        changes->names =
            must(realloc(changes->names, scan->names_capacity = 2 * (header->names_size + size)));
    memcpy(changes->names + header->names_size, name, size);

    scan->details = array_grow(scan->details, header->n_entries, sizeof(EntryDetails));
    if (entry->parent != NO_ENTRY)
        scan->details[header->n_entries].depth = (uint16_t)(scan->details[entry->parent].depth + 1);

    Entry *added = ARRAY_APPEND(changes->entries, header->n_entries);
    *added = *entry;
    added->name = (uint32_t)header->names_size;
    added->source = added->first_link = NO_ENTRY;
    header->names_size += size;
    return 0;
}

/* Where on the host a folder's lower half lies, as the overlay would look it up; NULL if it has none. */
static char *find_below(const Scan *scan, uint32_t index) {
    const Changes *changes = scan->changes;
    AUTO_FREE const char **names = xcalloc(scan->details[index].depth + 1U, sizeof(char *));
    size_t count = 0, size = 0;

    for (uint32_t i = index; i >= changes->header.n_trees; i = changes->entries[i].parent) {
        const char *redirect = scan->details[i].redirect;

        if (changes->entries[i].flags & ENTRY_OPAQUE)
            return NULL;
        names[count] = redirect ? redirect + (*redirect == '/') : entry_name(changes, i);
        size += strlen(names[count++]) + 1;
        if (redirect && *redirect == '/')
            break;
    }
    if (count == 0)
        return xstrdup(".");

    char *path = xcalloc(size, 1), *end = path;
    while (count-- > 0)
        end = stpcpy(stpcpy(end, names[count]), count > 0 ? "/" : "");
    return path;
}

static int open_as_caller(const Folder *folder, int dir_fd, const char *path, int flags) {
    worker_suspend_capabilities(folder->caller);
    int fd = tree_open(dir_fd, path, flags);
    worker_resume_capabilities(folder->caller);
    return fd;
}

static int open_on_host(Folder *folder, const char *path, int *ret_fd) {
    /* The dot asks for the right to search it, too. */
    AUTO_FREE char *inside = xasprintf("%s/.", path);
    int fd = open_as_caller(folder, seal_tree_start(folder->tree), inside, O_RDONLY | O_DIRECTORY);

    *ret_fd = fd < 0 ? -1 : fd;
    folder->denied |= fd == -EACCES;
    return fd < 0 && fd != -EACCES && !error_is_absence(fd) ? fd : 0;
}

static int read_layer_marks(Scan *scan, const Folder *folder) {
    char value[PATH_MAX];

    if (fgetxattr(folder->upper_fd, "trusted.overlay.opaque", value, sizeof(value)) == 1 && value[0] == 'y') {
        scan->changes->entries[folder->index].flags |= ENTRY_OPAQUE;
        return 0;
    }
    ssize_t n = fgetxattr(folder->upper_fd, "trusted.overlay.redirect", value, sizeof(value));
    if (n > 0)
        scan->details[folder->index].redirect = xstrndup(value, (size_t)n);
    return n < 0 && errno != ENODATA ? fail(errno, "cannot read the overlay's attributes: %m") : 0;
}

/* An agent can rename what it cannot read, and the overlay then copies that with root's rights. */
static bool is_closed_to_owner(const Folder *folder, int fd, const char *name) {
    struct stat root, st;

    return fd >= 0 && !folder->all_agents &&
           (fstat(folder->tree->host_fd, &root) < 0 ||
            fstatat(fd, name, &st, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW) < 0 ||
            !access_is_granted(&root, fd, name, &st, S_ISDIR(st.st_mode) ? S_IROTH | S_IXOTH : S_IROTH));
}

static int folder_open(Scan *scan, Folder *folder) {
    Entry *entry = &scan->changes->entries[folder->index];
    int r = 0;

    if (S_ISDIR(entry->new.mode) && (entry->flags & ENTRY_IN_LAYER)) {
        folder->upper_fd = tree_open(folder->tree->upper_fd, folder->path, O_RDONLY | O_DIRECTORY);
        r = folder->upper_fd < 0 ? folder->upper_fd : read_layer_marks(scan, folder);
    }
    if (r >= 0 && S_ISDIR(entry->old.mode) && !(entry->flags & ENTRY_HIDDEN))
        r = open_on_host(folder, folder->path, &folder->old_fd);
    if (r < 0)
        return r;

    folder->below_path = S_ISDIR(entry->new.mode) ? find_below(scan, folder->index) : NULL;
    folder->in_place = folder->below_path && streq(folder->below_path, folder->path);
    if (folder->in_place && !folder->denied)
        return 0;
    if (folder->below_path)
        r = open_on_host(folder, folder->below_path, &folder->below_fd);

    if (folder->denied || is_closed_to_owner(folder, folder->old_fd, "") ||
        is_closed_to_owner(folder, folder->below_fd, "")) {
        entry->flags =
            (entry->flags & ~(uint32_t)ENTRY_MOVED) | ENTRY_HIDDEN | (entry->new.mode ? 0 : ENTRY_SAME);
        closep(&folder->old_fd);
        closep(&folder->below_fd);
    } else if (folder->below_fd >= 0)
        entry->flags |= ENTRY_MOVED;
    else if (scan->details[folder->index].redirect)
        entry->flags |= ENTRY_OMITTED; /* the host has since taken the renamed folder away */
    return r;
}

static bool is_hidden(const Folder *folder, const char *path, const char *name, uint32_t mode) {
    if (!mode || !folder->tree->hide || folder->tree->hide->count == 0)
        return false;

    AUTO_FREE char *full = streq(path, ".") ? xasprintf("%s%s", folder->prefix, name)
                                            : xasprintf("%s%s/%s", folder->prefix, path, name);
    return hide_matches(folder->tree->hide, full, S_ISDIR(mode));
}

/* Opening a file for writing copies it to the layer, whether or not anything is written. */
static bool is_mere_copy(const Folder *folder, const char *name, const Entry *entry) {
    const FileState *old = &entry->old, *new = &entry->new;

    if (!S_ISREG(new->mode) || old->mode != new->mode || old->size != new->size || old->mtime != new->mtime ||
        new->links != 1)
        return false;

    AUTO_CLOSE int a = tree_open(folder->upper_fd, name, O_RDONLY),
                   b = open_as_caller(folder, folder->old_fd, name, O_RDONLY);
    return a >= 0 && b >= 0 && content_is_equal(a, b, new->size) && xattrs_are_equal(a, b);
}

static int read_new_state(const Folder *folder, const char *name, Entry *entry) {
    struct stat st;

    if (folder->upper_fd >= 0 && fstatat(folder->upper_fd, name, &st, AT_SYMLINK_NOFOLLOW) == 0) {
        entry->flags |= ENTRY_IN_LAYER;
        if (!S_ISCHR(st.st_mode) || st.st_rdev != 0)
            entry->new = file_state(&st);
        if (S_ISREG(st.st_mode) && !folder->all_agents &&
            !access_is_granted(&folder->agent, folder->upper_fd, name, &st, S_IROTH))
            entry->flags |= ENTRY_PRIVATE | ENTRY_HIDDEN;
        return 0;
    }
    if (folder->upper_fd >= 0 && error_is_damage(-errno)) {
        entry->flags |= ENTRY_IN_LAYER | ENTRY_LOST;
        entry->new = (FileState){.mode = S_IFREG, .links = 1};
        return 0;
    }
    if (folder->upper_fd >= 0 && errno != ENOENT)
        return fail(errno, "cannot look at %s: %m", name);

    int r = tree_stat(folder->below_fd, name, &entry->new);
    if (is_hidden(folder, folder->below_path, name, entry->new.mode))
        entry->new = (FileState){0};
    if (entry->new.mode)
        entry->flags |= ENTRY_MOVED;
    return r;
}

static bool changed_during_run(const Scan *scan, const Entry *entry) {
    return entry->old.mode && entry->old.ctime >= (int64_t)scan->request->started_usec * 1000;
}

static int scan_name(Scan *scan, const Folder *folder, const char *name) {
    Entry entry = {.parent = folder->index};

    int r = tree_stat(folder->old_fd, name, &entry.old);
    if (r >= 0)
        r = read_new_state(folder, name, &entry);
    if (r < 0 || (!entry.old.mode && !entry.new.mode && !(entry.flags & ENTRY_IN_LAYER)))
        return r;

    if ((scan->changes->entries[folder->index].flags & ENTRY_HIDDEN) ||
        is_hidden(folder, folder->path, name, entry.old.mode))
        entry.flags |= ENTRY_HIDDEN;
    if (!entry.new.mode && (!entry.old.mode || (entry.flags & ENTRY_HIDDEN)))
        entry.flags |= ENTRY_SAME;
    else if (folder->in_place && !(entry.flags & ENTRY_HIDDEN) && is_mere_copy(folder, name, &entry))
        return 0;

    if (folder->tree->base_fd <= 0 &&
        (changed_during_run(scan, &entry) || (entry.old.mode && scan->details[folder->index].swapped) ||
         (!entry.old.mode && S_ISREG(entry.new.mode) && (entry.flags & ENTRY_IN_LAYER) &&
          origin_is_gone(folder->upper_fd, name, folder->tree->host_fd))))
        entry.flags |= ENTRY_RACED;

    r = add_entry(scan, name, &entry);
    if (r >= 0 && S_ISREG(entry.old.mode))
        scan->details[scan->changes->header.n_entries - 1].unreadable =
            is_closed_to_owner(folder, folder->old_fd, name);
    scan->has_private |= (entry.flags & ENTRY_PRIVATE) != 0;
    return r;
}

/* The files in a folder that the host moved here keep their old times. */
static bool is_swapped(const Scan *scan, const Folder *folder) {
    const Entry *entry = &scan->changes->entries[folder->index];

    if (folder->in_place)
        return origin_differs(folder->upper_fd, folder->old_fd);
    /* A later change of its names hides the move, so a folder that the run made anew gets no benefit of
     * doubt. */
    return scan->details[entry->parent].swapped ||
           (changed_during_run(scan, entry) &&
            (entry->old.ctime != entry->old.mtime || S_ISDIR(entry->new.mode)));
}

static void judge_folder(Scan *scan, const Folder *folder) {
    Entry *entry = &scan->changes->entries[folder->index];
    int new_fd = folder->upper_fd >= 0 ? folder->upper_fd : folder->below_fd;

    if (folder->old_fd >= 0 && new_fd >= 0 && entry->old.mode == entry->new.mode &&
        !(entry->flags & ENTRY_OMITTED) &&
        (entry->parent == NO_ENTRY || xattrs_are_equal(folder->old_fd, new_fd)))
        entry->flags |= ENTRY_SAME;

    if (folder->old_fd >= 0 && !folder->in_place)
        entry->flags |= ENTRY_EMPTIED;

    if (entry->parent != NO_ENTRY && folder->old_fd >= 0 && folder->tree->base_fd <= 0)
        scan->details[folder->index].swapped = is_swapped(scan, folder);
}

static int scan_folder(Scan *scan, uint32_t index) {
    Changes *changes = scan->changes;
    CLEANUP(strv_clear) Strv names = {0};
    CLEANUP(folder_clear)
    Folder folder = {
        .index = index,
        .tree = &scan->request->trees[entry_tree(changes, index)],
        .caller = scan->request->caller,
        .all_agents = scan->request->all_agents,
        .prefix = hide_prefix(entry_tree(changes, index)),
        .path = entry_path(changes, index),
        .upper_fd = -1,
        .old_fd = -1,
        .below_fd = -1,
    };

    scan->lookup_cost += strlen(folder.path) + (size_t)scan->details[index].depth * COST_OF_A_STEP;
    int r = fstat(folder.tree->upper_fd, &folder.agent) < 0 ? fail(errno, "%m") : folder_open(scan, &folder);
    const int listed[] = {folder.upper_fd, folder.in_place ? -1 : folder.old_fd, folder.below_fd};
    for (size_t i = 0; r >= 0 && i < ELEMENTS(listed); i++)
        if (listed[i] >= 0)
            r = tree_list(listed[i], &names);
    if (error_is_damage(r) && index >= changes->header.n_trees) {
        changes->entries[index].flags |= ENTRY_OMITTED;
        return 0;
    }
    if (r < 0)
        return r;

    if (names.count > 0 && scan->details[index].depth == CHANGES_DEPTH_MAX) {
        changes->entries[index].flags |= ENTRY_OMITTED;
        return 0;
    }
    judge_folder(scan, &folder);
    names_sort(&names);

    uint32_t first = (uint32_t)changes->header.n_entries;
    for (size_t i = 0; r >= 0 && i < names.count; i++)
        r = scan_name(scan, &folder, names.items[i]);
    changes->entries[index].first_child = first;
    changes->entries[index].n_children = (uint32_t)changes->header.n_entries - first;
    return r;
}

/* The place that a moved file left is a change too, so it has an entry, unless the host interfered. */
static void find_source(const Scan *scan, uint32_t index) {
    const Changes *changes = scan->changes;
    Entry *entry = &changes->entries[index];
    uint32_t from = changes->entries[entry->parent].source;

    if (scan->details[index].redirect) {
        AUTO_FREE char *path = find_below(scan, index);
        entry->source = path ? entry_find(changes, entry_tree(changes, index), path) : NO_ENTRY;
    } else if (from != NO_ENTRY)
        entry->source = entry_child(changes, from, entry_name(changes, index));

    if (entry->source == NO_ENTRY || entry->source < changes->header.n_trees ||
        ((changes->entries[entry->source].old.mode ^ entry->new.mode) & S_IFMT)) {
        entry->source = NO_ENTRY;
        entry->flags = (entry->flags & ~(uint32_t)(ENTRY_MOVED | ENTRY_SAME)) | ENTRY_OMITTED;
    } else if (!(entry->flags & ENTRY_IN_LAYER)) {
        entry->new = changes->entries[entry->source].old;
        scan->details[entry->source].unreadable = false;
    }
}

/* A folder that holds a hidden file stays when the agent deletes it. So does any file that a private one may
 * have been renamed from. */
static void spare_hidden(const Scan *scan, uint32_t index) {
    Entry *entry = &scan->changes->entries[index], *parent = &scan->changes->entries[entry->parent];

    if (scan->has_private && scan->details[index].unreadable)
        entry->flags |= entry->new.mode ? ENTRY_HIDDEN : ENTRY_HIDDEN | ENTRY_SAME;
    if (!(entry->flags & ENTRY_HIDDEN) || !entry->old.mode || S_ISDIR(parent->new.mode))
        return;
    parent->flags |= parent->new.mode ? ENTRY_HIDDEN : ENTRY_HIDDEN | ENTRY_SAME;
}

int changes_scan(const SealRequest *request, Changes *changes) {
    CLEANUP(scan_clear)
    Scan scan = {.request = request, .changes = changes, .details = xcalloc(1, sizeof(EntryDetails))};
    int r = 0;

    for (size_t i = 0; r >= 0 && i < request->n_trees; i++) {
        Entry root = {.parent = NO_ENTRY, .flags = ENTRY_IN_LAYER};

        if ((r = tree_stat(seal_tree_start(&request->trees[i]), "", &root.old)) < 0 ||
            (r = tree_stat(request->trees[i].upper_fd, "", &root.new)) < 0)
            return r;
        if (request->trees[i].base_fd <= 0 && changed_during_run(&scan, &root))
            root.flags |= ENTRY_RACED;
        r = add_entry(&scan, request->trees[i].path, &root);
    }
    for (uint32_t i = 0; r >= 0 && i < changes->header.n_entries; i++) {
        if (!S_ISDIR(changes->entries[i].old.mode) && !S_ISDIR(changes->entries[i].new.mode))
            continue;
        if (scan.lookup_cost > LOOKUP_BUDGET)
            changes->entries[i].flags |= ENTRY_OMITTED;
        else
            r = scan_folder(&scan, i);
    }
    if (r < 0)
        return r;

    for (uint32_t i = changes->header.n_trees; i < changes->header.n_entries; i++)
        if (changes->entries[i].flags & ENTRY_MOVED)
            find_source(&scan, i);
    for (uint32_t i = (uint32_t)changes->header.n_entries; i-- > changes->header.n_trees;)
        spare_hidden(&scan, i);
    return 0;
}

static int compare_inodes(const void *a, const void *b, void *context) {
    const Entry *entries = context;
    uint32_t i = *(const uint32_t *)a, j = *(const uint32_t *)b;

    if (entries[i].new.inode != entries[j].new.inode)
        return entries[i].new.inode < entries[j].new.inode ? -1 : 1;
    return i < j ? -1 : 1;
}

void changes_find_hard_links(Changes *changes) {
    Entry *entries = changes->entries;
    AUTO_FREE uint32_t *linked = NULL;
    size_t count = 0;

    for (uint32_t i = 0; i < changes->header.n_entries; i++)
        if ((entries[i].flags & ENTRY_IN_LAYER) && !S_ISDIR(entries[i].new.mode) && entries[i].new.links > 1)
            *ARRAY_APPEND(linked, count) = i;
    if (count > 0)
        qsort_r(linked, count, sizeof(*linked), compare_inodes, entries);
    for (size_t i = 0; i < count; i++) {
        bool follows = i > 0 && entries[linked[i - 1]].new.inode == entries[linked[i]].new.inode;
        entries[linked[i]].first_link = follows ? entries[linked[i - 1]].first_link : linked[i];
    }
}
