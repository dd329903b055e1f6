/* An empty folder at the path of pnpm's store; see lib/launch/pnpm.c. */

#include "base/fail.h"
#include "base/file.h"
#include "layer.h"
#include "mount/mount.h"

int view_add_pnpm_store(View *view, const Agent *agent) {
    const Run *run = view->stage->run;
    const char *path = run->pnpm_store;

    if (!path || path_is_within(path, run->workspace) || path_is_within(path, AGENT_HOME))
        return 0;
    AUTO_CLOSE int folder = layer_make_folder(view, NULL);
    if (folder < 0)
        return folder;
    if (fchown(folder, agent->uid, agent->gid) < 0)
        return fail(errno, "cannot give pnpm's store to the run's user: %m");
    int r = view_add(view, mount_clone(folder, "", false, MOUNT_PLAIN), path);
    if (r < 0)
        return r;
    /* A file in the workspace names the path, and must not keep runs from starting. */
    view->parts[view->n_parts - 1].optional = true;
    return 0;
}
