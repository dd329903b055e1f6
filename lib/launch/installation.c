#include "launch/installation.h"

#include <sys/stat.h>

#include "base/alloc.h"
#include "base/executable.h"
#include "base/file.h"
#include "base/quantity.h"
#include "base/text.h"
#include "changes/store/tree.h"
#include "launch/project.h"

typedef struct Program {
    const char *path, *folder, *prefix; /* each the folder of the one before */
    const char *home;
    char *const *environment;
} Program;

static bool has(const char *folder, const char *name) {
    AUTO_FREE char *path = xasprintf("%s/%s", folder, name);
    return faccessat(AT_FDCWD, path, F_OK, AT_EACCESS) == 0;
}

static void add_parts(Installation *found, const char *folder, const char *names) {
    CLEANUP(strv_clear) Strv words = {0};

    strv_split(&words, names);
    STRV_FOREACH (name, &words)
        strv_take(&found->parts, xasprintf("%s/%s", folder, name));
}

static bool has_own_prefix(const Program *program) {
    return !path_is_within(program->home, program->prefix) && !streq(basename(program->prefix), ".local") &&
           !streq(program->prefix, "/opt");
}

/* nvm, pyenv and their kin are clones themselves, and install into "versions". */
static bool is_of_project(const Program *program) {
    AUTO_FREE char *project = project_find(program->folder, program->home);
    return project && !text_after(program->path + strlen(project), "/versions/");
}

/* npm keeps a global package's dependencies inside it. Other managers put them beside it. */
static bool find_node_package(const Program *program, Installation *found) {
    const char *modules = strstr(program->path, "/node_modules/");
    if (!modules)
        return false;

    const char *end = modules + strlen("/node_modules");
    AUTO_FREE char *above = xstrndup(program->path, (size_t)(modules - program->path));
    if (text_ends_with(above, "/lib")) {
        const bool has_scope = end[1] == '@';

        end = strchrnul(end + 1, '/');
        if (has_scope && *end)
            end = strchrnul(end + 1, '/');
    }
    strv_take(&found->parts, xstrndup(program->path, (size_t)(end - program->path)));
    return true;
}

/* pnpm's global programs are scripts that lead into a folder beside them. */
static bool find_pnpm_script(const Program *program, Installation *found) {
    if (!streq(basename(program->folder), "pnpm") || !has(program->folder, "global"))
        return false;
    strv_add(&found->parts, program->path);
    add_parts(found, program->folder, "global");
    return true;
}

/* pyenv, rbenv and nodenv. A shim chooses among all versions, by a file in the project too. */
static bool find_shim(const Program *program, Installation *found) {
    if (!streq(basename(program->folder), "shims") || !has(program->prefix, "versions") ||
        !has_own_prefix(program))
        return false;
    add_parts(found, program->prefix, "shims bin libexec versions version plugins pyenv.d rbenv.d nodenv.d");
    return true;
}

static bool is_same_file(const char *path, const struct stat *other) {
    struct stat st;
    return stat(path, &st) == 0 && st.st_dev == other->st_dev && st.st_ino == other->st_ino;
}

/* cargo, rustc and their kin are other names of rustup, which runs those of a toolchain. */
static bool find_rustup_proxy(const Program *program, Installation *found) {
    AUTO_FREE char *rustup = xasprintf("%s/rustup", program->folder),
                   *usual = xasprintf("%s/.rustup", program->home);
    const char *named = environment_get(program->environment, "RUSTUP_HOME");
    CLEANUP(strv_clear) Strv names = {0};
    struct stat st;

    if (stat(rustup, &st) < 0 || !is_same_file(program->path, &st))
        return false;
    tree_list_path(program->folder, &names);
    STRV_FOREACH (name, &names) {
        AUTO_FREE char *path = xasprintf("%s/%s", program->folder, name);

        if (is_same_file(path, &st))
            strv_take(&found->parts, TAKE(path));
    }
    AUTO_FREE char *root = realpath(named && *named == '/' ? named : usual, NULL);
    if (!root)
        return true;
    /* It would try to create the last three. */
    add_parts(found, root, "toolchains settings.toml update-hashes downloads tmp");
    strv_take(&found->variables, xasprintf("RUSTUP_HOME=%s", root));
    return true;
}

/* As pipx and uv make for each tool. */
static bool find_virtual_environment(const Program *program, Installation *found) {
    AUTO_CLOSE int prefix_fd = open_resolved(AT_FDCWD, program->prefix, O_PATH, 0);
    AUTO_FREE char *text = NULL, *project = project_find(program->folder, program->home);

    if (project && path_is_within(project, program->prefix))
        return false;
    if (!has_own_prefix(program) || tree_read_file(prefix_fd, "pyvenv.cfg", 64 * KIB, &text, NULL) < 0)
        return false;
    add_parts(found, program->prefix, "bin lib lib64 include share pyvenv.cfg");

    /* Its python is a link to the base's, or a copy that needs the base's library. */
    AUTO_FREE char *python = xasprintf("%s/python", program->folder), *real = realpath(python, NULL);
    const char *base = text_find_line(text, "home = ");
    if (real && streq(real, python) && base && *base == '/')
        found->interpreter = xasprintf("%.*s/python3", (int)strcspn(base, "\r\n"), base);
    else
        found->interpreter = TAKE(python);
    return true;
}

/* What `pip install --user` makes. */
static bool find_user_script(const Program *program, Installation *found) {
    AUTO_FREE char *interpreter = executable_read_interpreter(program->path),
                   *lib = xasprintf("%s/lib", program->prefix);
    CLEANUP(strv_clear) Strv names = {0};

    if (!streq(basename(program->prefix), ".local") || !interpreter ||
        !text_after(basename(interpreter), "python"))
        return false;
    tree_list_path(lib, &names);
    STRV_FOREACH (name, &names)
        if (text_after(name, "python"))
            strv_take(&found->parts, xasprintf("%s/%s", lib, name));
    if (found->parts.count > 0)
        strv_take(&found->variables, xasprintf("PYTHONUSERBASE=%s", program->prefix));
    return true;
}

static bool find_in_opt(const Program *program, Installation *found) {
    const char *below = text_after(program->path, "/opt/");
    AUTO_FREE char *top =
        below ? xstrndup(program->path, (size_t)(strchrnul(below, '/') - program->path)) : NULL;

    if (!top || path_is_within(program->home, top) || is_of_project(program))
        return false;
    strv_take(&found->parts, TAKE(top));
    return true;
}

/* As Gradle and Kotlin have, whose programs are scripts. */
static bool has_jars(const char *prefix) {
    AUTO_FREE char *lib = xasprintf("%s/lib", prefix);
    CLEANUP(strv_clear) Strv names = {0};

    tree_list_path(lib, &names);
    STRV_FOREACH (name, &names)
        if (text_ends_with(name, ".jar"))
            return true;
    return false;
}

/* A folder with bin and lib, as nvm has for each version. Settings in its etc may hold a token. */
static bool find_prefix(const Program *program, Installation *found) {
    /* Go's, Java's and Codex's need more than the usual folders. */
    static const char *const marks[] = {"go.env", "lib/modules", "codex-package.json"};

    if (!streq(basename(program->folder), "bin") || !has_own_prefix(program) || is_of_project(program))
        return false;
    for (size_t i = 0; i < ELEMENTS(marks); i++)
        if (has(program->prefix, marks[i])) {
            strv_add(&found->parts, program->prefix);
            return true;
        }
    if (!has(program->prefix, "lib") && !has(program->prefix, "libexec"))
        return false;
    /* Anyone's folder of scripts may look so. An installed script brings its prefix by its interpreter. */
    if (!executable_is_compiled(program->path) && !has_jars(program->prefix))
        return false;
    add_parts(found, program->prefix, "bin lib lib64 libexec include share");
    return true;
}

void installation_find(const char *path, const char *home, char *const *environment, Installation *ret) {
    static bool (*const layouts[])(const Program *, Installation *) = {
        find_node_package,        find_pnpm_script, find_shim,   find_rustup_proxy,
        find_virtual_environment, find_user_script, find_in_opt, find_prefix,
    };
    AUTO_FREE char *folder = path_folder(path), *prefix = path_folder(folder);
    const Program program = {path, folder, prefix, home, environment};

    for (size_t i = 0; i < ELEMENTS(layouts); i++)
        if (layouts[i](&program, ret))
            return;
}

bool installation_is_virtual(const char *path) {
    AUTO_FREE char *folder = path_folder(path);
    return has(folder, "../pyvenv.cfg");
}

void installation_clear(Installation *installation) {
    strv_clear(&installation->parts);
    strv_clear(&installation->variables);
    free(installation->interpreter);
}
