#include "changes/store/seal.h"

#include <sys/random.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/quantity.h"
#include "base/worker.h"
#include "changes/store/base.h"
#include "changes/store/rebase.h"
#include "changes/store/role.h"
#include "changes/store/scan.h"
#include "changes/store/tree.h"

#define SMALL_STORE (16 * MIB)

static int pack_children(const SealRequest *request, const Earlier *earlier, Changes *changes,
                         Appender *appender, uint32_t index) {
    const Entry *folder = &changes->entries[index];
    const SealTree *tree = &request->trees[entry_tree(changes, index)];
    AUTO_FREE char *path = entry_path(changes, index);

    AUTO_CLOSE int fd = tree_open(tree->upper_fd, path, O_PATH | O_DIRECTORY);
    int r = fd;
    for (uint32_t i = folder->first_child; r >= 0 && i < folder->first_child + folder->n_children; i++) {
        Entry *entry = &changes->entries[i];

        if (!(entry->flags & ENTRY_IN_LAYER) || (entry->flags & ENTRY_PRIVATE))
            continue;
        if (!S_ISDIR(entry->new.mode))
            entry->new.mode &= ~(uint32_t)(S_ISUID | S_ISGID);
        if (entry->first_link < i) {
            entry->data = changes->entries[entry->first_link].data;
            entry->data_size = changes->entries[entry->first_link].data_size;
            entry->xattrs_size = changes->entries[entry->first_link].xattrs_size;
            entry->flags |= changes->entries[entry->first_link].flags & ENTRY_UNREADABLE ? ENTRY_LOST : 0;
            continue;
        }
        r = earlier_pack(earlier, i, appender, fd, entry_name(changes, i), entry);
        if (r == -ENODATA) {
            /* A folder has lost only its attributes. */
            entry->flags |= S_ISDIR(entry->new.mode) ? 0 : ENTRY_LOST;
            entry->data_size = entry->xattrs_size = 0;
            r = 0;
        }
    }
    return r;
}

/* Apply makes the folders below a renamed one anew, so it needs their attributes. */
static int pack_moved_folder(const SealRequest *request, const Earlier *earlier, Changes *changes,
                             Appender *appender, uint32_t index) {
    Entry *entry = &changes->entries[index];
    AUTO_FREE char *path = entry_path(changes, entry->source);

    /* Without a snapshot, the host may have taken it away. */
    AUTO_CLOSE int fd =
        base_open_folder(request, seal_tree_start(&request->trees[entry_tree(changes, index)]), path);
    return fd < 0 ? 0 : earlier_pack(earlier, index, appender, fd, ".", entry);
}

static int pack_layers(const SealRequest *request, const Earlier *earlier, Changes *changes,
                       Appender *appender) {
    int r = 0;

    changes_find_hard_links(changes);
    for (uint32_t i = 0; r >= 0 && i < changes->header.n_entries; i++)
        if (changes->entries[i].n_children > 0 && S_ISDIR(changes->entries[i].new.mode) &&
            (changes->entries[i].flags & ENTRY_IN_LAYER))
            r = pack_children(request, earlier, changes, appender, i);
        else if (S_ISDIR(changes->entries[i].new.mode) && entry_is_from_snapshot(&changes->entries[i]))
            r = pack_moved_folder(request, earlier, changes, appender, i);
    return r;
}

static int finish_store(const SealRequest *request, Changes *changes, Appender *appender) {
    const uint64_t position = store_position(changes->fd);
    StoreHeader *header = &changes->header;
    struct stat st;

    if (fstat(request->trees[0].host_fd, &st) < 0)
        return fail(errno, "%m");
    if (getrandom(&header->token, sizeof(header->token), 0) < 0)
        return fail(errno, "%m");
    header->owner = st.st_uid;
    header->version = position == 0 ? STORE_VERSION_ALONE : STORE_VERSION;

    header->entries_offset = appender->offset;
    changes->applied = xcalloc(header->n_entries, sizeof(bool));
    int r = appender_write(appender, changes->entries, header->n_entries * sizeof(Entry));
    if (r >= 0)
        r = appender_write(appender, changes->names, header->names_size);
    if (r >= 0)
        r = appender_write(appender, changes->applied, header->n_entries);
    if (r < 0)
        return r;

    header->summary.bytes = appender->offset - position;
    if (write_exactly(changes->fd, header, sizeof(*header), position) < 0)
        return fail(errno, "%m");
    if (fsync(changes->fd) < 0)
        return fail(errno, "%m");
    return 0;
}

static int list_changes(const SealRequest *request, Earlier *earlier, Changes *changes) {
    int r = changes_scan(request, changes);
    if (r < 0)
        return r;
    changes->entries[0].flags |=
        request->is_capture && request->trees[0].base_fd <= 0 ? ENTRY_NO_SNAPSHOT : 0;
    r = earlier_open(request, earlier);
    if (r < 0)
        return r;
    r = request->follows_review ? rebase_add_entries(request, earlier->stores[0], changes) : 0;
    if (r < 0)
        return r;
    earlier_match(earlier, changes);
    return 0;
}

static bool is_worth_storing(const SealRequest *request, Changes *changes) {
    changes_assign_roles(changes);
    changes_count(changes);
    return request->is_capture || changes_any(&changes->header.summary);
}

static int seal_job(const void *context, json_t *result) {
    const SealRequest *request = context;
    const uint64_t position = store_position(request->store_fd);
    Appender appender = {request->store_fd, position + sizeof(StoreHeader), request->floor,
                         position + SMALL_STORE};
    CLEANUP(changes_freep) Changes *changes = xcalloc(1, sizeof(Changes));
    CLEANUP(earlier_clear) Earlier earlier = {0};

    changes->fd = request->store_fd;
    changes->header = (StoreHeader){
        .magic = STORE_MAGIC,
        .n_trees = (uint32_t)request->n_trees,
        .started_usec = request->started_usec,
    };

    int r = list_changes(request, &earlier, changes);
    if (r < 0)
        return r;
    if (!is_worth_storing(request, changes) && !request->follows_review)
        return SEAL_NOTHING;
    r = base_compare_with_host(request, changes);
    if (r < 0)
        return r;
    r = pack_layers(request, &earlier, changes, &appender);
    if (r < 0)
        return r;
    r = request->follows_review ? rebase_compare(request, &earlier, changes, &appender) : 0;
    if (r < 0)
        return r;
    if (request->follows_review && !is_worth_storing(request, changes))
        return SEAL_NOTHING;
    r = base_pack(request, &earlier, changes, &appender);
    if (r < 0)
        return r;
    r = finish_store(request, changes, &appender);
    if (r < 0)
        return r;
    return request->follows_review && !rebase_finds_news(&earlier, changes) ? SEAL_AS_REVIEWED : SEAL_STORED;
}

int changes_seal(const SealRequest *request) {
    const SealTree *trees = request->trees;
    const Worker worker = {
        .user = worker_user_for(request->caller),
        .capabilities = WORKER_READS | WORKER_OVERLAY_ATTRIBUTES,
        .opens_handles = true,
        .fds = {request->store_fd, trees[0].upper_fd, trees[0].host_fd, trees[1].upper_fd, trees[1].host_fd,
                trees[0].base_fd, trees[1].base_fd},
    };

    int r = worker_run(&worker, seal_job, request, NULL);
    return r < 0 ? fail_context(r, "cannot seal the changes") : r;
}
