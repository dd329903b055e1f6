/* unitbox-etc: makes a new copy of the host's /etc for runs, unless the current one is up to date. The
 * overlay stage runs it. See lib/run/etc-copy.h for the copies, and choose.c for what goes into one. */

#include <sys/file.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "changes/store/tree.h"
#include "choose.h"
#include "edited.h"
#include "run/etc-copy.h"

#define NEXT_LINK "next"
/* Other users can pass through such a folder, but not open it, and so not lock it. */
#define UNLOCKABLE 0711

static int fill_copy(int copy_fd) {
    CLEANUP(strv_clear) Strv stamps = {0}, left_out = {0};

    int r = mkdir_parents(copy_fd, ETC_COPY_ROOT, 0755);
    if (r < 0)
        return r;
    AUTO_CLOSE int root_fd = open_resolved(copy_fd, ETC_COPY_ROOT, O_PATH, 0);
    if (root_fd < 0)
        return root_fd;
    strv_take(&stamps, etc_copy_stamp(ETC_COPY_PROGRAM));
    r = copy_chosen_files(root_fd, &stamps, &left_out);
    if (r < 0)
        return r;
    r = note_edited_conffiles(copy_fd, &left_out);
    if (r < 0)
        return r;
    AUTO_FREE char *text = strv_join(&stamps, "\n");
    return file_write(copy_fd, ETC_COPY_STAMPS, 0600, text, strlen(text));
}

static int make_copy(int dir_fd, const char *name) {
    int r = mkdir_parents(dir_fd, name, UNLOCKABLE);
    if (r < 0)
        return r;
    AUTO_CLOSE int copy_fd = open_resolved(dir_fd, name, O_PATH, 0);
    if (copy_fd < 0)
        return copy_fd;
    return fill_copy(copy_fd);
}

static int make_current(int dir_fd, const char *name) {
    unlinkat(dir_fd, NEXT_LINK, 0);
    if (symlinkat(name, dir_fd, NEXT_LINK) < 0 || renameat(dir_fd, NEXT_LINK, AT_FDCWD, ETC_COPY_CURRENT) < 0)
        return fail(errno, "cannot replace " ETC_COPY_CURRENT ": %m");
    return 0;
}

static int remove_unused(int dir_fd) {
    CLEANUP(strv_clear) Strv names = {0};

    int r = tree_list(dir_fd, &names);
    for (size_t i = 0; r >= 0 && i < names.count; i++) {
        AUTO_CLOSE int fd = tree_open(dir_fd, names.items[i], O_RDONLY | O_DIRECTORY);

        if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0)
            continue;
        unlinkat(fd, ETC_COPY_STAMPS, 0);
        r = tree_remove(dir_fd, names.items[i]);
    }
    return r;
}

static int renew(void) {
    AUTO_FREE char *name = xasprintf("%08x%08x", arc4random(), arc4random());

    int r = mkdir_parents(AT_FDCWD, ETC_COPY_DIR, UNLOCKABLE);
    if (r < 0)
        return r;
    AUTO_CLOSE int dir_fd = open_resolved(AT_FDCWD, ETC_COPY_DIR, O_RDONLY | O_DIRECTORY, 0);
    if (dir_fd < 0)
        return dir_fd;
    if (flock(dir_fd, LOCK_EX) < 0)
        return fail(errno, "cannot lock " ETC_COPY_DIR ": %m");

    /* Another start may have been first. */
    AUTO_CLOSE int fresh = etc_copy_open_fresh();
    if (fresh >= 0)
        return 0;
    r = remove_unused(dir_fd);
    if (r < 0)
        return r;
    r = make_copy(dir_fd, name);
    if (r < 0)
        return r;
    return make_current(dir_fd, name);
}

int main(void) {
    umask(0022);
    if (renew() >= 0)
        return EXIT_SUCCESS;
    fputs(failure_message(), stderr);
    return EXIT_FAILURE;
}
