#include "cache/conflicts.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "changes/store/content.h"
#include "changes/store/tree.h"

/* Three versions of a log are read into memory. A larger one is displaced like any other file. */
#define LOG_MAX (256 * MIB)

static const char *const log_suffixes[] = {".jsonl", ".ndjson", ".log", "history"};

/* The files of a database. The last is an index of the write-ahead log, which even a reader writes. */
enum {
    PART_MAIN,
    PART_WAL,
    PART_JOURNAL,
    PART_SHM,
    N_PARTS
};
static const char *const part_suffixes[N_PARTS] = {"", "-wal", "-journal", "-shm"};

typedef struct Part {
    char *path;
    uint32_t index; /* NO_ENTRY unless the run changed it */
    struct stat base, theirs;
} Part;

typedef struct Database {
    Part parts[N_PARTS];
} Database;

static void database_clear(Database *database) {
    for (size_t i = 0; i < N_PARTS; i++)
        free(database->parts[i].path);
}

static int part_look_up(const Merge *merge, uint32_t folder, Part *part) {
    const char *slash = strrchr(part->path, '/');

    part->index = entry_child(merge->changes, folder, slash ? slash + 1 : part->path);
    int r = generation_stat(merge->request->base_fd, part->path, &part->base);
    if (r < 0)
        return r;
    return generation_stat(merge->edit->current_fd, part->path, &part->theirs);
}

static bool they_changed(const Part *part) {
    return part->theirs.st_ino != part->base.st_ino;
}

/* Opening a database makes an empty log. */
static bool is_mere_opening(size_t number, uint64_t size_before, uint64_t size_after) {
    return number == PART_SHM || (number != PART_MAIN && size_before == 0 && size_after == 0);
}

static bool is_sqlite(int root_fd, const char *path) {
    static const char magic[] = "SQLite format 3";
    char start[sizeof(magic)];
    struct stat st;

    if (generation_stat(root_fd, path, &st) < 0 || !S_ISREG(st.st_mode))
        return false;
    AUTO_CLOSE int fd = tree_open(root_fd, path, O_RDONLY);
    return fd >= 0 && read_exactly(fd, start, sizeof(start), 0) >= 0 &&
           memcmp(start, magic, sizeof(magic)) == 0;
}

/* Returns whether the entry is a part of a database that another run has touched. */
static int find_database(const Merge *merge, uint32_t index, Database *ret) {
    AUTO_FREE char *path = entry_path(merge->changes, index);
    const uint32_t folder = merge->changes->entries[index].parent;
    bool touched = false;

    for (size_t i = PART_MAIN + 1; i < N_PARTS; i++)
        if (text_ends_with(path, part_suffixes[i]) &&
            !streq(entry_name(merge->changes, index), part_suffixes[i])) {
            path[strlen(path) - strlen(part_suffixes[i])] = 0;
            break;
        }
    if (!is_sqlite(merge->edit->current_fd, path) && !is_sqlite(merge->request->base_fd, path))
        return 0;

    for (size_t i = 0; i < N_PARTS; i++) {
        Part *part = &ret->parts[i];

        part->path = xasprintf("%s%s", path, part_suffixes[i]);
        int r = part_look_up(merge, folder, part);
        if (r < 0)
            return r;
        if (S_ISDIR(part->base.st_mode) ||
            (part->index != NO_ENTRY && S_ISDIR(merge->changes->entries[part->index].new.mode)))
            return 0;
        touched |= they_changed(part);
    }
    return touched;
}

/* Whether the run has written to a database that it still has. */
static bool we_wrote(const Merge *merge, const Database *database) {
    const Entry *entries = merge->changes->entries;
    const Part *main = &database->parts[PART_MAIN];

    if (main->index == NO_ENTRY ? !main->base.st_mode : !entries[main->index].new.mode)
        return false;
    for (size_t i = 0; i < N_PARTS; i++) {
        const uint32_t index = database->parts[i].index;

        if (index != NO_ENTRY && !is_mere_opening(i, entries[index].old.size, entries[index].new.size))
            return true;
    }
    return false;
}

static bool they_wrote(const Database *database) {
    for (size_t i = 0; i < N_PARTS; i++) {
        const Part *part = &database->parts[i];

        if (they_changed(part) &&
            !is_mere_opening(i, (uint64_t)part->base.st_size, (uint64_t)part->theirs.st_size))
            return true;
    }
    return false;
}

/* Their database moves aside whole, also the parts that they have not changed. */
static int take_away(Merge *merge, const Part *part, bool keep) {
    if (!keep || !part->theirs.st_mode)
        return edit_remove(merge->edit, part->path);

    AUTO_FREE char *to = xasprintf("%s/%s", merge->request->aside, part->path);
    strv_add(&merge->displaced, part->path);
    return edit_move(merge->edit, part->path, to);
}

/* Leaves the run's own parts pending, and puts the others back as the run saw them. */
static int replace_database(Merge *merge, uint32_t index, const Database *database) {
    const bool keep = they_wrote(database);

    int r = merge_make_parent(merge, index);
    for (const Part *part = database->parts; r >= 0 && part < database->parts + N_PARTS; part++) {
        r = take_away(merge, part, keep);
        if (r >= 0 && part->index == NO_ENTRY && part->base.st_mode)
            r = edit_link(merge->edit, merge->request->base_fd, part->path, part->path);
    }
    return r;
}

/* Returns whether the entry is a part of a database. The first such entry settles all. */
static int settle_database(Merge *merge, uint32_t index) {
    CLEANUP(database_clear) Database database = {0};

    int r = find_database(merge, index, &database);
    if (r <= 0)
        return r;
    for (size_t i = 0; i < N_PARTS; i++)
        if (database.parts[i].index < index)
            return 1;

    if (we_wrote(merge, &database)) {
        r = replace_database(merge, index, &database);
        return r < 0 ? r : 1;
    }
    for (size_t i = 0; i < N_PARTS; i++)
        if (database.parts[i].index != NO_ENTRY)
            merge->progress[database.parts[i].index] = MERGE_SKIPPED;
    return 1;
}

typedef struct Text {
    char *data;
    size_t size;
} Text;

static void text_clear(Text *text) {
    free(text->data);
}

static bool is_log(const char *name) {
    for (size_t i = 0; i < ELEMENTS(log_suffixes); i++)
        if (text_ends_with(name, log_suffixes[i]))
            return true;
    return false;
}

static bool read_lines(int root_fd, const char *path, Text *ret) {
    return tree_read_file(root_fd, path, LOG_MAX, &ret->data, &ret->size) >= 0 &&
           strlen(ret->data) == ret->size;
}

static bool ends_a_line(const Text *text) {
    return text->size == 0 || text->data[text->size - 1] == '\n';
}

static int write_log(Merge *merge, uint32_t index, const char *path, const Text *theirs, const char *added) {
    int r = edit_remove(merge->edit, path);
    if (r < 0)
        return r;
    AUTO_CLOSE int fd = merge_create(merge, path, merge->changes->entries[index].new.mode);
    if (fd < 0)
        return fd;
    r = fd_write_all(fd, theirs->data, theirs->size);
    if (r < 0)
        return r;
    r = ends_a_line(theirs) ? 0 : fd_write_all(fd, "\n", 1);
    if (r < 0)
        return r;
    merge->progress[index] = MERGE_SKIPPED;
    return fd_write_all(fd, added, strlen(added));
}

/* If the run has only added lines, they go after the other run's. */
static int settle_log(Merge *merge, uint32_t index) {
    CLEANUP(text_clear) Text base = {0}, ours = {0}, theirs = {0};
    const Entry *entry = &merge->changes->entries[index];
    AUTO_FREE char *path = entry_path(merge->changes, index);
    struct stat stored;

    if (!S_ISREG(entry->new.mode) || !(entry->flags & ENTRY_IN_LAYER) || !is_log(path))
        return 0;
    int r = generation_stat(merge->edit->current_fd, path, &stored);
    if (r < 0 || !S_ISREG(stored.st_mode) || stored.st_ino == entry->old.inode)
        return r;
    if (entry->old.mode && !read_lines(merge->request->base_fd, path, &base))
        return 0;
    if (!read_lines(merge->request->upper_fd, path, &ours) ||
        !read_lines(merge->edit->current_fd, path, &theirs))
        return 0;

    const char *added = text_after(ours.data, base.data ?: "");
    if (!added || !ends_a_line(&base) || streq(ours.data, theirs.data))
        return 0;
    return write_log(merge, index, path, &theirs, added);
}

int conflicts_settle(Merge *merge) {
    const Changes *changes = merge->changes;
    struct stat base, current;

    if (fstat(merge->request->base_fd, &base) < 0)
        return fail(errno, "%m");
    int r = generation_stat(merge->edit->current_fd, ".", &current);
    if (r < 0 || base.st_ino == current.st_ino)
        return r;

    for (uint32_t i = 1; i < changes->header.n_entries; i++) {
        if (merge->progress[i] != MERGE_PENDING || S_ISDIR(changes->entries[i].new.mode))
            continue;
        r = settle_database(merge, i);
        if (r == 0)
            r = settle_log(merge, i);
        if (r < 0)
            return r;
    }
    return 0;
}
