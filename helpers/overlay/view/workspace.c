/* The workspace: an overlay whose upper layer is scratch space. Its lower layer is a snapshot of the host's
 * folder, or that folder itself, ID-mapped so that the agent appears to own what the folder's owner does. A
 * git folder outside it is a second such overlay. */

#include "workspace.h"

#include <sys/statvfs.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "changes/apply/restore.h"
#include "changes/chain.h"
#include "changes/store/clock.h"
#include "changes/store/hide.h"

static void workspace_clear(Workspace *workspace) {
    git_folder_clear(&workspace->git);
    strv_clear(&workspace->patterns);
    closep(&workspace->fd);
    closep(&workspace->earlier_fd);
    strv_clear(&workspace->secrets);
    strv_clear(&workspace->repositories);
}

static int restore_earlier(Workspace *workspace, uint32_t tree, int upper_fd, int lower_fd) {
    Stage *stage = workspace->view->stage;
    const RestoreRequest request = {
        .store_fd = workspace->earlier_fd,
        .caller = &stage->run->caller,
        .git_folder = workspace->git.path,
        .tree = tree,
        .upper_fd = upper_fd,
        .lower_fd = lower_fd,
        .owner = workspace->agent->uid,
        .group = workspace->agent->gid,
        .hide = &stage->hidden,
    };

    int r = changes_restore(&request);
    return r < 0 ? fail_context(r, "--continue") : 0;
}

static int inspect_folder(View *view, int folder_fd, const char *path, struct stat *ret) {
    CLEANUP(strv_clear) Strv submounts = {0};
    const Caller *caller = &view->stage->run->caller;

    if (fstat(folder_fd, ret) < 0)
        return fail(errno, "%m");
    int r = view_list_submounts(view, path, &submounts);
    if (r < 0)
        return r;
    if (submounts.count > 0)
        return fail(
            EXDEV,
            "%s is another mount, which the overlay would not show; unmount it or choose another folder",
            submounts.items[0]);

    /* The agent is given no group that its caller lacks. */
    if (caller->uid != 0 && !caller_is_in_group(caller, ret->st_gid))
        ret->st_gid = caller->gid;
    return 0;
}

static int take_snapshot(Stage *stage, int folder_fd, Snapshot *ret) {
    if (stage->policy->filesystem.no_snapshot)
        return 0;

    int r = snapshot_take(&(SnapshotRequest){folder_fd, &stage->run->caller, stage->claim.progress_fd}, ret);
    if (r < 0)
        return r;
    strv_add(&stage->snapshots, ret->name);
    return 0;
}

static int make_overlay(Workspace *workspace, uint32_t tree, int folder_fd, const char *path) {
    CLEANUP(snapshot_clear) Snapshot snapshot = SNAPSHOT_INIT;
    AUTO_CLOSE int mask_fd = -1;
    View *view = workspace->view;
    struct stat folder;

    int r = inspect_folder(view, folder_fd, path, &folder);
    if (r < 0)
        return r;
    r = take_snapshot(view->stage, folder_fd, &snapshot);
    if (r < 0)
        return r;
    AUTO_CLOSE int lower =
        layer_make_lower(view, snapshot.fd >= 0 ? snapshot.fd : folder_fd, &folder, workspace->agent);
    if (lower < 0)
        return lower;
    AUTO_CLOSE int upper =
        layer_make_upper(view, tree == 0 ? SCRATCH_UPPER : SCRATCH_GIT_UPPER, &folder, workspace->agent);
    if (upper < 0)
        return upper;
    r = snapshot.fd < 0 ? clock_note(upper) : 0;
    if (r < 0)
        return r;
    CLEANUP(mask_clear)
    Mask mask = {&workspace->patterns,
                 &view->stage->run->caller,
                 lower,
                 folder_fd,
                 path,
                 hide_prefix(tree),
                 tree > 0 ? workspace->git.below : NULL};
    r = workspace_make_mask(workspace, &mask, &snapshot, &mask_fd);
    if (r < 0)
        return r;
    r = workspace->earlier_fd >= 0 ? restore_earlier(workspace, tree, upper, lower) : 0;
    if (r < 0)
        return r;
    r = layer_mount_workspace(view, upper, (const int[]){mask_fd, lower}, 2);
    if (tree == 0) {
        view->stage->layers.upper_fd = take_fd(&upper);
        view->stage->layers.base_fd = take_fd(&snapshot.fd);
    } else
        view->stage->layers.git_base_fd = take_fd(&snapshot.fd);
    return r;
}

static int add_overlays(Workspace *workspace) {
    View *view = workspace->view;
    const Run *run = view->stage->run;

    workspace->fd = path_reopen_here(view->stage->paths.workspace.fd, run->workspace);
    if (workspace->fd < 0)
        return workspace->fd;
    STRV_FOREACH (pattern, &view->stage->policy->filesystem.hide) {
        strv_add(&view->stage->hidden, pattern);
        strv_add(&workspace->patterns, pattern);
    }
    workspace_find_git_folder(workspace, run->workspace);
    if (run->continues) {
        workspace->earlier_fd = chain_open_to_continue(run->continues);
        if (workspace->earlier_fd < 0)
            return workspace->earlier_fd;
    }

    int r = view_add(view, make_overlay(workspace, 0, workspace->fd, run->workspace), run->workspace);
    if (r < 0 || !workspace->git.path)
        return r;
    workspace_link_git_folder(workspace);
    return view_add(view, make_overlay(workspace, 1, workspace->git.fd, workspace->git.path),
                    workspace->git.path);
}

static bool scratch_is_full(const View *view) {
    struct statvfs room;
    return fstatvfs(view->scratch_fd, &room) == 0 && (room.f_favail < 16 || room.f_bavail < 16);
}

int view_add_workspace(View *view, const Agent *agent) {
    CLEANUP(workspace_clear)
    Workspace workspace = {view, agent, .fd = -1, .git.fd = -1, .earlier_fd = -1};

    int r = add_overlays(&workspace);
    if (r == -ENOSPC && workspace.earlier_fd >= 0 && scratch_is_full(view))
        return fail(r, "--continue: the earlier changes fill the scratch space; raise ScratchMax=");
    if (r < 0)
        return fail_context(r, "the workspace");
    r = view_add_git_settings(view, workspace.fd);
    if (r < 0)
        return fail_context(r, "git's settings");
    STRV_FOREACH (secret, &workspace.secrets)
        strv_add(&view->left_out, secret);
    view->stage->layers.workspace_fd = take_fd(&workspace.fd);
    view->stage->layers.git_fd = take_fd(&workspace.git.fd);
    return 0;
}
