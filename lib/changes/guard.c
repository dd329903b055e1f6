#include "changes/guard.h"

#include <fnmatch.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/quantity.h"
#include "base/text.h"
#include "changes/tree.h"

#define LINKS_FOLLOWED_MAX 1024

/* In any folder; a file, or a folder with all in it. Keep docs/files.md in step. */
static const char *const acted_on[] = {
    /* git and the managers of its hooks; Mercurial */
    ".gitconfig", ".gitmodules", ".githooks", ".husky", ".pre-commit-config.yaml", ".lefthook",
    "lefthook.yml", ".lefthook.yml", "lefthook-local.yml", "hgrc",
    /* shells */
    ".envrc", ".direnv", ".mise.toml", "mise.toml", "mise.local.toml",
    /* editors */
    ".vscode", ".idea", ".run", ".zed", ".devcontainer", ".devcontainer.json", ".dir-locals.el", ".exrc",
    ".nvim.lua", ".nvimrc", ".vimrc", ".lvimrc",
    /* agents and MCP */
    ".mcp.json", "mcp.json", ".claude", ".codex", ".gemini", ".cursor", ".windsurf", ".continue", ".roo",
    ".kiro", ".amazonq", ".opencode", "opencode.json", "opencode.jsonc", ".aider.conf.yml", NULL};

/* At any depth of a git folder, which holds those of submodules and worktrees too. */
static const char *const acted_on_by_git[] = {"config",          "config.worktree", "hooks",
                                              "commondir",       "gitdir",          "alternates",
                                              "http-alternates", "git-rebase-todo", NULL};

/* Some file systems ignore case. */
static bool is_among(const char *name, const char *const *names) {
    for (; *names; names++)
        if (strcasecmp(name, *names) == 0)
            return true;
    return false;
}

/* Whether the folder has that name now or will have it. */
static bool folder_has(Host *host, uint32_t index, const char *name) {
    uint32_t child = entry_child(host->changes, index, name);
    FileState state;

    if (child != NO_ENTRY && host->changes->entries[child].new.mode)
        return true;
    return S_ISDIR(host->changes->entries[index].old.mode) &&
           tree_stat(host_folder(host, index), name, &state) >= 0 && state.mode;
}

/* git takes any folder with a HEAD for a repository, whatever its name. The rest may come with a later run.
 */
static bool looks_like_git(Host *host, uint32_t index) {
    return folder_has(host, index, "HEAD") &&
           (folder_has(host, index, "objects") || folder_has(host, index, "commondir"));
}

/* Whether it would turn a folder that already holds settings into a repository. */
static bool completes_repository(Host *host, uint32_t index) {
    const Entry *entry = &host->changes->entries[index];
    FileState state;

    if (entry->old.mode || !S_ISDIR(host->changes->entries[entry->parent].old.mode) ||
        !is_among(entry_name(host->changes, index), (const char *const[]){"HEAD", "objects", "refs", NULL}))
        return false;
    for (const char *const *name = acted_on_by_git; *name; name++)
        if (tree_stat(host_folder(host, entry->parent), *name, &state) >= 0 && state.mode)
            return true;
    return false;
}

static bool is_acted_on(Host *host, const Guard *above, uint32_t index) {
    const Entry *entry = &host->changes->entries[index];
    const char *name = entry_name(host->changes, index);

    if (strcasecmp(name, ".git") == 0)
        return !S_ISDIR(entry->new.mode ?: entry->old.mode) || !S_ISDIR(entry->old.mode ?: entry->new.mode);
    if (above->in_git && S_ISLNK(entry->new.mode))
        return true;
    if (above->in_git && !above->data &&
        (is_among(name, acted_on_by_git) || completes_repository(host, index)))
        return true;
    return !above->data && (is_among(name, acted_on) || fnmatch("*.code-workspace", name, FNM_CASEFOLD) == 0);
}

/* What `git init` makes and git never runs. */
static bool is_inert(const Changes *changes, const Guard *above, uint32_t index) {
    const Entry *entry = &changes->entries[index];
    const char *name = entry_name(changes, index);

    return above->in_git &&
           (S_ISDIR(entry->new.mode) ? streq(name, "hooks") && !entry->old.mode
                                     : !S_ISLNK(entry->new.mode) && text_ends_with(name, ".sample"));
}

static void guard_entry(Host *host, Guard *guards, uint32_t index) {
    const Changes *changes = host->changes;
    const Entry *entry = &changes->entries[index];
    const Guard *above = &guards[entry->parent];
    const char *name = entry_name(changes, index);
    Guard *guard = &guards[index];

    /* Deleting a hook or a setting changes what the host does, unless its folder goes too. */
    bool folder_stays = S_ISDIR(changes->entries[entry->parent].new.mode);
    guard->covers = above->covers || (folder_stays && (guard->linked_to || is_acted_on(host, above, index)));
    guard->withheld = guard->covers &&
                      (!is_inert(changes, above, index) || (guard->linked_to && !S_ISDIR(entry->new.mode)));

    bool repository =
        strcasecmp(name, ".git") == 0 || (S_ISDIR(entry->new.mode) && looks_like_git(host, index));
    guard->in_git = above->in_git || repository;
    guard->data =
        !repository && (above->data || (above->in_git && (streq(name, "refs") || streq(name, "logs")) &&
                                        looks_like_git(host, entry->parent)));
}

/* The host's own links and git settings lead to files with ordinary names, such as scripts/pre-commit. */
typedef struct Chase {
    Host *host;
    Guard *guards;
    Strv paths; /* relative to the workspace; those yet to be followed are at the end */
} Chase;

static void chase_add(Chase *chase, const char *folder, const char *target, const char *rest) {
    const char *workspace = entry_name(chase->host->changes, 0);

    if (chase->paths.count >= LINKS_FOLLOWED_MAX)
        return;
    if (*target != '/')
        strv_take(&chase->paths, xasprintf("%s/%s/%s", folder, target, rest));
    else if (path_is_within(target, workspace))
        strv_take(&chase->paths, xasprintf("./%s/%s", target + strlen(workspace), rest));
}

static void chase_links_in(Chase *chase, int root_fd, const char *path) {
    CLEANUP(strv_clear) Strv names = {0};
    FileState state;

    AUTO_CLOSE int fd = tree_open(root_fd, path, O_RDONLY | O_DIRECTORY);
    if (fd >= 0 && tree_list(fd, &names) >= 0)
        STRV_FOREACH (name, &names)
            if (tree_stat(fd, name, &state) >= 0 && S_ISLNK(state.mode))
                chase_add(chase, path, name, "");
}

static void chase_path(Chase *chase, const char *path) {
    const Changes *changes = chase->host->changes;
    AUTO_FREE char *parts = xstrdup(path), *at = xstrdup(".");
    char target[PATH_MAX];

    for (char *rest = parts, *name; (name = strsep(&rest, "/"));) {
        if (!*name || streq(name, "."))
            continue;
        if (streq(name, "..")) {
            if (streq(at, "."))
                return;
            *strrchr(at, '/') = 0;
            continue;
        }

        AUTO_FREE char *next = xasprintf("%s/%s", at, name);
        uint32_t index = entry_find(changes, 0, next);
        if (index != NO_ENTRY &&
            (S_ISLNK(changes->entries[index].new.mode) || S_ISLNK(changes->entries[index].old.mode)))
            chase->guards[index].linked_to = true;

        AUTO_CLOSE int fd = tree_open(chase->host->roots[0], next, O_PATH | O_NOFOLLOW);
        ssize_t n = fd < 0 ? -1 : readlinkat(fd, "", target, sizeof(target) - 1);
        if (n > 0) {
            target[n] = 0;
            chase_add(chase, at, target, rest ?: "");
            return;
        }
        string_replace(&at, TAKE(next));
    }

    uint32_t index = entry_find(changes, 0, at);
    if (index != NO_ENTRY && index != 0)
        chase->guards[index].linked_to = true;
    chase_links_in(chase, chase->host->roots[0], at);
}

/* core.hooksPath, core.fsmonitor and include.path. A key of that name in another section does no harm. */
static void chase_settings(Chase *chase, int git_fd, const char *project) {
    AUTO_FREE char *text = NULL, *git_path = xasprintf("%s/.git", project);
    char key[16], value[1024];

    AUTO_CLOSE int fd = tree_open(git_fd, "config", O_RDONLY);
    if (fd < 0 || fd_read_all(fd, MIB, &text, NULL) < 0)
        return;

    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        if (sscanf(line, " %15[a-zA-Z] =%*[ \t\"]%1023[^\"\r#;]", key, value) != 2 &&
            sscanf(line, " %15[a-zA-Z] =%1023[^\"\r#;]", key, value) != 2)
            continue;
        for (size_t n = strlen(value); n > 0 && value[n - 1] == ' '; n--)
            value[n - 1] = 0;
        if (strcasecmp(key, "hooksPath") == 0 || strcasecmp(key, "fsmonitor") == 0)
            chase_add(chase, project, value, "");
        else if (strcasecmp(key, "path") == 0)
            chase_add(chase, git_path, value, "");
    }
}

static void chase_project(Host *host, Guard *guards, uint32_t index) {
    AUTO_FREE char *project = entry_path(host->changes, index);
    Chase chase = {.host = host, .guards = guards};

    AUTO_CLOSE int git_fd = tree_open(host_folder(host, index), ".git", O_PATH | O_DIRECTORY);
    if (git_fd < 0 && index != 0)
        return;

    chase_settings(&chase, git_fd < 0 ? host->roots[1] : git_fd, project);
    chase_add(&chase, project, ".git/hooks", "");
    chase_add(&chase, project, ".git/config", "");
    for (const char *const *name = acted_on; *name; name++)
        chase_add(&chase, project, *name, "");
    for (size_t i = 0; i < chase.paths.count; i++)
        chase_path(&chase, chase.paths.items[i]);
    strv_clear(&chase.paths);
}

void guard_changes(Host *host, Guard *guards) {
    const Changes *changes = host->changes;

    for (uint32_t i = 0; i < changes->header.n_entries; i++)
        if (S_ISDIR(changes->entries[i].old.mode) && S_ISDIR(changes->entries[i].new.mode) &&
            entry_tree(changes, i) == 0)
            chase_project(host, guards, i);

    for (uint32_t i = 0; i < changes->header.n_trees; i++)
        guards[i].in_git = i > 0 || looks_like_git(host, i);
    for (uint32_t i = changes->header.n_trees; i < changes->header.n_entries; i++)
        guard_entry(host, guards, i);
}
