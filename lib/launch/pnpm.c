/* pnpm notes the path of its store in node_modules, and refuses to go on with a store at any other. So a
 * run's pnpm is told the path that the caller's uses, and finds an empty folder of its own there. */

#include "launch/pnpm.h"

#include <pwd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/quantity.h"
#include "base/text.h"
#include "changes/store/tree.h"

#define STORE_PATH_MAX 255

static bool has(const ResolvedPath *workspace, const char *name) {
    return faccessat(workspace->fd, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

static bool may_use_pnpm(const ResolvedPath *workspace) {
    return has(workspace, "package.json") &&
           (has(workspace, "pnpm-lock.yaml") ||
            (!has(workspace, "package-lock.json") && !has(workspace, "yarn.lock")));
}

/* The file is YAML, or in later versions JSON. The path in it ends in the version of the store's format. */
static char *read_noted_store(const ResolvedPath *workspace) {
    AUTO_FREE char *text = NULL;

    if (tree_read_file(workspace->fd, "node_modules/.modules.yaml", 16 * MIB, &text, NULL) < 0)
        return NULL;
    const char *value = text_find_line(text, "storeDir: ") ?: text_find_line(text, "  \"storeDir\": ");
    if (!value)
        return NULL;
    value += strspn(value, "\"'");
    const char *version = memrchr(value, '/', strcspn(value, "\n"));
    return version ? xstrndup(value, (size_t)(version - value)) : NULL;
}

/* pnpm wants hard links, so away from the home's disk it takes the topmost folder that it can write to. */
static char *find_default_store(const Caller *caller, const ResolvedPath *workspace) {
    const struct passwd *user = getpwuid(caller->uid);
    const char *path = workspace->path;
    struct stat st;

    if (!user)
        return NULL;
    bool at_home = stat(user->pw_dir, &st) == 0 && st.st_dev == workspace->st.st_dev;
    for (const char *slash = path; !at_home && slash; slash = strchr(slash + 1, '/')) {
        AUTO_FREE char *above = xstrndup(path, (size_t)(slash - path) + 1);

        if (stat(above, &st) == 0 && st.st_dev == workspace->st.st_dev &&
            faccessat(AT_FDCWD, above, W_OK, AT_EACCESS) == 0)
            return xasprintf("%s.pnpm-store", above);
    }
    return xasprintf("%s/.local/share/pnpm/store", user->pw_dir);
}

/* An agent may have written it. The overlay stage checks what a folder there would cover. */
static bool is_store_path(const char *path, const char *workspace) {
    if (*path != '/' || strlen(path) > STORE_PATH_MAX || !text_is_printable(path))
        return false;
    if (strstr(path, "//") || strstr(path, "/./") || strstr(path, "/../") || path_is_within(workspace, path))
        return false;
    const char *name = strrchr(path, '/');
    return strstr(name, "store") || strstr(name, "pnpm");
}

char *pnpm_find_store(const Caller *caller, const ResolvedPath *workspace) {
    if (!may_use_pnpm(workspace))
        return NULL;

    caller_enter(caller);
    AUTO_FREE char *path = read_noted_store(workspace) ?: find_default_store(caller, workspace);
    caller_leave(caller);
    return path && is_store_path(path, workspace->path) ? TAKE(path) : NULL;
}
