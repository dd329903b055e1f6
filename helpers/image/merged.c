#include "merged.h"

#include <limits.h>
#include <search.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/quantity.h"
#include "base/text.h"

#define NAME_BYTES_MAX (256 * MIB)
#define LINKS_MAX 40
#define WHITEOUT ".wh."
#define OPAQUE ".wh..wh..opq"

static int compare_nodes(const void *a, const void *b) {
    const Node *x = a, *y = b;

    if (x->parent != y->parent)
        return x->parent->number < y->parent->number ? -1 : 1;
    return strcmp(x->name, y->name);
}

/* Whether it is there, given that its folder is. */
static bool is_present(const Node *node) {
    return node->inode.mode != 0 && node->touched >= node->parent->hides_below;
}

/* Also one that is no longer there. On the way down, each folder takes over what its parent hides. */
static Node *find_child(Merged *merged, Node *folder, const char *name) {
    Node **found = tfind(&(Node){folder, name}, &merged->index, compare_nodes);

    if (!found)
        return NULL;
    (*found)->hides_below = MAX((*found)->hides_below, folder->hides_below);
    return *found;
}

static int charge(Merged *merged, const char *name) {
    merged->name_bytes += strlen(name);
    if (merged->name_bytes > NAME_BYTES_MAX)
        return fail(E2BIG, "the image's names take more than %s", format_size(NAME_BYTES_MAX).text);
    if (merged->n_nodes >= ENTRIES_MAX || merged->entry > ENTRIES_MAX)
        return fail(E2BIG, "the image has more than %d files", ENTRIES_MAX);
    return 0;
}

static int create_child(Merged *merged, Node *folder, const char *name, Node **ret) {
    size_t size = strlen(name) + 1;

    if (size > NAME_MAX + 1 || folder->path_length + size >= PATH_MAX)
        return fail(ENAMETOOLONG, "the name is too long");
    int r = charge(merged, name);
    if (r < 0)
        return r;

    Node *node = xcalloc(1, sizeof(Node) + size);
    *node = (Node){folder, memcpy(node + 1, name, size), .number = (uint32_t)merged->n_nodes + 1,
                   .path_length = folder->path_length + (uint32_t)size};
    *ARRAY_APPEND(merged->nodes, merged->n_nodes) = node;
    must(tsearch(node, &merged->index, compare_nodes));
    *ret = node;
    return 0;
}

/* A folder keeps what is in it only if it stays a folder. */
static int put_child(Merged *merged, Node *folder, const char *name, Inode inode, Node **ret) {
    Node *node = find_child(merged, folder, name);

    int r = node ? 0 : create_child(merged, folder, name, &node);
    if (r < 0 || (r = charge(merged, inode.target ?: "")) < 0)
        return r;
    if (!is_present(node) || !S_ISDIR(node->inode.mode) || !S_ISDIR(inode.mode))
        node->hides_below = merged->entry;
    string_replace(&node->own_target, inode.target ? xstrdup(inode.target) : NULL);
    node->inode = inode;
    node->inode.target = node->own_target;
    node->touched = merged->entry;
    *ret = node;
    return 0;
}

/* Goes from *folder along `path`, as the kernel would within the image. With `creates`, each folder on the
 * way belongs to this layer. */
static int walk(Merged *merged, Node **folder, const char *path, bool creates, int *links) {
    AUTO_FREE char *copy = xstrdup(path);
    int r = 0;

    if (*path == '/')
        *folder = &merged->root;
    for (char *rest = copy, *name; r >= 0 && (name = strsep(&rest, "/"));) {
        if (streq(name, ".."))
            *folder = (*folder)->parent ?: *folder;
        if (!*name || streq(name, ".") || streq(name, ".."))
            continue;

        Node *child = find_child(merged, *folder, name);
        mode_t mode = child && is_present(child) ? child->inode.mode : 0;
        if (S_ISDIR(mode)) {
            child->touched = creates ? merged->entry : child->touched;
            *folder = child;
        } else if (S_ISLNK(mode) && ++*links > LINKS_MAX)
            r = fail(ELOOP, "too many links are on the way");
        else if (S_ISLNK(mode))
            r = walk(merged, folder, child->inode.target, creates, links);
        else if (creates)
            r = put_child(merged, *folder, name, (Inode){.mode = S_IFDIR | 0755}, folder);
        else
            r = fail(ENOENT, "%s is not in the image", name);
    }
    return r;
}

/* Cuts `path` into its folder and its last name, which is "" for the root. */
static int split_path(char *path, const char **ret_folder, const char **ret_name) {
    size_t length = strlen(path);

    while (length > 0 &&
           (path[length - 1] == '/' || (path[length - 1] == '.' && (length == 1 || path[length - 2] == '/'))))
        path[--length] = 0;
    if (length >= PATH_MAX)
        return fail(ENAMETOOLONG, "the name is too long");
    if (streq(path, "..") || text_after(path, "../") || strstr(path, "/../") || text_ends_with(path, "/.."))
        return fail(EBADMSG, "the name has a '..'");

    char *slash = strrchr(path, '/');
    *ret_folder = slash ? path : "";
    *ret_name = slash ? slash + 1 : path;
    if (slash)
        *slash = 0;
    return 0;
}

static int find_linked(Merged *merged, const char *target, Inode *ret) {
    AUTO_FREE char *path = xstrdup(target);
    const char *way, *name;
    Node *folder = &merged->root;

    int r = split_path(path, &way, &name);
    if (r < 0 || (r = walk(merged, &folder, way, false, &(int){0})) < 0)
        return r;

    const Node *node = find_child(merged, folder, name);
    if (!node || node->touched < folder->hides_below || S_ISDIR(node->inode.mode))
        return fail(ENOENT, "it is a hard link to %s, which is no file of the image", target);
    *ret = node->inode;
    return 0;
}

static int describe(Merged *merged, struct archive_entry *entry, Inode *ret) {
    mode_t mode = archive_entry_mode(entry);
    const char *target = S_ISLNK(mode) ? archive_entry_symlink(entry) : NULL;

    if (archive_entry_hardlink(entry))
        return find_linked(merged, archive_entry_hardlink(entry), ret);
    if (S_ISLNK(mode) && (!target || !*target || strlen(target) >= PATH_MAX))
        return fail(EBADMSG, "the link's target is empty or too long");
    *ret = (Inode){
        .entry = merged->entry,
        .mode = S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode) ? mode : 0,
        .uid = archive_entry_uid(entry),
        .gid = archive_entry_gid(entry),
        .size = S_ISREG(mode) ? archive_entry_size(entry) : 0,
        .mtime = archive_entry_mtime(entry),
        .target = target,
    };
    return 0;
}

/* A layer that puts a file or link in a folder's place may still white out what was in that. So this follows
 * no link, and makes no folder. */
static void white_out(Merged *merged, const char *way, const char *name) {
    Node *folder = &merged->root;

    if (walk(merged, &folder, way, false, &(int){LINKS_MAX}) < 0)
        return;

    Node *node = streq(name, OPAQUE) ? folder : find_child(merged, folder, name + strlen(WHITEOUT));
    if (!node)
        return;
    node->hides_below = MAX(node->hides_below, merged->layer_start);
    if (node != folder && node->touched < merged->layer_start)
        node->inode.mode = 0;
}

void merged_start_layer(Merged *merged) {
    merged->layer_start = merged->entry + 1;
}

static int put_entry(Merged *merged, struct archive_entry *entry, const char *way, const char *name,
                     Node **ret) {
    Node *folder = &merged->root;
    Inode inode;

    int r = walk(merged, &folder, way, true, &(int){0});
    if (r < 0 || (r = describe(merged, entry, &inode)) < 0)
        return r;
    return put_child(merged, folder, name, inode, ret);
}

int merged_add(Merged *merged, struct archive_entry *entry, const Node **ret) {
    AUTO_FREE char *path = xstrdup(archive_entry_pathname(entry));
    const char *way = "", *name = "";
    Node *node = NULL;

    merged->entry++;
    int r = charge(merged, "");
    if (r >= 0)
        r = split_path(path, &way, &name);
    if (text_after(name, WHITEOUT))
        white_out(merged, way, name);
    else if (*name)
        r = put_entry(merged, entry, way, name, &node);
    *ret = node && node->inode.entry == merged->entry && S_ISREG(node->inode.mode) ? node : NULL;
    return r < 0 ? fail_context(r, "%.200s", archive_entry_pathname(entry)) : 0;
}

int merged_add_folder(Merged *merged, const char *path) {
    Node *folder = &merged->root;

    merged->entry++;
    return walk(merged, &folder, path, true, &(int){0});
}

size_t merged_finish(Merged *merged) {
    size_t count = 0;

    for (size_t i = 0; i < merged->n_nodes; i++) {
        Node *node = merged->nodes[i];

        node->hides_below = MAX(node->hides_below, node->parent->hides_below);
        if (!is_present(node) || !S_ISDIR(node->inode.mode))
            node->hides_below = UINT32_MAX;
        if (is_present(node)) {
            merged->nodes[i] = merged->nodes[count];
            merged->nodes[count++] = node;
        }
    }
    return count;
}

static void node_free(void *node) {
    free(((Node *)node)->own_target);
    free(node);
}

void merged_clear(Merged *merged) {
    tdestroy(merged->index, node_free);
    free(merged->nodes);
}

const char *node_path(const Node *node, char *buffer) {
    buffer[node->path_length] = 0;
    for (; node->parent; node = node->parent) {
        char *start = buffer + node->parent->path_length;

        *start = '/';
        memcpy(start + 1, node->name, node->path_length - node->parent->path_length - 1);
    }
    return buffer + 1;
}
