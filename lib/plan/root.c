/* What a unit sees of the host's files. */

#include <sys/mount.h>

#include "base/alloc.h"
#include "base/file.h"
#include "plan/plan.h"

enum {
    WITH_MOUNTS = 1 << 0, /* those below it */
    IF_THERE = 1 << 1,
};

static void bind_read_only(Unit *unit, const char *path, unsigned flags) {
    unit_add(unit, "BindReadOnlyPaths", "a(ssbt)",
             json_pack("[[ssii]]", path, path, !!(flags & IF_THERE), flags & WITH_MOUNTS ? MS_REC : 0),
             xasprintf("BindReadOnlyPaths=%s%s:%s:%s", flags & IF_THERE ? "-" : "", path, path,
                       flags & WITH_MOUNTS ? "rbind" : "norbind"));
}

void plan_use_skeleton(Unit *unit, const PlanInput *input) {
    /* Not TemporaryFileSystem=/, which systemd drops without a word when DynamicUser= is on. */
    unit_set_string(unit, "RootDirectory", SKELETON_DIR);
    bind_read_only(unit, "/usr", WITH_MOUNTS);
    if (!path_is_within(HELPER_DIR, "/usr"))
        bind_read_only(unit, HELPER_DIR, 0);
    if (input->systemd_version >= 257)
        unit_set_boolean(unit, "BindLogSockets", false);
}

void plan_enclose_helper(Unit *unit, const PlanInput *input, HelperView view) {
    /* Folders and not files, here and below: those are replaced while a run is alive. */
    const char *runtime = view == VIEW_RUNTIME ? "/run" : "/run/systemd/journal";

    plan_use_skeleton(unit, input);
    bind_read_only(unit, runtime, 0);
    if (view == VIEW_JOURNAL)
        return;

    bind_read_only(unit, "/etc", WITH_MOUNTS);
    STRV_FOREACH (path, &input->network_folders)
        if (!path_is_within(path, runtime))
            bind_read_only(unit, path, IF_THERE);
}
