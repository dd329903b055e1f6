/* Whatever an image's layers hold, what is left is a tree of plain names.
 *
 * The input is lines: a byte for the kind, a path, and after a blank a target. */

#include <limits.h>
#include <sys/stat.h>

#include "fuzz.h"
#include "merged.h"

static int add_line(Merged *merged, char *line) {
    static const mode_t kinds[] = {S_IFDIR, S_IFREG, S_IFLNK, S_IFCHR, S_IFREG};
    struct archive_entry *entry = must(archive_entry_new());
    unsigned kind = (unsigned char)*line++ % 6;
    const Node *file;
    int r = 0;

    archive_entry_copy_pathname(entry, strsep(&line, " "));
    if (kind == 2)
        archive_entry_copy_symlink(entry, line);
    if (kind == 4)
        archive_entry_copy_hardlink(entry, line);
    if (kind == 5)
        merged_start_layer(merged);
    else {
        archive_entry_set_mode(entry, kinds[kind] | 0755);
        r = merged_add(merged, entry, &file);
    }
    archive_entry_free(entry);
    return r;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO_FREE char *text = must(strndup((const char *)data, size));
    CLEANUP(merged_clear) Merged merged = {0};
    char *state, path[PATH_MAX];

    for (char *line = strtok_r(text, "\n", &state); line; line = strtok_r(NULL, "\n", &state))
        if (add_line(&merged, line) < 0)
            break;

    size_t count = merged_finish(&merged);
    for (size_t i = 0; i < count; i++) {
        const Node *node = merged.nodes[i];
        bool has_folder = node->parent == &merged.root;

        for (size_t j = 0; j < i; j++)
            has_folder |= merged.nodes[j] == node->parent && S_ISDIR(node->parent->inode.mode);
        REQUIRE(has_folder && *node->name && !streq(node->name, ".") && !streq(node->name, ".."));
        REQUIRE(!strchr(node->name, '/') && text_ends_with(node_path(node, path), node->name));
        REQUIRE(!S_ISLNK(node->inode.mode) || *node->inode.target);
    }
    return 0;
}
