#include "launch/programs.h"

#include <limits.h>

#include "base/alloc.h"
#include "base/executable.h"
#include "base/file.h"
#include "base/text.h"
#include "launch/installation.h"
#include "launch/project.h"

/* Of parts, of links and of programs. Each part takes a descriptor and a mount. */
#define FOUND_MAX 256
/* Ends a loop of links. */
#define FOLLOWED_MAX 1024

static bool is_in_workspace(const ProgramSearch *search, const char *path) {
    return search->workspace && path_is_within(path, search->workspace);
}

static bool any_holds(const Strv *folders, const char *path) {
    STRV_FOREACH (folder, folders)
        if (path_is_within(path, folder))
            return true;
    return false;
}

static bool is_seen_anyway(const ProgramSearch *search, const char *path) {
    return path_is_in_system(path) || is_in_workspace(search, path) || any_holds(search->read_only, path);
}

/* With no link but in the last name. NULL if its folder is missing. */
static char *locate(const char *path) {
    AUTO_FREE char *folder = path_folder(path), *real = realpath(folder, NULL);
    return real ? xasprintf("%s/%s", streq(real, "/") ? "" : real, basename(path)) : NULL;
}

static bool add_links(Programs *programs, const ProgramSearch *search, const char *path);

static bool add_link(Programs *programs, const ProgramSearch *search, const char *path) {
    char target[PATH_MAX] = "";

    if (readlink(path, target, sizeof(target) - 1) < 0)
        return true;
    AUTO_FREE char *link = locate(path);
    if (!link || ++programs->n_followed > FOLLOWED_MAX || is_in_workspace(search, link) ||
        !text_is_printable(link) || !text_is_printable(target))
        return false;

    AUTO_FREE char *folder = path_folder(link),
                   *next = *target == '/' ? xstrdup(target) : xasprintf("%s/%s", folder, target);
    if (strv_contains(&programs->links, link))
        return true;
    /* First, so that no link is noted that ends in one of the workspace's. */
    if (!add_links(programs, search, next) || programs->links.count == FOUND_MAX)
        return false;
    if (!is_seen_anyway(search, link)) {
        strv_add(&programs->links, link);
        strv_add(&programs->targets, target);
    }
    return true;
}

/* Notes each link on the way, and returns whether all may be followed. */
static bool add_links(Programs *programs, const ProgramSearch *search, const char *path) {
    for (const char *end = path; *end;) {
        end = strchrnul(end + 1, '/');
        AUTO_FREE char *prefix = xstrndup(path, (size_t)(end - path));
        if (!add_link(programs, search, prefix))
            return false;
    }
    return true;
}

/* NULL if it is missing, or may not be followed. */
static char *follow(Programs *programs, const ProgramSearch *search, const char *path) {
    AUTO_FREE char *real = realpath(path, NULL);

    if (!real || !add_links(programs, search, path) || !text_is_printable(real))
        return NULL;
    return TAKE(real);
}

static void add_part(Programs *programs, const ProgramSearch *search, const char *path) {
    AUTO_FREE char *folder = path_folder(path), *target = realpath(path, NULL);

    if (!target || !path_is_within(target, folder) || streq(target, folder))
        return;
    AUTO_FREE char *real = follow(programs, search, path);
    if (!real || is_seen_anyway(search, real) || any_holds(&programs->parts, real) ||
        programs->parts.count == FOUND_MAX)
        return;

    /* One that lies within it would be searched for secrets twice. */
    Strv parts = {0};
    STRV_FOREACH (part, &programs->parts)
        if (!path_is_within(part, real))
            strv_add(&parts, part);
    strv_take(&parts, TAKE(real));
    strv_clear(&programs->parts);
    programs->parts = parts;
}

/* Where people link their own scripts. */
static bool is_for_links(const ProgramSearch *search, const char *folder) {
    const char *below = text_after(folder, search->home);
    return path_is_in_system(folder) || (below && (streq(below, "/bin") || streq(below, "/.local/bin")));
}

/* Whether each link from `path` to `real` is the caller's own, or stays in its project or folder. */
static bool has_own_links(const ProgramSearch *search, const char *path, const char *real) {
    AUTO_FREE char *link = locate(path);

    for (unsigned n = 0; link && n < FOUND_MAX && !streq(link, real); n++) {
        AUTO_FREE char *folder = path_folder(link), *project = project_find(folder, search->home);
        char target[PATH_MAX] = "";

        if (!is_for_links(search, folder) && !path_is_within(real, project ?: folder))
            return false;
        if (readlink(link, target, sizeof(target) - 1) < 0)
            return false;
        AUTO_FREE char *next = *target == '/' ? xstrdup(target) : xasprintf("%s/%s", folder, target);
        free(link);
        link = locate(next);
    }
    return link && streq(link, real);
}

/* `is_named`: by the command or the policy, and not by another file. */
static void add_file(Programs *programs, const ProgramSearch *search, const char *path, bool is_named);
static void add_name(Programs *programs, const ProgramSearch *search, const char *name, bool is_named);

/* Returns whether the run then has the program itself. */
static bool add_installation(Programs *programs, const ProgramSearch *search, const char *path) {
    CLEANUP(installation_clear) Installation found = {0};

    if (is_seen_anyway(search, path))
        return true;
    installation_find(path, search->home, search->caller_environment, &found);
    STRV_FOREACH (part, &found.parts)
        add_part(programs, search, part);
    STRV_FOREACH (variable, &found.variables)
        if (!strv_contains(&programs->variables, variable))
            strv_add(&programs->variables, variable);
    if (found.interpreter)
        add_file(programs, search, found.interpreter, false);
    return any_holds(&found.parts, path);
}

static void add_file(Programs *programs, const ProgramSearch *search, const char *path, bool is_named) {
    /* One that was refused as an interpreter may be named later. */
    if ((!is_named && strv_contains(&programs->seen, path)) || programs->seen.count == FOUND_MAX ||
        !executable_exists(path))
        return;
    strv_add(&programs->seen, path);

    AUTO_FREE char *real = follow(programs, search, path), *named = locate(path);
    if (!real || !named || is_in_workspace(search, real))
        return;
    /* A virtual environment's python is a link, and counts as part of where that lies. */
    if (!streq(named, real) && installation_is_virtual(named))
        add_installation(programs, search, named);
    if (!add_installation(programs, search, real)) {
        /* A script of the caller's own may hold a key. */
        if (!executable_is_compiled(real) && !(is_named && has_own_links(search, path, real)))
            return;
        add_part(programs, search, real);
    }

    AUTO_FREE char *interpreter = executable_read_interpreter(real);
    if (interpreter && *interpreter == '/')
        add_file(programs, search, interpreter, false);
    else if (interpreter && !strchr(interpreter, '/'))
        add_name(programs, search, interpreter, false);
}

static bool passes_workspace(const ProgramSearch *search, const char *path) {
    for (const char *end = path; search->workspace && *end;) {
        end = strchrnul(end + 1, '/');
        AUTO_FREE char *prefix = xstrndup(path, (size_t)(end - path)), *real = realpath(prefix, NULL);
        if (real && is_in_workspace(search, real))
            return true;
    }
    return false;
}

/* The folders of a PATH, without links, as far as they exist and no link of the workspace's leads out to
 * them. */
static void list_path(const ProgramSearch *search, char *const *environment, Strv *ret) {
    AUTO_FREE char *folders = xstrdup(environment_get(environment, "PATH") ?: "");

    for (char *rest = folders, *folder; (folder = strsep(&rest, ":")) && ret->count < FOUND_MAX;) {
        AUTO_FREE char *real = *folder == '/' ? realpath(folder, NULL) : NULL;

        if (!real || strchr(real, ':') || strv_contains(ret, real))
            continue;
        if (streq(real, folder) || is_in_workspace(search, real) || !passes_workspace(search, folder))
            strv_take(ret, TAKE(real));
    }
}

/* Keeps the caller's order, also towards /usr/bin. */
static void add_to_path(Programs *programs, const Strv *folders, const char *wanted) {
    Strv first = {0}, last = {0}, *side = &first;

    STRV_FOREACH (folder, folders) {
        if (streq(folder, "/usr/bin"))
            side = &last;
        if (strv_contains(&programs->first, folder) || strv_contains(&programs->last, folder) ||
            (streq(folder, wanted) && !path_is_in_system(folder)))
            strv_add(side, folder);
    }
    strv_clear(&programs->first);
    strv_clear(&programs->last);
    programs->first = first;
    programs->last = last;
}

static void add_name(Programs *programs, const ProgramSearch *search, const char *name, bool is_named) {
    CLEANUP(strv_clear) Strv folders = {0};

    list_path(search, search->caller_environment, &folders);
    STRV_FOREACH (folder, &folders) {
        AUTO_FREE char *path = xasprintf("%s/%s", folder, name);

        if (!is_in_workspace(search, folder) && executable_exists(path)) {
            add_to_path(programs, &folders, folder);
            add_file(programs, search, path, is_named);
            return;
        }
    }
}

void programs_add(Programs *programs, const ProgramSearch *search, const char *name) {
    add_name(programs, search, name, true);
}

static void add_command_path(Programs *programs, const ProgramSearch *search, const char *path) {
    CLEANUP(strv_clear) Strv folders = {0};
    AUTO_FREE char *named = path_folder(path), *folder = realpath(named, NULL);

    list_path(search, search->caller_environment, &folders);
    if (folder && strv_contains(&folders, folder) && !is_seen_anyway(search, folder))
        add_file(programs, search, path, true);
}

void programs_add_command(Programs *programs, const ProgramSearch *search, const char *command) {
    CLEANUP(strv_clear) Strv folders = {0};

    if (*command == '/')
        add_command_path(programs, search, command);
    if (strchr(command, '/'))
        return;

    list_path(search, search->run_environment, &folders);
    STRV_FOREACH (folder, &folders) {
        AUTO_FREE char *path = xasprintf("%s/%s", folder, command);

        if (!is_seen_anyway(search, folder) || !executable_exists(path))
            continue;
        /* Such as a link from /usr/local/bin into /opt. */
        if (path_is_in_system(folder))
            add_file(programs, search, path, true);
        return;
    }
    programs_add(programs, search, command);
}

bool program_is_in_system(const char *name) {
    AUTO_FREE char *path = executable_find(name, SYSTEM_PATH), *real = path ? realpath(path, NULL) : NULL;
    return real && path_is_in_system(real);
}

void programs_add_variables(const Programs *programs, Strv *environment) {
    CLEANUP(strv_clear) Strv folders = {0};

    STRV_FOREACH (variable, &programs->variables) {
        AUTO_FREE char *name = xstrndup(variable, strcspn(variable, "="));

        if (!environment_get(environment->items, name))
            strv_add(environment, variable);
    }
    if (programs->first.count + programs->last.count == 0)
        return;
    STRV_FOREACH (folder, &programs->first)
        strv_add(&folders, folder);
    strv_add(&folders, environment_get(environment->items, "PATH"));
    STRV_FOREACH (folder, &programs->last)
        strv_add(&folders, folder);
    AUTO_FREE char *path = strv_join(&folders, ":");
    strv_take(environment, xasprintf("PATH=%s", path));
}

void programs_clear(Programs *programs) {
    strv_clear(&programs->parts);
    strv_clear(&programs->links);
    strv_clear(&programs->targets);
    strv_clear(&programs->first);
    strv_clear(&programs->last);
    strv_clear(&programs->variables);
    strv_clear(&programs->seen);
}
