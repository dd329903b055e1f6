/* The layers are read twice: to check them and work out the tree, and then for the contents that survive.
 *
 * A run's user is not the image's. So all files become root's, and anyone may read and run what the image's
 * user could. */

#include "flatten.h"

#include <limits.h>
#include <pwd.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "changes/store/content.h"
#include "merged.h"
#include "run/disk.h"
#include "run/places.h"
#include "saved.h"

#define BLOCK (256 * KIB)
/* sqfstar compares each name with all the earlier ones of its folder. */
#define FOLDER_ENTRIES_MAX 150000

DEFINE_CLEANUP(struct archive_entry *, archive_entry_free)

typedef struct Image {
    const Flattening *job;
    Saved saved;
    Merged merged;
    uint64_t unpacked, contents; /* of all layers so far: the archives, and the files with their holes */
    uint64_t done, total;
    char *accounts; /* its /etc/passwd */
    int64_t uid, gid;
    struct archive *output;
    char buffer[BLOCK];
} Image;

static void image_free(Image *image) {
    saved_clear(&image->saved);
    merged_clear(&image->merged);
    free(image->accounts);
    /* After a failure, this must not fill up an entry and end the archive. */
    if (image->output)
        archive_write_fail(image->output);
    archive_write_free(image->output);
    free(image);
}
DEFINE_CLEANUP(Image *, image_free)

static int decompress(const Flattening *job, Blob *ret) {
    CLEANUP(layer_close) Layer layer = {0};
    Appender spool = {.fd = job->spool_fd, .floor = DISK_FLOOR};
    const void *piece;
    struct stat st;
    ssize_t n;

    if (fstat(job->saved_fd, &st) < 0)
        return fail(errno, "%m");
    *ret = (Blob){job->saved_fd, 0, (uint64_t)st.st_size};
    int r = layer_open_bytes(&layer, *ret, UNPACKED_MAX);
    if (r < 0 || !layer_is_compressed(&layer))
        return r;
    while ((n = layer_read_bytes(&layer, &piece)) != 0) {
        r = n < 0 ? (int)n : appender_write(&spool, piece, (size_t)n);
        if (r < 0)
            return r;
        job->progress("Decompressing", layer.rest.offset, ret->size);
    }
    *ret = (Blob){job->spool_fd, 0, spool.offset};
    return 0;
}

static int note_contents(Image *image, Layer *layer, const Node *file) {
    image->contents += MIN((uint64_t)file->inode.size, UNPACKED_MAX + 1);
    if (image->contents > UNPACKED_MAX)
        return fail(EFBIG, "the image unpacks to more than %s", format_size(UNPACKED_MAX).text);
    if (!streq(file->name, "passwd") || !streq(node_path(file, image->buffer), "etc/passwd"))
        return 0;

    ssize_t n = layer_read_entry(layer, image->buffer, sizeof(image->buffer));
    if (n < 0)
        return (int)n;
    string_replace(&image->accounts, xstrndup(image->buffer, (size_t)n));
    return 0;
}

static int merge_layer(Image *image, size_t index) {
    const Blob *blob = &image->saved.layers[index];
    CLEANUP(layer_close) Layer layer = {0};
    AUTO_FREE char *digest = NULL;
    struct archive_entry *entry;
    const Node *file;

    merged_start_layer(&image->merged);
    int r = layer_open_tar(&layer, *blob, UNPACKED_MAX - image->unpacked, true);
    while (r >= 0 && (r = layer_next(&layer, &entry)) > 0) {
        r = merged_add(&image->merged, entry, &file);
        if (r >= 0 && file)
            r = note_contents(image, &layer, file);
        image->job->progress("Checking the layers", image->done + blob->size - layer.rest.size, image->total);
    }
    if (r < 0 || (r = layer_digest(&layer, &digest)) < 0)
        return r;
    image->unpacked += layer.unpacked;
    image->done += blob->size;
    return streq(digest, saved_layer_digest(&image->saved, index))
               ? 0
               : fail(EBADMSG, "it is damaged: it does not match its digest");
}

/* "USER" or "USER:GROUP". Of a group's name, only the user's own group is known. */
static void find_user(Image *image, const char *given) {
    AUTO_FREE char *user = xstrndup(given, strcspn(given, ":"));
    const char *group = strchr(given, ':');
    bool is_number = text_only(user, ASCII_DIGITS);

    image->uid = is_number || streq(user, "root") ? strtoll(user, NULL, 10) : -1;
    image->gid = 0;
    if (image->accounts && *image->accounts) {
        CLEANUP(fclosep) FILE *file = must(fmemopen(image->accounts, strlen(image->accounts), "r"));
        const struct passwd *account;

        while ((account = fgetpwent(file)))
            if (is_number ? account->pw_uid == image->uid : streq(account->pw_name, user)) {
                image->uid = account->pw_uid;
                image->gid = account->pw_gid;
                break;
            }
    }
    if (group && group[1] && text_only(group + 1, ASCII_DIGITS))
        image->gid = strtoll(group + 1, NULL, 10);
    else if (image->uid < 0)
        image->gid = -1;
}

static mode_t run_mode(const Image *image, const Inode *inode) {
    mode_t granted = inode->mode & 05;

    if (image->uid == 0)
        granted = S_ISDIR(inode->mode) || (inode->mode & 0111) ? 05 : 04;
    else if (inode->uid == image->uid)
        granted = inode->mode >> 6 & 05;
    else if (inode->gid == image->gid)
        granted = inode->mode >> 3 & 05;
    /* Under WritableBase=yes the owner's rights are the agent's. */
    return (inode->mode & (S_IFMT | 0700)) | granted << 6 | granted << 3 | granted;
}

static int fail_to_write(Image *image) {
    return fail(archive_errno(image->output) > 0 ? archive_errno(image->output) : EIO,
                "cannot pass it on: %s", archive_error_string(image->output) ?: "it is cut short");
}

static uint32_t node_time(const Node *node) {
    return (uint32_t)MIN(MAX(node->inode.mtime, 0), UINT32_MAX);
}

/* With `same`, as a hard link to that. */
static int write_header(Image *image, const Node *node, const Node *same) {
    CLEANUP(archive_entry_freep) struct archive_entry *entry = must(archive_entry_new());

    archive_entry_copy_pathname(entry, node_path(node, image->buffer));
    archive_entry_set_mode(entry, run_mode(image, &node->inode));
    archive_entry_set_mtime(entry, node_time(node), 0);
    archive_entry_set_size(entry, same ? 0 : node->inode.size);
    if (same)
        archive_entry_copy_hardlink(entry, node_path(same, image->buffer));
    else if (node->inode.target)
        archive_entry_copy_symlink(entry, node->inode.target);
    return archive_write_header(image->output, entry) == ARCHIVE_OK ? 0 : fail_to_write(image);
}

static int write_file(Image *image, Layer *layer, const Node *file) {
    int r = write_header(image, file, NULL);
    if (r < 0)
        return r;

    ssize_t n;
    while ((n = layer_read_entry(layer, image->buffer, sizeof(image->buffer))) > 0) {
        if (archive_write_data(image->output, image->buffer, (size_t)n) != n)
            return fail_to_write(image);
        image->job->progress("Packing", image->done += (uint64_t)n, image->total);
    }
    return (int)n;
}

/* Folders and links as they were made, then files in the order in which their contents come. */
static int compare_for_output(const void *a, const void *b) {
    const Node *x = *(Node *const *)a, *y = *(Node *const *)b;
    uint32_t first = S_ISREG(x->inode.mode) ? x->inode.entry : 0,
             second = S_ISREG(y->inode.mode) ? y->inode.entry : 0;

    if (first != second)
        return first < second ? -1 : 1;
    return x->number < y->number ? -1 : 1;
}

typedef struct Cursor {
    Node **next, **end;
    uint32_t entry;
} Cursor;

static int write_layer(Image *image, size_t index, Cursor *cursor) {
    CLEANUP(layer_close) Layer layer = {0};
    struct archive_entry *entry;

    int r = layer_open_tar(&layer, image->saved.layers[index], UNPACKED_MAX, false);
    while (r >= 0 && cursor->next < cursor->end && (r = layer_next(&layer, &entry)) > 0) {
        const Node *first = *cursor->next;

        cursor->entry++;
        for (; r >= 0 && cursor->next < cursor->end && (*cursor->next)->inode.entry == cursor->entry;
             cursor->next++)
            r = *cursor->next == first ? write_file(image, &layer, first)
                                       : write_header(image, *cursor->next, first);
    }
    return r;
}

static int check_folders(Image *image, size_t count) {
    AUTO_FREE uint32_t *sizes = xcalloc(image->merged.n_nodes + 1, sizeof(uint32_t));

    for (size_t i = 0; i < count; i++) {
        const Node *folder = image->merged.nodes[i]->parent;

        if (++sizes[folder->number] > FOLDER_ENTRIES_MAX)
            return fail(E2BIG, "its folder /%s has more than %d entries",
                        folder->parent ? node_path(folder, image->buffer) : "", FOLDER_ENTRIES_MAX);
    }
    return 0;
}

static int write_tree(Image *image) {
    size_t count = merged_finish(&image->merged);
    Node **nodes = image->merged.nodes;
    uint32_t newest = 0;

    if (count == 0)
        return fail(EINVAL, "the image has no files");
    int r = check_folders(image, count);
    if (r < 0)
        return r;
    qsort(nodes, count, sizeof(Node *), compare_for_output);
    image->done = image->total = 0;
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || nodes[i]->inode.entry != nodes[i - 1]->inode.entry)
            image->total += (uint64_t)nodes[i]->inode.size;
        newest = MAX(newest, node_time(nodes[i]));
    }
    r = fd_write_all(image->job->tar_fd, &newest, sizeof(newest));
    if (r < 0)
        return r;

    image->output = must(archive_write_new());
    archive_write_set_format_gnutar(image->output);
    archive_write_set_bytes_per_block(image->output, (int)BLOCK);
    archive_write_set_bytes_in_last_block(image->output, 512);
    r = archive_write_open_fd(image->output, image->job->tar_fd) == ARCHIVE_OK ? 0 : fail_to_write(image);

    Cursor cursor = {nodes, nodes + count};
    while (r >= 0 && cursor.next < cursor.end && !S_ISREG((*cursor.next)->inode.mode))
        r = write_header(image, *cursor.next++, NULL);
    for (size_t i = 0; r >= 0 && i < image->saved.n_layers; i++)
        r = write_layer(image, i, &cursor);
    if (r < 0)
        return r;
    if (cursor.next < cursor.end)
        return fail(EBADMSG, "it changed while it was read");
    return archive_write_close(image->output) == ARCHIVE_OK ? 0 : fail_to_write(image);
}

/* A run's own mounts cover these, so nothing of the image's is there. */
static bool is_covered(const char *folder) {
    static const char *const mounts[] = {"/tmp/", "/var/tmp/", "/dev/", "/proc/", "/sys/", (AGENT_HOME "/")};

    for (size_t i = 0; i < ELEMENTS(mounts); i++)
        if (text_after(folder, mounts[i]))
            return true;
    return false;
}

static int read_config(Image *image, ImageConfig *ret) {
    const json_t *config = json_object_get(image->saved.config, "config");
    const char *folder = json_get_string(config, "WorkingDir") ?: "";
    json_t *assignment;
    size_t i;

    find_user(image, json_get_string(config, "User") ?: "");
    json_array_foreach (json_object_get(config, "Env"), i, assignment)
        if (json_is_string(assignment))
            strv_add(&ret->environment, json_string_value(assignment));

    AUTO_FREE char *absolute = xasprintf("%s%s", *folder == '/' ? "" : "/", folder);
    if (!*folder || is_covered(absolute))
        return 0;
    ret->folder = TAKE(absolute);
    /* Docker makes it when a container starts. */
    int r = merged_add_folder(&image->merged, ret->folder);
    return r < 0 ? fail_context(r, "its working folder") : 0;
}

int flatten(const Flattening *flattening, ImageConfig *ret) {
    CLEANUP(image_freep) Image *image = xcalloc(1, sizeof(Image));
    Blob archive;

    image->job = flattening;
    int r = decompress(flattening, &archive);
    if (r < 0 || (r = saved_read(archive, &image->saved)) < 0)
        return r;
    for (size_t i = 0; i < image->saved.n_layers; i++)
        image->total += image->saved.layers[i].size;
    for (size_t i = 0; i < image->saved.n_layers; i++)
        if ((r = merge_layer(image, i)) < 0)
            return fail_context(r, "layer %zu", i + 1);
    r = read_config(image, ret);
    return r < 0 ? r : write_tree(image);
}
