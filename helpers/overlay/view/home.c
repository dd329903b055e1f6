/* The home starts as a folder in the scratch space, which holds what the run is given and the mount points.
 * A persistent home is an overlay that covers it: that folder is a layer on top of what is stored, so none of
 * it is saved, and nothing that is stored can take its place. */

#include "cache/home.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "changes/store/tree.h"
#include "layer.h"

static int make_folder(const View *view, const char *path, const Agent *agent) {
    const char *name;

    AUTO_CLOSE int dir_fd = tree_open_parent(view->scratch_fd, path, &name);
    if (dir_fd < 0)
        return dir_fd;
    if (mkdirat(dir_fd, name, 0755) < 0)
        return errno == EEXIST ? 0 : fail(errno, "%m");
    if (fchownat(dir_fd, name, agent->uid, agent->gid, AT_SYMLINK_NOFOLLOW) < 0)
        return fail(errno, "%m");
    return 0;
}

/* Made as mount points they would be root's, and the run could put nothing else in ~/.cache. */
static int make_point(const View *view, const Part *part, const Agent *agent) {
    struct stat st = {0};

    if (!part->link && fstat(part->mount_fd, &st) < 0)
        return fail(errno, "cannot inspect %s: %m", part->path);

    AUTO_FREE char *path =
        xasprintf(SCRATCH_HOME "%s%s", part->path + strlen(AGENT_HOME), S_ISDIR(st.st_mode) ? "/" : "");
    for (const char *slash = strchr(path, '/'); (slash = strchr(slash + 1, '/'));) {
        AUTO_FREE char *folder = xstrndup(path, (size_t)(slash - path));

        int r = make_folder(view, folder, agent);
        if (r < 0)
            return fail_context(r, "cannot create %s", part->path);
    }
    return 0;
}

static int make_overlay(View *view, const Agent *agent) {
    Stage *stage = view->stage;
    Layers *layers = &stage->layers;
    AUTO_JSON json_t *state = NULL;
    struct stat folder;

    layers->home_fd = home_open(stage->run, filesystem_home_max(&stage->policy->filesystem),
                                &stage->home_generation, &state);
    if (layers->home_fd < 0)
        return layers->home_fd;
    layers->home_files = json_get_number(state, "files");
    layers->home_bytes = json_get_number(state, "bytes");

    if (fstat(layers->home_fd, &folder) < 0)
        return fail(errno, "%m");
    AUTO_CLOSE int stored = layer_make_lower(view, layers->home_fd, &folder, agent);
    if (stored < 0)
        return stored;
    AUTO_CLOSE int provided = open_resolved(view->scratch_fd, SCRATCH_HOME, O_PATH | O_DIRECTORY, 0);
    if (provided < 0)
        return provided;
    layers->home_upper_fd = layer_make_upper(view, SCRATCH_HOME_UPPER, &folder, agent);
    if (layers->home_upper_fd < 0)
        return layers->home_upper_fd;
    return layer_mount_durable(view, layers->home_upper_fd, (const int[]){provided, stored}, 2);
}

int view_finish_home(View *view, const Agent *agent) {
    for (const Part *part = view->parts; part < view->parts + view->n_parts; part++) {
        int r = text_after(part->path, AGENT_HOME "/") ? make_point(view, part, agent) : 0;
        if (r < 0)
            return r;
    }
    /* After the mount points, since it can put links in their way. */
    int r = view_add_imports(view, agent);
    if (r < 0 || !view->stage->run->home)
        return r;

    int fd = make_overlay(view, agent);
    if (fd < 0)
        return fail_context(fd, "the persistent home");
    return view_add(view, fd, AGENT_HOME);
}
