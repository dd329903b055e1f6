/* Chromium looks for CAs only in ~/.pki/nssdb, and wants to write there. The home gets just a link to a
 * folder of the run's, so a home that is kept holds no CA that could go stale. */

#include "trust/nss.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/quantity.h"
#include "base/text.h"
#include "mount/mount.h"
#include "view.h"

#define PKI_FOLDER "/run/pki"

static int copy_database(View *view, const char *path, int folder_fd) {
    AUTO_FREE char *database = NULL, *copy = xasprintf("nssdb/%s", basename(path));
    size_t size;

    AUTO_CLOSE int original = open_resolved(view->root_fd, path, O_RDONLY, RESOLVE_IN_ROOT);
    if (original < 0)
        return original;
    int r = fd_read_all(original, MIB, &database, &size);
    if (r < 0)
        return r;
    return file_write(folder_fd, copy, 0600, database, size);
}

static int fill(View *view, int folder_fd, const Agent *agent) {
    int r = mkdir_parents(folder_fd, "nssdb", 0700);
    if (r < 0)
        return r;
    r = copy_database(view, NSS_DATABASE, folder_fd);
    if (r < 0)
        return r;
    r = copy_database(view, NSS_KEY_DATABASE, folder_fd);
    if (r < 0)
        return r;
    for (const char *const *path = OPTIONS(".", "nssdb", "nssdb/cert9.db", "nssdb/key4.db"); *path; path++)
        if (fchownat(folder_fd, *path, agent->uid, agent->gid, AT_SYMLINK_NOFOLLOW) < 0)
            return fail(errno, "cannot give " PKI_FOLDER " to the run's user: %m");
    return 0;
}

int view_add_nss(View *view, const Agent *agent) {
    if (view->has_nss || !policy_has_network(view->stage->policy))
        return 0;
    view->has_nss = true;

    AUTO_CLOSE int folder =
        mount_new("tmpfs", OPTIONS("mode", "700", "size", "4m", "nr_inodes", "64"), MOUNT_PLAIN);
    if (folder < 0)
        return folder;
    int r = fill(view, folder, agent);
    if (r < 0)
        return r;
    return view_add(view, take_fd(&folder), PKI_FOLDER);
}

int view_link_nss(View *view) {
    if (!view->has_nss)
        return 0;
    /* What the policy puts there wins. */
    for (const Part *part = view->parts; part < view->parts + view->n_parts; part++)
        if (path_is_within(part->path, AGENT_HOME "/.pki"))
            return 0;
    /* Relative, so that it leads nowhere on the host. */
    if (symlinkat("../.." PKI_FOLDER, view->scratch_fd, SCRATCH_HOME "/.pki") < 0 && errno != EEXIST)
        return fail(errno, "cannot create ~/.pki: %m");
    return 0;
}
