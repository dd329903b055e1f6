#include "missing.h"

#include <limits.h>

#include "base/alloc.h"
#include "base/executable.h"
#include "base/file.h"
#include "base/strv.h"
#include "base/text.h"
#include "report.h"

/* A script's interpreter may be a script in turn. */
#define DEPTH_MAX 4

/* The run looks in /usr before anywhere that only the caller knows. */
static char *find_program(const Run *run, const char *name) {
    if (strchr(name, '/') && *name != '/')
        return run->workspace ? xasprintf("%s/%s", run->workspace, text_after(name, "./") ?: name) : NULL;
    if (*name == '/')
        return xstrdup(name);

    char *path = executable_find(name, SYSTEM_PATH);
    return path ? path : executable_find(name, getenv("PATH") ?: "");
}

static bool is_shown(const Run *run, const char *path) {
    const Strv *const lists[] = {&run->read_only, &run->shown};

    for (size_t i = 0; i < ELEMENTS(lists); i++)
        STRV_FOREACH (folder, lists[i])
            if (path_is_within(path, folder))
                return true;
    return path_is_in_system(path) || (run->workspace && path_is_within(path, run->workspace));
}

/* The folder that holds a program with its libraries. Never a guess as wide as ~/.local, where keys live too.
 */
static char *installation_of(const char *path) {
    const char *below_opt = text_after(path, "/opt/"), *modules = strstr(path, "/node_modules/"),
               *home = getenv("HOME");
    AUTO_FREE char *folder = path_folder(path), *prefix = path_folder(folder),
                   *lib = xasprintf("%s/lib", prefix);
    const bool is_shared = text_ends_with(prefix, "/.local") || path_is_within(home ?: "/", prefix);

    if (below_opt)
        return xstrndup(path, (size_t)(strchrnul(below_opt, '/') - path));
    if (modules)
        return xstrndup(path, (size_t)(modules - path) + strlen("/node_modules"));
    if (!is_shared && text_ends_with(folder, "/bin") && access(lib, F_OK) == 0)
        return TAKE(prefix);
    return xstrdup(path);
}

/* As a word of ReadOnly=. */
static char *spell(const char *path) {
    const char *home = getenv("HOME"), *quote = strchr(path, ' ') ? "\"" : "";
    const bool in_home = home && strlen(home) > 1 && path_is_within(path, home);

    return xasprintf("%s%s%s%s", quote, in_home ? "~" : "", in_home ? path + strlen(home) : path, quote);
}

/* Adds the folders that the run lacks, as words. Returns the path by which it could then be run. */
static const char *find_lacking(const Run *run, const char *path, const char *real, Strv *words) {
    const char *const places[] = {path, real};

    for (size_t i = 0; i < ELEMENTS(places); i++) {
        AUTO_FREE char *folder = installation_of(places[i]), *word = spell(folder);

        if (is_shown(run, places[i]))
            continue;
        /* A lone link is of no use: the program is then run by its real path. */
        if (streq(folder, path) && !streq(path, real))
            path = real;
        else if (!strv_contains(words, word))
            strv_add(words, word);
    }
    return path;
}

static void explain_place(const Run *run, const char *role, const char *name, const char *found,
                          const char *real) {
    CLEANUP(strv_clear) Strv words = {0};
    const char *path = find_lacking(run, found, real, &words);
    const bool is_bare = !strchr(name, '/');
    const bool by_path = (is_bare || path != found) && !path_is_in_system(path);

    if (words.count == 0 && (!by_path || *role))
        return;

    AUTO_FREE char *list = strv_join(&words, " ");
    AUTO_FREE char *line = xasprintf("add ReadOnly=%s to [Filesystem]%s", list, by_path ? ", and " : "");
    const char *then = *role ? "put its folder in Environment=PATH=" : "run it by that path";
    if (is_shown(run, found) && !is_shown(run, real))
        report_line("%s%s is a link to %s, which the run does not see: %s%s", role, name, real, line,
                    by_path ? then : "");
    else
        report_line("%s%s is %s on the host: %s%s", role, name, is_bare || path != found ? path : "there",
                    words.count > 0 ? line : "", by_path ? then : "");
}

static void explain_absence(const char *role, const char *name, const char *path) {
    char target[PATH_MAX] = "";

    if (path && readlink(path, target, sizeof(target) - 1) > 0)
        report_line("%s%s is a link to %s, which is missing on the host too", role, name, target);
    else if (text_ends_with(name, "\r"))
        report_line("%sends in a carriage return: save the script with LF line ends", role);
    else if (*role)
        report_line("%s%s is missing on the host too", role, name);
}

static void explain(const Run *run, const char *role, const char *name, unsigned depth) {
    AUTO_FREE char *path = find_program(run, name), *real = path ? realpath(path, NULL) : NULL;

    if (!real) {
        explain_absence(role, name, path);
        return;
    }
    if (!executable_exists(real))
        return;
    /* A command that the run has was found, so what is missing is further on. */
    if (strchr(name, '/') || !is_shown(run, real) ||
        (run->workspace && path_is_within(path, run->workspace)) || run->shown.count == 0)
        explain_place(run, role, name, path, real);

    AUTO_FREE char *interpreter = executable_read_interpreter(real), *loader = executable_read_loader(real);
    if (interpreter && depth < DEPTH_MAX)
        explain(run, "its interpreter ", interpreter, depth + 1);
    if (loader && depth < DEPTH_MAX)
        explain(run, "its loader ", loader, DEPTH_MAX);
}

void report_missing_program(const Run *run) {
    if (run->program && *run->program && !run->base)
        explain(run, "", run->program, 0);
}
