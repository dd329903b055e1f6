#include "view.h"

#include <sched.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "layer.h"
#include "mount/mount.h"
#include "plan/plan.h"
#include "systemd/cgroup.h"
#include "workspace.h"

int view_add(View *view, int mount_fd, const char *path) {
    if (mount_fd < 0)
        return fail_context(mount_fd, "%s", path);

    size_t order = view->n_parts;
    *ARRAY_APPEND(view->parts, view->n_parts) = (Part){mount_fd, xstrdup(path), NULL, order};
    return 0;
}

void view_add_link(View *view, const char *path, const char *target) {
    size_t order = view->n_parts;
    *ARRAY_APPEND(view->parts, view->n_parts) = (Part){-1, xstrdup(path), xstrdup(target), order};
}

static int make_staging_folder(View *view) {
    Formatted name = format_number(view->n_staged++);

    if (mkdirat(view->staging_fd, name.text, 0755) < 0)
        return fail(errno, "cannot create a mount point: %m");
    return open_resolved(view->staging_fd, name.text, O_PATH, 0);
}

int view_stage(View *view, int mount_fd) {
    AUTO_CLOSE int target = make_staging_folder(view);
    return target < 0 ? target : mount_attach(mount_fd, target);
}

int view_write(View *view, const char *path, const void *data, size_t size) {
    AUTO_FREE char *folder = xstrndup(path + 1, (size_t)(strrchr(path, '/') - path));

    int r = mkdir_parents(view->root_fd, folder, 0755);
    return r < 0 ? r : file_write(view->root_fd, path + 1, 0644, data, size);
}

int view_list_submounts(View *view, const char *path, Strv *ret) {
    int r = view->host_mounts ? 0 : mount_table_read("/proc/self", &view->host_mounts);
    if (r < 0)
        return r;
    mount_table_list_below(view->host_mounts, path, ret);
    return 0;
}

static int make_staging(View *view) {
    AUTO_CLOSE int target = open_resolved(AT_FDCWD, SKELETON_DIR, O_PATH, 0);
    if (target < 0)
        return target;
    view->staging_fd = mount_new("tmpfs", OPTIONS("mode", "711"), MOUNT_PLAIN);
    if (view->staging_fd < 0)
        return view->staging_fd;
    int r = mount_attach(view->staging_fd, target);
    if (r < 0)
        return r;
    view->empty_fd = make_staging_folder(view);
    return view->empty_fd < 0 ? view->empty_fd : 0;
}

int view_init(View *view, Stage *stage, int scratch_mount_fd) {
    *view = (View){.stage = stage, .scratch_fd = scratch_mount_fd};

    int r = mount_unshare();
    if (r < 0)
        return r;
    view->staging_ns_fd = open_resolved(AT_FDCWD, "/proc/self/ns/mnt", O_RDONLY, 0);
    if (view->staging_ns_fd < 0)
        return view->staging_ns_fd;
    r = make_staging(view);
    if (r < 0)
        return r;
    view->root_fd = mount_new("tmpfs", OPTIONS("mode", "755"), MOUNT_PLAIN);
    if (view->root_fd < 0)
        return view->root_fd;
    return view_stage(view, scratch_mount_fd);
}

static int add_home(View *view, const Agent *agent) {
    if (mkdirat(view->scratch_fd, SCRATCH_HOME, 0700) < 0 ||
        fchownat(view->scratch_fd, SCRATCH_HOME, agent->uid, agent->gid, 0) < 0)
        return fail(errno, "cannot create the home: %m");
    return view_add(view, mount_clone(view->scratch_fd, SCRATCH_HOME, false, MOUNT_PLAIN), AGENT_HOME);
}

/* The run's own cgroup and no other, so that runtimes size their heaps and pools to its limits. They look for
 * a cgroup2 mount at the usual place and then for their own path below it, hence the first, covered mount. */
static int add_cgroup(View *view, const Agent *agent) {
    AUTO_FREE char *own = xasprintf(CGROUP_ROOT "%s", agent->cgroup);

    int r = view_add(view, mount_clone(AT_FDCWD, own, false, MOUNT_READ_ONLY), CGROUP_ROOT);
    if (r < 0 ||
        (r = view_add(view, mount_new("tmpfs", OPTIONS("mode", "755"), MOUNT_PLAIN), CGROUP_ROOT)) < 0)
        return r;
    return view_add(view, mount_clone(AT_FDCWD, own, false, MOUNT_READ_ONLY), own);
}

int view_add_agent(View *view, const Agent *agent) {
    bool writable_usr = view_is_on_host(view) && view->stage->policy->filesystem.writable_base;

    int r = view_add_accounts(view, agent);
    if (r < 0)
        return r;
    r = writable_usr ? view_add_usr(view, agent) : 0;
    if (r < 0)
        return r;
    r = view_make_root(view, agent);
    if (r < 0)
        return r;
    r = add_home(view, agent);
    if (r < 0)
        return r;
    r = view_add_nss(view, agent);
    if (r < 0)
        return r;
    r = view->stage->setup.pooled ? layer_prepare(view, agent) : 0;
    if (r < 0)
        return r;
    return add_cgroup(view, agent);
}

int view_add_callers(View *view, const Agent *agent) {
    /* A pooled sandbox has read them long ago. */
    if (view->stage->setup.pooled)
        mnt_unref_table(TAKE(view->host_mounts));

    /* First, so that its secrets are known. Yet it covers a ReadOnly= folder at the same path. */
    const size_t first = view->n_parts;
    int r = view->stage->run->workspace ? view_add_workspace(view, agent) : 0;
    if (r < 0)
        return r;
    for (size_t i = first; i < view->n_parts; i++)
        view->parts[i].order = SIZE_MAX;

    r = view_add_read_only(view, agent);
    if (r < 0)
        return r;
    /* The caller may have given a pooled sandbox its first rule. */
    r = view_add_nss(view, agent);
    if (r < 0)
        return r;
    r = view_add_pnpm_store(view, agent);
    if (r < 0)
        return r;
    r = view_add_ssh(view);
    if (r < 0)
        return r;
    r = view_add_caches(view, agent);
    if (r < 0)
        return r;
    r = view_link_nss(view);
    if (r < 0)
        return r;
    r = view_finish_home(view, agent);
    if (r < 0)
        return r;
    view->stage->layers.hidden_note = secrets_describe(&view->left_out);
    return view_add_templates(view, agent);
}
