/* Where two runs wrote one file of a cache, the later wins. Over its size, files are evicted. */

#include <sys/param.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "base/worker.h"
#include "cache/cache.h"
#include "cache/generations.h"
#include "cache/merge.h"
#include "cache/writes.h"
#include "changes/store/tree.h"
#include "run/disk.h"
#include "run/scratch.h"

typedef struct Item {
    char *path;
    struct timespec used;
    uint64_t bytes;
    bool is_folder;
} Item;

typedef struct Inventory {
    Item *items;
    size_t count;
    uint64_t bytes;
} Inventory;

static void inventory_clear(Inventory *inventory) {
    for (size_t i = 0; i < inventory->count; i++)
        free(inventory->items[i].path);
    free(inventory->items);
}

/* Eviction goes by access time, which nothing but this sets. */
static int note_reads_job(const void *context, json_t *result) {
    const CachePublication *publication = context;
    const struct timespec times[] = {{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}};
    AUTO_FREE char *paths = NULL;
    size_t size = 0;

    int r = fd_read_all(publication->reads_fd, GIB, &paths, &size);
    for (size_t at = 0; r >= 0 && at < size; at += strlen(paths + at) + 1) {
        const char *name;

        AUTO_CLOSE int dir_fd = tree_open_parent(publication->snapshot_fd, paths + at, &name);
        if (dir_fd >= 0 && !streq(name, ".."))
            utimensat(dir_fd, name, times, AT_SYMLINK_NOFOLLOW);
    }
    return r;
}

static int add_to_inventory(void *context, int dir_fd, const char *path, const char *name, bool is_folder) {
    Inventory *inventory = context;
    struct stat st;

    if (fstatat(dir_fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
        return fail(errno, "cannot look at %s: %m", path);
    *ARRAY_APPEND(inventory->items, inventory->count) =
        (Item){xstrdup(path), st.st_atim, file_charge(&st), is_folder};
    inventory->bytes += file_charge(&st);
    return 1;
}

/* Files by their last use, then folders from the deepest up. */
static int compare_items(const void *a, const void *b) {
    const Item *x = a, *y = b;

    if (x->is_folder != y->is_folder)
        return x->is_folder - y->is_folder;
    if (!x->is_folder && x->used.tv_sec != y->used.tv_sec)
        return x->used.tv_sec < y->used.tv_sec ? -1 : 1;
    if (!x->is_folder && x->used.tv_nsec != y->used.tv_nsec)
        return x->used.tv_nsec < y->used.tv_nsec ? -1 : 1;
    return strcmp(y->path, x->path);
}

/* Takes with it the folders that it leaves empty. Returns the room gained. */
static uint64_t remove_item(Edit *edit, char *path) {
    uint64_t gained = 0;

    for (char *end = path + strlen(path); end; end = strrchr(path, '/')) {
        const char *name;
        struct stat st;

        *end = 0;
        AUTO_CLOSE int dir_fd = edit_open_parent(edit, path, &name);
        if (dir_fd < 0 || fstatat(dir_fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0 ||
            unlinkat(dir_fd, name, S_ISDIR(st.st_mode) ? AT_REMOVEDIR : 0) < 0)
            break;
        gained += file_charge(&st);
    }
    return gained;
}

/* This looks at every file, so it makes a tenth of the room free: a full cache must not pay that each time.
 */
static int evict(const CachePolicy *cache, Edit *edit) {
    CLEANUP(inventory_clear) Inventory inventory = {0};
    const uint64_t target = cache->evict_all ? 0 : cache->size_max - cache->size_max / 10;

    int r = tree_walk(edit->fd, add_to_inventory, &inventory);
    if (r < 0 || inventory.bytes <= cache->size_max)
        return r;

    /* A file that could never stay must not push out all the others first. */
    for (size_t i = 0; i < inventory.count; i++)
        if (inventory.items[i].bytes > target)
            inventory.items[i].used = (struct timespec){0};
    qsort(inventory.items, inventory.count, sizeof(Item), compare_items);
    for (size_t i = 0; i < inventory.count && inventory.bytes > target; i++) {
        uint64_t gained = remove_item(edit, inventory.items[i].path);
        inventory.bytes -= MIN(gained, inventory.bytes);
    }
    return 0;
}

static int edit_cache(Edit *edit, const void *context, json_t *result) {
    const CachePublication *publication = context;
    const MergeRequest request = {publication->upper_fd, publication->snapshot_fd, .floor = DISK_FLOOR};
    CLEANUP(merge_clear) Merge merge = {0};
    CLEANUP(strv_clear) Strv written = {0};
    DiskUsage usage;

    int r = merge_begin(&merge, &request, edit);
    if (r < 0)
        return r;
    r = merge.n_lost == 0 ? merge_finish(&merge) : 0;
    if (r < 0)
        return r;
    if (merge.n_lost > 0)
        return fail(E2BIG,
                    "they are too many to audit, or a path is longer than %d bytes, or a file is damaged",
                    PATH_MAX - 1);
    r = edit_measure(edit, &usage);
    if (r < 0)
        return r;
    STRV_FOREACH (path, &edit->paths)
        strv_add(&written, path);
    r = usage.bytes > publication->cache->size_max ? evict(publication->cache, edit) : 0;
    if (r < 0)
        return r;
    return writes_list(edit, &written, result);
}

static int announce(const void *context, const json_t *result) {
    const CachePublication *publication = context;
    const char *name = publication->cache->name;
    AUTO_FREE char *title = xasprintf("Cache %s", name);

    return writes_audit(
        &(WritesAudit){publication->audit, AUDIT_CACHE_WRITE, "CACHE", name, title, "published"}, result);
}

static int note_reads(const CachePublication *publication) {
    const Worker worker = {
        .user = &NOBODY,
        .capabilities = WORKER_READS | CAPABILITY(CAP_FOWNER),
        .changes_files = true,
        .root_fd = publication->snapshot_fd,
        .fds = {publication->reads_fd, publication->snapshot_fd},
    };

    return worker_run(&worker, note_reads_job, publication, NULL);
}

int cache_publish(const CachePublication *publication) {
    AUTO_GENERATIONS generations = {0};
    AUTO_JSON json_t *result = must(json_object());
    AUTO_FREE char *path = xasprintf(CACHES_DIR "/%s", publication->key);

    int r = note_reads(publication);
    if (r < 0 || scratch_layer_is_empty(publication->upper_fd))
        return r;
    r = generations_lock(path, false, true, &generations);
    if (r < 0)
        return r;
    CachePublication reopened = *publication;
    AUTO_CLOSE int base = reopened.snapshot_fd = generations_reopen(&generations, publication->snapshot_fd);
    if (base < 0)
        return base;
    return generations_update(&generations,
                              &(Update){edit_cache, announce, &reopened, {reopened.upper_fd, base}}, result);
}
