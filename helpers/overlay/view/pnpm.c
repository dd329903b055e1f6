/* An empty folder at the path of pnpm's store; see lib/launch/pnpm.c. */

#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "layer.h"
#include "mount/mount.h"

/* A file in the workspace names the path, so it must cover neither programs nor what the policy put there. */
static bool is_taken(const View *view, const char *path) {
    const CacheList *caches = &view->stage->policy->caches;

    if (path_is_within(path, view->stage->run->workspace) || path_is_within(path, AGENT_HOME))
        return true;
    for (const char *const *folder = OPTIONS("/usr", "/etc", "/bin", "/sbin", "/lib"); *folder; folder++)
        if (path_is_within(path, *folder))
            return true;
    for (const Part *part = view->parts; part < view->parts + view->n_parts; part++)
        if (streq(part->path, path))
            return true;
    for (size_t i = 0; i < caches->count; i++)
        if (path_is_within(path, caches->items[i].path))
            return true;
    return false;
}

int view_add_pnpm_store(View *view, const Agent *agent) {
    const char *path = view->stage->run->pnpm_store;

    if (!path || is_taken(view, path))
        return 0;
    AUTO_CLOSE int folder = layer_make_folder(view, NULL);
    if (folder < 0)
        return folder;
    if (fchown(folder, agent->uid, agent->gid) < 0)
        return fail(errno, "cannot give pnpm's store to the run's user: %m");
    int r = view_add(view, mount_clone(folder, "", false, MOUNT_PLAIN), path);
    if (r < 0)
        return r;
    /* Nor may it keep runs from starting. */
    view->parts[view->n_parts - 1].optional = true;
    return 0;
}
