#include "changes/apply/staging.h"

#include <sys/xattr.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "changes/store/content.h"
#include "changes/store/tree.h"

#define ACCESS_ACL "system.posix_acl_access"
#define DEFAULT_ACL "system.posix_acl_default"

/* Whoever owns the workspace can put anything under that name, but cannot make a folder of root's. */
static int open_private(int dir_fd, const char *name, struct stat *ret_st) {
    AUTO_CLOSE int fd = tree_open(dir_fd, name, O_RDONLY | O_DIRECTORY);
    if (fd < 0)
        return fd;
    if (fstat(fd, ret_st) < 0 || ret_st->st_uid != geteuid() || (ret_st->st_mode & (S_IRWXG | S_IRWXO)))
        return fail(EPERM, "%s is not this user's alone", name);
    return take_fd(&fd);
}

int staging_folder(Staging *staging, uint32_t index) {
    Review *review = staging->review;
    uint32_t anchor = review_anchor(review, index);
    struct stat st, root;

    if (staging->fd >= 0 && staging->anchor == anchor)
        return staging->fd;
    staging_close(staging);

    int dir_fd = destination_folder(&review->destination, anchor);
    if (dir_fd < 0)
        return dir_fd;
    if ((mkdirat(dir_fd, review->stage_name, 0700) < 0 && errno != EEXIST) ||
        fstat(review->destination.roots[entry_tree(review->changes, anchor)], &root) < 0)
        return fail(errno, "%m");

    int fd = open_private(dir_fd, review->stage_name, &st);
    if (fd < 0)
        return fd;
    staging->anchor = anchor;
    staging->owner = root.st_uid;
    staging->group = st.st_mode & S_ISGID ? st.st_gid : root.st_gid;
    return staging->fd = fd;
}

void staging_close(Staging *staging) {
    closep(&staging->fd);
}

/* A caller other than root owns the file already, and may not be in the group. */
static int give_away(const Staging *staging, int dir_fd, const char *name, gid_t group) {
    if (fchownat(dir_fd, name, staging->owner, group, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) < 0 &&
        (errno != EPERM || geteuid() == 0))
        return fail(errno, "%m");
    return 0;
}

/* A file that takes another's place is open to the same people. */
static int inherit_access(Staging *staging, uint32_t index, int fd) {
    struct stat st;

    if (!S_ISREG(staging->review->steps[index].now.mode))
        return give_away(staging, fd, "", staging->group);

    AUTO_CLOSE int old_fd = destination_open_entry(&staging->review->destination, index, O_RDONLY);
    if (old_fd == -EACCES)
        return give_away(staging, fd, "", staging->group);
    if (old_fd < 0 || fstat(old_fd, &st) < 0)
        return old_fd < 0 ? old_fd : fail(errno, "%m");

    fremovexattr(fd, ACCESS_ACL);
    int r = xattrs_copy(old_fd, fd, ACCESS_ACL);
    return r < 0 ? r : give_away(staging, fd, "", st.st_gid);
}

int staging_fill(const Review *review, uint32_t index, int fd) {
    const Text *merged = &review->steps[index].merged;

    if (merged->bytes)
        return fd_write_all(fd, merged->bytes, merged->size);
    return content_unpack(review->changes, &review->changes->entries[index], fd);
}

int staging_set_mode(const Review *review, uint32_t index, int fd) {
    const Step *step = &review->steps[index];
    uint32_t mode = step->merged.bytes ? step->merged_mode : review->changes->entries[index].new.mode;

    return fchmod(fd, mode & (ACCESSPERMS | S_ISVTX)) < 0 ? fail(errno, "%m") : 0;
}

static int prepare_file(Staging *staging, uint32_t index, const char *name) {
    const Changes *changes = staging->review->changes;
    const Entry *entry = &changes->entries[index];

    AUTO_CLOSE int fd = openat(staging->fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    int r = fd < 0 ? fail(errno, "%m") : staging_fill(staging->review, index, fd);
    if (r >= 0 && entry->xattrs_size > 0)
        r = content_unpack_xattrs(changes, entry, fd);
    if (r < 0 || (r = inherit_access(staging, index, fd)) < 0)
        return r;
    r = staging_set_mode(staging->review, index, fd);
    if (r < 0)
        return r;
    if (set_mtime(fd, NULL, staging->review->steps[index].mtime) < 0 || (staging->sync_each && fsync(fd) < 0))
        return fail(errno, "%m");
    return 0;
}

/* So is a renamed folder. Its source is gone only after an interrupted apply has made the new one. */
static int inherit_folder_access(Staging *staging, uint32_t source, const char *name) {
    struct stat st;

    AUTO_CLOSE int old_fd =
        destination_open_entry(&staging->review->destination, source, O_RDONLY | O_DIRECTORY);
    if (old_fd < 0)
        return error_is_absence(old_fd) || old_fd == -EACCES ? 0 : old_fd;
    AUTO_CLOSE int fd = tree_open(staging->fd, name, O_RDONLY | O_DIRECTORY);
    if (fd < 0 || fstat(old_fd, &st) < 0)
        return fd < 0 ? fd : fail(errno, "%m");

    fremovexattr(fd, ACCESS_ACL);
    fremovexattr(fd, DEFAULT_ACL);
    int r = xattrs_copy(old_fd, fd, "system.posix_acl_");
    return r < 0 ? r : give_away(staging, fd, "", st.st_gid);
}

static int prepare_other(Staging *staging, uint32_t index, const char *name) {
    const Entry *entry = &staging->review->changes->entries[index];

    int r = content_make_node(staging->review->changes, entry, staging->fd, name);
    if (r >= 0)
        r = give_away(staging, staging->fd, name, staging->group);
    if (r >= 0 && (entry->flags & ENTRY_MOVED))
        r = inherit_folder_access(staging, entry->source, name);
    if (r >= 0 && S_ISDIR(entry->new.mode) &&
        fchmodat(staging->fd, name, (entry->new.mode &ALLPERMS) | S_IRWXU, 0) < 0)
        return fail(errno, "%m");
    return r;
}

/* The file itself gets a second name, so it is never in neither place. */
static int prepare_moved(Staging *staging, uint32_t index, const char *name) {
    Review *review = staging->review;
    uint32_t source = review->changes->entries[index].source;
    FileState staged;

    int r = tree_stat(staging->fd, name, &staged);
    if (r < 0 || staged.mode)
        return r;

    int dir_fd = destination_folder(&review->destination, review->changes->entries[source].parent);
    if (dir_fd < 0)
        return dir_fd;
    return linkat(dir_fd, entry_name(review->changes, source), staging->fd, name, 0) < 0 ? fail(errno, "%m")
                                                                                         : 0;
}

static int prepare_hard_links(Staging *staging, uint32_t index, const char *name) {
    const Step *steps = staging->review->steps;

    AUTO_CLOSE int first_fd = fcntl(staging->fd, F_DUPFD_CLOEXEC, 3);
    for (uint32_t i = steps[index].next_link; i != index; i = steps[i].next_link) {
        if (steps[i].verdict != VERDICT_READY)
            continue;

        int r = staging_folder(staging, i);
        if (r < 0 || (r = tree_remove(staging->fd, staged_name(i).text)) < 0)
            return r;
        if (linkat(first_fd, name, staging->fd, staged_name(i).text, 0) < 0)
            return fail(errno, "%m");
    }
    return 0;
}

/* The ring runs from each hard link to the one before it, so the nearest is found first. */
static bool has_earlier_link(const Review *review, uint32_t index) {
    for (uint32_t i = review->steps[index].next_link; i < index; index = i, i = review->steps[i].next_link)
        if (review->steps[i].verdict == VERDICT_READY)
            return true;
    return false;
}

int staging_prepare(Staging *staging, uint32_t index) {
    const Entry *entry = &staging->review->changes->entries[index];
    Formatted name = staged_name(index);

    if (has_earlier_link(staging->review, index))
        return 0;

    int r = staging_folder(staging, index);
    if (r < 0)
        return r;
    if ((entry->flags & ENTRY_MOVED) && !S_ISDIR(entry->new.mode))
        return prepare_moved(staging, index, name.text);

    r = tree_remove(staging->fd, name.text);
    if (r >= 0)
        r = S_ISREG(entry->new.mode) ? prepare_file(staging, index, name.text)
                                     : prepare_other(staging, index, name.text);
    return r >= 0 && entry->first_link != NO_ENTRY ? prepare_hard_links(staging, index, name.text) : r;
}

static bool is_last_name(const Review *review, int fd, const char *name) {
    uint64_t index;
    FileState state;

    return parse_number(name, 0, review->changes->header.n_entries - 1, &index) >= 0 &&
           (review->changes->entries[index].flags & ENTRY_MOVED) &&
           !S_ISDIR(review->changes->entries[index].new.mode) && tree_stat(fd, name, &state) >= 0 &&
           !S_ISDIR(state.mode) && state.links == 1;
}

static int sweep_folder(Review *review, uint32_t anchor) {
    CLEANUP(strv_clear) Strv names = {0};
    struct stat st;

    int dir_fd = destination_folder(&review->destination, anchor);
    AUTO_CLOSE int fd = dir_fd < 0 ? dir_fd : open_private(dir_fd, review->stage_name, &st);
    if (fd < 0)
        return error_is_absence(fd) ? 0 : fd;

    int r = tree_list(fd, &names);
    for (size_t i = 0; r >= 0 && i < names.count; i++)
        if (!is_last_name(review, fd, names.items[i]))
            r = tree_remove(fd, names.items[i]);
    if (r >= 0 && unlinkat(dir_fd, review->stage_name, AT_REMOVEDIR) < 0)
        return errno == ENOTEMPTY
                   ? fail(EBUSY,
                          "an apply was interrupted while it moved files; apply everything to finish it")
                   : fail(errno, "cannot remove %s: %m", review->stage_name);
    return r;
}

int staging_sweep(Review *review) {
    const Changes *changes = review->changes;
    int r = 0;

    for (uint32_t i = 0; r >= 0 && i < changes->header.n_entries; i++)
        if (S_ISDIR(changes->entries[i].old.mode) && S_ISDIR(changes->entries[i].new.mode))
            r = sweep_folder(review, i);
    return r;
}
