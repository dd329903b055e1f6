/* Copies Import= into the home, and Templates= into the home and /etc.
 *
 * Every source is opened with the caller's rights, and listed in full before anything is copied. The copies
 * are written by root, and templates into a home that an earlier run has filled, so no link is followed
 * there. No copy takes the place of anything. */

#include <limits.h>
#include <pwd.h>
#include <sys/sendfile.h>

#include "base/alloc.h"
#include "base/executable.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "changes/mask/secrets.h"
#include "changes/mask/settings.h"
#include "changes/mask/tool-settings.h"
#include "changes/store/hide.h"
#include "changes/store/tree.h"
#include "launch/paths.h"
#include "launch/project.h"
#include "view.h"

/* Of all that one run gets. */
#define COPIED_FILES_MAX 20000
#define COPIED_BYTES_MAX (256 * MIB)
#define WORKSPACE_MARK "\"@WORKSPACE@\""

typedef struct Copier {
    View *view;
    const Caller *caller;
    int root_fd; /* where the copies go */
    uid_t uid;
    gid_t gid;
    bool is_template;
    uint64_t files, bytes;
} Copier;

typedef struct Listing {
    Copier *copier;
    const Mask *mask;
    Strv files; /* and links */
} Listing;

static int charge(Copier *copier, const struct stat *st) {
    copier->files++;
    copier->bytes += S_ISREG(st->st_mode) ? (uint64_t)st->st_size : 0;
    if (copier->files > COPIED_FILES_MAX || copier->bytes > COPIED_BYTES_MAX)
        return fail(E2BIG, "a run gets copies of at most %d files and %s; ReadOnly= takes more",
                    COPIED_FILES_MAX, format_size(COPIED_BYTES_MAX).text);
    return 0;
}

static int give_away(const Copier *copier, int dir_fd, const char *name) {
    if (fchownat(dir_fd, name, copier->uid, copier->gid, AT_SYMLINK_NOFOLLOW) < 0)
        return fail(errno, "cannot give away %s: %m", name);
    return 0;
}

/* -EEXIST: something else is there. */
static int enter_folder(const Copier *copier, int dir_fd, const char *name) {
    int fd = tree_open(dir_fd, name, O_PATH | O_DIRECTORY);
    if (fd != -ENOENT)
        return error_is_absence(fd) ? -EEXIST : fd;

    if (mkdirat(dir_fd, name, 0755) < 0)
        return fail(errno, "cannot create %s: %m", name);
    int r = give_away(copier, dir_fd, name);
    if (r < 0)
        return r;
    return tree_open(dir_fd, name, O_PATH | O_DIRECTORY);
}

/* Makes the folders above `path`, and opens the last. -EEXIST: the place is taken. */
static int make_room(const Copier *copier, const char *path) {
    AUTO_CLOSE int fd = tree_open(copier->root_fd, ".", O_PATH);
    struct stat st;

    for (const char *slash; fd >= 0 && (slash = strchr(path, '/')); path = slash + 1) {
        AUTO_FREE char *name = xstrndup(path, (size_t)(slash - path));
        int below = enter_folder(copier, fd, name);

        closep(&fd);
        fd = below;
    }
    if (fd >= 0 && fstatat(fd, path, &st, AT_SYMLINK_NOFOLLOW) == 0)
        return -EEXIST;
    return take_fd(&fd);
}

static int write_link(const Copier *copier, const char *path, const char *target) {
    AUTO_CLOSE int dir_fd = make_room(copier, path);

    if (dir_fd < 0)
        return dir_fd == -EEXIST ? 0 : dir_fd;
    if (symlinkat(target, dir_fd, basename(path)) < 0)
        return fail(errno, "cannot create %s: %m", path);
    return give_away(copier, dir_fd, basename(path));
}

/* No more than was counted, should the file grow. */
static int send_contents(int to_fd, int from_fd, off_t size) {
    for (off_t at = 0; at < size;) {
        ssize_t sent = sendfile(to_fd, from_fd, &at, (size_t)(size - at));
        if (sent <= 0)
            return sent < 0 ? fail(errno, "%m") : 0;
    }
    return 0;
}

static char *fill_in(const Copier *copier, const char *text) {
    AUTO_JSON json_t *workspace = must(json_string(copier->view->stage->run->workspace ?: AGENT_HOME));
    /* TOML reads JSON's strings too. */
    AUTO_FREE char *quoted = must(json_dumps(workspace, JSON_ENCODE_ANY));
    const char *mark = strstr(text, WORKSPACE_MARK);

    if (!mark)
        return NULL;
    return xasprintf("%.*s%s%s", (int)(mark - text), text, quoted, mark + strlen(WORKSPACE_MARK));
}

/* `ret` is the text to write in place of the file's, or NULL. */
static int edit(Copier *copier, int fd, const char *path, bool is_gits, char **ret) {
    AUTO_FREE char *text = NULL;
    const Strv *show = &copier->view->stage->policy->filesystem.show;

    is_gits = is_gits || streq(basename(path), ".gitconfig") || text_ends_with(path, "git/config");
    if (!copier->is_template &&
        ((!is_gits && !tool_settings_match_name(basename(path))) || hide_matches(show, path, false)))
        return 0;
    int r = fd_read_all(fd, SETTINGS_SIZE_MAX, &text, NULL);
    if (r < 0)
        return r;
    if (copier->is_template)
        *ret = fill_in(copier, text);
    else if (!is_gits)
        *ret = tool_settings_remove_keys(text);
    else if (settings_remove_passwords(text))
        *ret = TAKE(text);
    if (*ret && !copier->is_template)
        strv_take(&copier->view->left_out, xasprintf("the keys in ~/%s", path));
    return 0;
}

static int write_file(Copier *copier, int source_fd, const struct stat *st, const char *path, bool is_gits) {
    AUTO_FREE char *text = NULL;

    caller_enter(copier->caller);
    AUTO_CLOSE int from = open(fd_path(source_fd).text, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    caller_leave(copier->caller);
    if (from < 0)
        return errno == EACCES ? 0 : fail(errno, "cannot open it: %m");
    AUTO_CLOSE int dir_fd = make_room(copier, path);
    if (dir_fd < 0)
        return dir_fd == -EEXIST ? 0 : dir_fd;
    int r = edit(copier, from, path, is_gits, &text);
    if (r < 0)
        return r;

    AUTO_CLOSE int to =
        openat(dir_fd, basename(path), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, (st->st_mode & 0755) | 0600);
    if (to < 0)
        return fail(errno, "cannot create its copy: %m");
    r = text ? fd_write_all(to, text, strlen(text)) : send_contents(to, from, st->st_size);
    if (r < 0)
        return r;
    if (futimens(to, (const struct timespec[]){st->st_atim, st->st_mtim}) < 0)
        return fail(errno, "cannot set its copy's time: %m");
    return give_away(copier, dir_fd, basename(path));
}

static int compare_with_name(const void *path, const void *name) {
    return strcmp(path, *(char *const *)name);
}

static bool is_among(const Strv *sorted, const char *path) {
    return sorted->count > 0 &&
           bsearch(path, sorted->items, sorted->count, sizeof(char *), compare_with_name);
}

static int list_one(void *context, int dir_fd, const char *path, const char *name, bool is_folder) {
    Listing *listing = context;
    struct stat st;

    if (hide_matches(listing->mask->patterns, path, is_folder) || is_among(&listing->mask->secrets, path) ||
        fstatat(dir_fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
        return 0;
    int r = charge(listing->copier, &st);
    if (r < 0)
        return r;
    if (S_ISREG(st.st_mode) || S_ISLNK(st.st_mode))
        strv_add(&listing->files, path);
    AUTO_CLOSE int fd = is_folder ? tree_open(dir_fd, name, O_RDONLY | O_DIRECTORY) : -1;
    return fd >= 0;
}

static int import(Copier *copier, const char *named, const ResolvedPath *source, const char *place,
                  bool follows_links);

/* A cloned collection of skills could have any of the caller's files copied. */
static bool leaves_project(const Copier *copier, const char *link, const char *target) {
    const struct passwd *user = getpwuid(copier->caller->uid);

    caller_enter(copier->caller);
    AUTO_FREE char *home = user ? realpath(user->pw_dir, NULL) : NULL, *folder = path_folder(link);
    AUTO_FREE char *project = project_find(folder, home ?: "/nonexistent");
    caller_leave(copier->caller);
    return project && !path_is_within(target, project);
}

/* Skills and settings are often links into another of the caller's folders. */
static int import_target(Copier *copier, const char *link, const char *place) {
    CLEANUP(resolved_path_clear) ResolvedPath target = RESOLVED_PATH_INIT;

    if (paths_open_callers(link, copier->caller, &(SecretList){0}, &target) < 0)
        return 0;
    if (leaves_project(copier, link, target.path)) {
        strv_take(&copier->view->stage->layers.notes,
                  xasprintf("it went without ~/%s, a link out of its repository: name it in Import=", place));
        return 0;
    }
    return import(copier, link, &target, place, false);
}

static int copy_entry(Copier *copier, const Mask *mask, const char *path, const char *place,
                      bool follows_links) {
    AUTO_FREE char *copy = xasprintf("%s%s%s", place, *place ? "/" : "", path),
                   *source = xasprintf("%s/%s", mask->path, path);
    char target[PATH_MAX] = "";
    struct stat st;

    caller_enter(copier->caller);
    AUTO_CLOSE int fd = tree_open(mask->host_fd, path, O_PATH | O_NOFOLLOW);
    caller_leave(copier->caller);
    /* It has gone since it was listed. */
    if (fd < 0 || fstat(fd, &st) < 0)
        return 0;
    if (S_ISREG(st.st_mode))
        return write_file(copier, fd, &st, copy, is_among(&mask->settings, path));
    if (copier->is_template || readlinkat(fd, "", target, sizeof(target) - 1) < 0)
        return 0;
    if (follows_links && !strchr(path, '/'))
        return import_target(copier, source, copy);
    return write_link(copier, copy, target);
}

static int copy_folder(Copier *copier, const Mask *mask, const char *place, bool follows_links) {
    Listing listing = {copier, mask};

    caller_enter(copier->caller);
    int r = tree_walk(mask->host_fd, list_one, &listing);
    caller_leave(copier->caller);
    for (size_t i = 0; r >= 0 && i < listing.files.count; i++) {
        const char *path = listing.files.items[i];

        /* At the top of /etc are the files by which the C library finds code to load. */
        if (copier->uid == 0 && !strchr(path, '/'))
            r = fail(EPERM, "a template for /etc lies in a folder there");
        else
            r = copy_entry(copier, mask, path, place, follows_links);
        if (r < 0)
            r = fail_context(r, "%s", path);
    }
    strv_clear(&listing.files);
    return r;
}

static int import(Copier *copier, const char *named, const ResolvedPath *source, const char *place,
                  bool follows_links) {
    const FilesystemPolicy *policy = &copier->view->stage->policy->filesystem;
    CLEANUP(mask_clear) Mask mask = {&policy->hide, copier->caller, -1, source->fd, source->path, ""};
    struct stat st;

    if (fstat(source->fd, &st) < 0)
        return fail(errno, "cannot inspect %s: %m", named);
    if (S_ISREG(st.st_mode) && view_hides_file(copier->view, named, source->fd))
        return 0;
    int r = charge(copier, &st);
    if (r < 0)
        return r;
    if (S_ISREG(st.st_mode))
        return write_file(copier, source->fd, &st, place, false);

    r = secrets_find_all(&mask, &policy->show, basename(named));
    if (r < 0)
        return r;
    STRV_FOREACH (secret, &mask.secrets)
        strv_take(&copier->view->left_out, xasprintf("%s/%s", named, secret));
    return copy_folder(copier, &mask, place, follows_links);
}

static int add_import(Copier *copier, const ViewPath *path) {
    const Copier before = *copier;

    int r = import(copier, path->named, &path->resolved, path->in_home, true);
    if (r != -E2BIG || !path->optional)
        return r < 0 ? fail_context(r, "Import=~/%s", path->in_home) : 0;
    *copier = before;
    strv_take(&copier->view->stage->layers.notes,
              xasprintf("it went without ~/%s: %s", path->in_home, failure_message()));
    return 0;
}

static int copy_templates(Copier *copier, const ViewPath *path, const char *name, const char *place) {
    const Strv none = {0};

    caller_enter(copier->caller);
    AUTO_CLOSE int fd = tree_open(path->resolved.fd, name, O_PATH | O_DIRECTORY);
    caller_leave(copier->caller);
    if (fd == -ENOENT)
        return 0;
    int r = fd < 0
                ? fd
                : copy_folder(copier, &(Mask){&none, copier->caller, -1, fd, path->named, ""}, place, false);
    return r < 0 ? fail_context(r, "Templates=%s", path->named) : 0;
}

static int add_templates(Copier *home, Copier *etc, const ViewPath *path) {
    int r = copy_templates(home, path, "home", "");
    if (r < 0)
        return r;
    return copy_templates(etc, path, "etc", "etc");
}

/* A persistent home lies on top of the empty one. */
static int open_home(const View *view) {
    for (size_t i = view->n_parts; i-- > 0;)
        if (streq(view->parts[i].path, AGENT_HOME) && !view->parts[i].link)
            return tree_open(view->parts[i].mount_fd, ".", O_PATH);
    return tree_open(view->scratch_fd, SCRATCH_HOME, O_PATH | O_DIRECTORY);
}

int view_add_templates(View *view, const Agent *agent) {
    const ViewPaths *paths = &view->stage->paths;
    const Caller *caller = &view->stage->run->caller;

    if (view->stage->policy->filesystem.templates.count == 0)
        return 0;
    AUTO_CLOSE int home_fd = open_home(view);
    Copier home = {view, caller, home_fd, agent->uid, agent->gid, .is_template = true};
    Copier etc = {view, caller, view->root_fd, .is_template = true};
    int r = home_fd;

    /* From the last one back, since a later setting wins. */
    for (size_t i = paths->n_others; r >= 0 && i-- > 0;)
        if (paths->others[i].use == PATH_TEMPLATES)
            r = add_templates(&home, &etc, &paths->others[i]);
    return r < 0 ? r : 0;
}

int view_add_imports(View *view, const Agent *agent) {
    const ViewPaths *paths = &view->stage->paths;

    if (paths->n_others == 0)
        return 0;
    AUTO_CLOSE int home_fd = tree_open(view->scratch_fd, SCRATCH_HOME, O_PATH | O_DIRECTORY);
    Copier copier = {view, &view->stage->run->caller, home_fd, agent->uid, agent->gid};
    int r = home_fd;

    for (const ViewPath *path = paths->others; r >= 0 && path < paths->others + paths->n_others; path++)
        if (path->use == PATH_IMPORT)
            r = add_import(&copier, path);
        else if (path->use == PATH_CALLERS_READ_ONLY)
            r = write_link(&copier, path->in_home, path->resolved.path);
    return r < 0 ? r : 0;
}
