#pragma once

/* The view is the whole file tree that the agent sees. Its parts are made as detached mounts in a private
 * copy of the host's namespace, while systemd is still setting up the main process. Then they are put
 * together in the agent's namespace, and become its root. */

#include "agent.h"
#include "base/user.h"
#include "launch/view-paths.h"
#include "mount/table.h"
#include "run/places.h"
#include "stage.h"

typedef struct Part {
    int mount_fd; /* or -1 for a symbolic link */
    char *path;   /* in the view */
    char *link;
    size_t order;
    bool optional; /* left out if it cannot be mounted */
} Part;

typedef struct View {
    Stage *stage;
    MountTable *host_mounts; /* read when they are first needed, in each half */
    int staging_ns_fd, agent_ns_fd;
    int root_fd;    /* a tmpfs, which holds the made-up files and the mount points */
    int staging_fd; /* where a layer is attached so that an overlay can use it */
    int scratch_fd; /* the scratch space, attached there */
    int empty_fd;
    int etc_copy_fd;        /* if the base is the host: see run/etc-copy.h */
    int groupless_fd;       /* an ID map, made when it is first needed */
    int owners_fd;          /* the same, but in which the agent owns what the caller does */
    uid_t owner;            /* that agent */
    Strv left_out;          /* what it does not get of the caller's files, for the note */
    Strv secrets, settings; /* as in the workspace's masks, but absolute */
    int holding_fd;         /* the other end of the layers' held_fd, once there is one */
    bool has_nss;
    int roots_fd; /* the ID map for a folder of root's, once it is needed */
    size_t n_staged;
    size_t n_spare_folders;
    Part *parts;
    size_t n_parts; /* that have yet to be put in place */
} View;

/* The steps, in order. Each leaves the process in a private copy of the host's namespace. */
int view_init(View *view, Stage *stage, int scratch_mount_fd);
/* All that does not depend on the agent's user. */
int view_add_base(View *view);
/* `files` is trust_files()'s. */
int view_add_files(View *view, json_t *files);
int view_add_agent(View *view, const Agent *agent);
/* These two can come in either order. */
int view_add_callers(View *view, const Agent *agent);
int view_enter(View *view, const Agent *agent);
/* Adds what is not in place yet, and makes the root read-only. It leaves the process in the agent's
 * namespace. */
int view_complete(View *view);

/* For the parts of the view. */

/* Takes `mount_fd`, which may be an error; that is then returned with `path` as its context. */
int view_add(View *view, int mount_fd, const char *path);
void view_add_link(View *view, const char *path, const char *target);
/* Attaches a mount where overlays can use it as a layer. */
int view_stage(View *view, int mount_fd);
/* Creates a file, with the folders above it, in the view's root. */
int view_write(View *view, const char *path, const void *data, size_t size);
/* The targets of the host's mounts below `path`. */
int view_list_submounts(View *view, const char *path, Strv *ret);

int view_add_etc(View *view);
int view_add_accounts(View *view, const Agent *agent);
int view_add_workspace(View *view, const Agent *agent);
int view_add_git_settings(View *view, int workspace_fd);
int view_add_ssh(View *view);
/* Both only for a policy with a network. The second comes once the home has all else that it is given. */
int view_add_nss(View *view, const Agent *agent);
int view_link_nss(View *view);
int view_add_pnpm_store(View *view, const Agent *agent);
int view_add_caches(View *view, const Agent *agent);
/* After all that is put in SCRATCH_HOME or mounted in the home. */
int view_finish_home(View *view, const Agent *agent);
/* The host's /usr. It waits for the agent's user only if that may write there. */
int view_add_usr(View *view, const Agent *writer);
/* An overlay of a host's folder in which the agent may write. Returns its descriptor. */
int view_make_writable(View *view, int folder_fd, const Agent *agent);
/* Puts the base, or the copy of the host's /etc, below the made-up files. They are complete by then. */
int view_make_root(View *view, const Agent *agent);

/* The ReadOnly= paths and the caller's programs. */
int view_add_read_only(View *view, const Agent *agent);
/* One mount of a path that was opened with the caller's rights. `real` is that path's, or of a mount below
 * it. */
int view_add_callers_mount(View *view, const ViewPath *path, int fd, const char *real, const Agent *agent);
/* Whether a file of the caller's that is named by itself is a secret, which is then noted. */
bool view_hides_file(View *view, const char *named, int fd);
/* Into the home's folder in the scratch space. */
int view_add_imports(View *view, const Agent *agent);
/* Into the finished home, so that a persistent one keeps what the run makes of them. */
int view_add_templates(View *view, const Agent *agent);

static inline bool view_is_on_host(const View *view) {
    return !view->stage->policy->filesystem.base;
}
