#include "changes/mask/secrets.h"

#include <pwd.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "changes/mask/candidates.h"
#include "changes/mask/settings.h"
#include "changes/store/hide.h"
#include "changes/store/tree.h"

#define SEARCHED_SIZE (64 * 1024)
#define INCLUDED_MAX 256
#define SURVEYED_MAX 2000000

/* A file's name, and if that is not enough, words of which it has to hold one. */
typedef struct SecretKind {
    const char *name;
    const char *const *words;
    const char *folder; /* the name of the one that it lies in */
} SecretKind;

static const char *const key_words[] = {"PRIVATE KEY", "PuTTY-User-Key-File", "AGE-SECRET-KEY", NULL};
static const char *const token_words[] = {"_auth", "npmAuth", "password", NULL};

/* A star stands only at the start or the end. Keep docs/workspaces.md in step. */
static const SecretKind kinds[] = {
    {".env"},
    {".env.*"},
    {"*.env"},
    {".envrc"},
    {".dev.vars"},
    {".netrc"},
    {"_netrc"},
    {".git-credentials"},
    {".pgpass"},
    {".my.cnf"},
    {".s3cfg"},
    {".vault-token"},
    {"kubeconfig"},
    {"master.key"},
    {"credentials.tfrc.json"},
    {"credentials", .folder = ".aws"},
    {"credentials", .folder = ".git"},
    {"credentials", .folder = ".cargo"},
    {"credentials.toml", .folder = ".cargo"},
    {".credentials.json"},
    {"auth.json", .folder = ".codex"},
    {"oauth_creds.json"},
    {"hosts.yml", .folder = "gh"},
    {"config", .folder = ".kube"},
    {"config.json", .folder = ".docker"},
    {"*.tfstate"},
    {"*.tfstate.backup"},
    {"terraform.tfstate.*"},
    {"*.tfvars"},
    {"*.tfvars.json"},
    {"*.p12"},
    {"*.pfx"},
    {"id_*", key_words},
    {"*_rsa", key_words},
    {"*_ecdsa", key_words},
    {"*_ed25519", key_words},
    {"*_key", key_words},
    {"*.key", key_words},
    {"*.pem", key_words},
    {"*.p8", key_words},
    {"*.ppk", key_words},
    {"credentials.json", key_words},
    {"service-account*", key_words},
    {"service_account*", key_words},
    {".npmrc", token_words},
    {"npmrc", token_words},
    {".yarnrc.yml", token_words},
    {".pypirc", token_words},
};

static const char *const example_words[] = {"example", "sample", "template", "tmpl", "dist", "defaults"};

static const char *const backup_endings[] = {".bak", ".backup", ".old", ".orig", ".save", ".swo", ".swp"};

typedef struct Search {
    Mask *mask;
    const Strv *show;
    int shown_fd;
    Strv candidates;
    Strv included; /* by git's settings, and seen already */
} Search;

/* This runs for each file of the workspace, for which fnmatch() is too slow. */
static bool name_matches(const char *pattern, const char *name, size_t length) {
    if (*pattern != '*' && *pattern != *name)
        return false;

    const size_t fixed = strlen(pattern) - 1;
    if (*pattern == '*')
        return pattern[fixed] == name[length - 1] && text_ends_with(name, pattern + 1);
    return pattern[fixed] == '*' ? strncmp(pattern, name, fixed) == 0 : streq(pattern, name);
}

static bool is_example(const char *name) {
    for (const char *part = name; *part; part += strspn(part, ".-_")) {
        size_t length = strcspn(part, ".-_");

        for (size_t i = 0; i < ELEMENTS(example_words); i++)
            if (strlen(example_words[i]) == length && strncasecmp(part, example_words[i], length) == 0)
                return true;
        part += length;
    }
    return false;
}

static const SecretKind *match_kind(const char *folder, const char *name, size_t length) {
    for (const SecretKind *kind = kinds; kind < kinds + ELEMENTS(kinds); kind++)
        if (name_matches(kind->name, name, length) && (!kind->folder || streq(kind->folder, folder)))
            return !kind->words && is_example(name) ? NULL : kind;
    return NULL;
}

/* The length of a name without what an editor or a person adds to that of a copy. */
static size_t measure_original(const char *name, size_t length) {
    if (name[length - 1] == '~' || name[length - 1] == '#')
        return length - 1;

    const char *dot = memrchr(name, '.', length);
    for (size_t i = 0; dot && i < ELEMENTS(backup_endings); i++)
        if (dot[1] == backup_endings[i][1] && streq(dot, backup_endings[i]))
            return (size_t)(dot - name);
    return length;
}

static const SecretKind *find_kind(const char *folder, const char *name) {
    const size_t length = strlen(name), kept = measure_original(name, length);

    if (kept == length || kept == 0)
        return match_kind(folder, name, length);
    AUTO_FREE char *original = xstrndup(name, kept);
    const SecretKind *kind = find_kind(folder, original);
    /* Vim and Emacs also put a character in front. */
    if (!kind && kept > 1 && strchr(".#", *name))
        return match_kind(folder, original + 1, kept - 1);
    return kind;
}

bool secrets_match_name(const char *path) {
    AUTO_FREE char *folder = xstrndup(path, (size_t)(basename(path) - path));

    if (*folder)
        folder[strlen(folder) - 1] = 0;
    return *basename(path) && find_kind(basename(folder), basename(path));
}

static int open_with(const Search *search, const char *path, int flags) {
    caller_enter(search->mask->caller);
    int fd = tree_open(search->shown_fd, path, flags);
    caller_leave(search->mask->caller);
    return fd;
}

static int open_as_caller(const Search *search, const char *path) {
    return open_with(search, path, O_RDONLY);
}

static bool file_holds_any(int fd, const char *const *words) {
    char text[SEARCHED_SIZE];

    ssize_t size = pread(fd, text, sizeof(text), 0);
    for (; size > 0 && *words; words++)
        if (memmem(text, (size_t)size, *words, strlen(*words)))
            return true;
    return false;
}

static bool holds_any(const Search *search, const char *path, const char *const *words) {
    AUTO_CLOSE int fd = open_as_caller(search, path);
    /* The agent may be able to give itself the right. */
    return fd == -EACCES || file_holds_any(fd, words);
}

static bool is_decided(const Search *search, const char *path) {
    AUTO_FREE char *full = xasprintf("%s%s", search->mask->prefix, path);
    return hide_covers(search->show, full, false) || hide_covers(search->mask->patterns, full, false);
}

static void consider_file(Search *search, const SecretKind *kind, const char *path, mode_t mode) {
    AUTO_FREE char *target = NULL;
    FileState state;

    if (is_decided(search, path))
        return;
    if (S_ISLNK(mode)) {
        caller_enter(search->mask->caller);
        target = mask_follow_links(search->mask, path);
        caller_leave(search->mask->caller);
        /* What it leads to is the secret. Outside the folder, that is out of reach. */
        AUTO_CLOSE int fd = target ? tree_open(search->shown_fd, target, O_PATH) : -1;
        if (fd < 0 || tree_stat(fd, "", &state) < 0 || is_decided(search, target) ||
            is_example(basename(target)))
            return;
        path = target;
        mode = state.mode;
    }
    if (S_ISREG(mode) && (!kind->words || holds_any(search, path, kind->words)))
        strv_add(&search->candidates, path);
}

/* As git reads the `path` key in the settings at `path`. */
static char *expand_included(const Mask *mask, const char *path, const char *included) {
    CLEANUP(caller_clear) Caller user = {0};

    if (*included == '/')
        return xstrdup(included);
    if (*included != '~')
        return xasprintf("%s/%.*s%s", mask->path, (int)(basename(path) - path), path, included);

    AUTO_FREE char *name = xstrndup(included + 1, strcspn(included + 1, "/"));
    mask_git_user(mask, &user);
    const struct passwd *account = *name ? getpwnam(name) : getpwuid(user.uid);
    return xasprintf("%s%s", account ? account->pw_dir : "/nonexistent", strchrnul(included, '/'));
}

/* Where a file that the settings at `path` include lies in the folder, or NULL. */
static char *locate_included(const Mask *mask, const char *path, const char *included) {
    AUTO_FREE char *named = expand_included(mask, path, included);

    caller_enter(mask->caller);
    AUTO_FREE char *real = realpath(named, NULL);
    caller_leave(mask->caller);
    if (!real || streq(real, mask->path) || !path_is_within(real, mask->path))
        return NULL;
    return xstrdup(real + strlen(mask->path) + 1);
}

static void consider_settings(Search *search, const char *path) {
    CLEANUP(strv_clear) Strv includes = {0};
    AUTO_FREE char *text = NULL;

    AUTO_CLOSE int fd = is_decided(search, path) ? -1 : open_as_caller(search, path);
    if (fd < 0 || fd_read_all(fd, SETTINGS_SIZE_MAX, &text, NULL) < 0)
        return;
    settings_list_includes(text, &includes);
    if (settings_remove_passwords(text))
        strv_add(&search->mask->settings, path);
    free(TAKE(text));
    closep(&fd);

    for (size_t i = 0; i < includes.count && search->included.count < INCLUDED_MAX; i++) {
        AUTO_FREE char *included = locate_included(search->mask, path, includes.items[i]);

        if (included && !strv_contains(&search->included, included)) {
            strv_add(&search->included, included);
            consider_settings(search, included);
        }
    }
}

/* git notes the command line of a pull or fetch, with its URL. */
static void consider_log(Search *search, const char *path) {
    AUTO_FREE char *text = NULL;

    AUTO_CLOSE int fd = is_decided(search, path) ? -1 : open_as_caller(search, path);
    if (fd >= 0 && fd_read_all(fd, SETTINGS_SIZE_MAX, &text, NULL) >= 0 && strstr(text, "://") &&
        settings_remove_passwords(text))
        strv_add(&search->mask->settings, path);
}

/* What follows the name of a git folder in a path, from the slash on, or NULL. It may be a bare one. */
static const char *within_git_folder(const char *path) {
    const char *dot_git = strstr(path, ".git/");
    return dot_git ? dot_git + strlen(".git") : NULL;
}

static void search_branch_logs(Search *search, const Manifest *manifest) {
    for (size_t i = 1; i < manifest->count; i++) {
        if (!streq(manifest_name(manifest, i), "refs") ||
            !streq(manifest_name(manifest, manifest->items[i].parent), "logs"))
            continue;

        AUTO_FREE char *folder = manifest_path(manifest, i);
        if (!*search->mask->prefix && !within_git_folder(folder))
            continue;
        const size_t last = manifest_skip(manifest, i) - 1;
        while (i < last) {
            AUTO_FREE char *path = manifest_path(manifest, ++i);

            if (S_ISREG(manifest->items[i].state.mode))
                consider_log(search, path);
        }
    }
}

static void search_manifest(Search *search, const Manifest *manifest) {
    const char *top = *search->mask->prefix ? ".git" : "";

    for (size_t i = 1; i < manifest->count; i++) {
        const ManifestItem *item = &manifest->items[i];
        const char *name = manifest_name(manifest, i);

        if (S_ISDIR(item->state.mode))
            continue;
        const char *folder = item->parent > 0 ? manifest_name(manifest, item->parent) : top;
        const SecretKind *kind = find_kind(folder, name);
        const bool is_settings = *name == 'c' && (streq(name, "config") || streq(name, "config.worktree"));
        const bool is_log = (*name == 'F' && streq(name, "FETCH_HEAD")) ||
                            (*name == 'H' && streq(name, "HEAD") && streq(folder, "logs"));
        if (!kind && !is_settings && !is_log)
            continue;

        AUTO_FREE char *path = manifest_path(manifest, i),
                       *full = xasprintf("/%s%s", search->mask->prefix, path);
        const char *in_git = within_git_folder(full);
        /* A branch may have any name. */
        if (in_git && strstr(in_git, "/refs/"))
            continue;
        if (kind)
            consider_file(search, kind, path, item->state.mode);
        else if (in_git && S_ISREG(item->state.mode))
            (is_log ? consider_log : consider_settings)(search, path);
    }
    /* There can be thousands, too many to read at each start without a cause. */
    if (search->mask->settings.count > 0)
        search_branch_logs(search, manifest);
}

static int search_top(Search *search) {
    CLEANUP(strv_clear) Strv names = {0};
    FileState state;

    consider_settings(search, *search->mask->prefix ? "config" : ".git/config");
    if (*search->mask->prefix)
        return 0;
    AUTO_CLOSE int fd = tree_open(search->shown_fd, ".", O_RDONLY | O_DIRECTORY);
    if (fd < 0)
        return fd;
    int r = tree_list(fd, &names);
    STRV_FOREACH (name, &names) {
        const SecretKind *kind = find_kind("", name);

        if (kind && tree_stat(fd, name, &state) >= 0)
            consider_file(search, kind, name, state.mode);
    }
    return r;
}

int secrets_find(Mask *mask, const Strv *show, int shown_fd, const Manifest *manifest, const char *cache) {
    Search search = {mask, show, shown_fd};

    search_manifest(&search, manifest);
    int r = manifest->count > 0 ? 0 : search_top(&search);
    names_sort(&mask->settings);
    names_sort(&search.candidates);
    if (r >= 0 && search.candidates.count > 0)
        r = candidates_judge(mask, show, shown_fd, &search.candidates, cache);
    strv_clear(&search.candidates);
    strv_clear(&search.included);
    return r;
}

typedef struct Survey {
    const char *top;
    int root_fd;
    Strv named, settings, unlisted;
    size_t count;
} Survey;

static void survey_clear(Survey *survey) {
    strv_clear(&survey->named);
    strv_clear(&survey->settings);
    strv_clear(&survey->unlisted);
}

static const SecretKind *find_kind_at(const char *top, const char *path) {
    const char *name = basename(path), *start = name > path ? name - 1 : name;
    char folder[NAME_MAX + 1];

    while (start > path && start[-1] != '/')
        start--;
    if (name == path || name - start > NAME_MAX + 1)
        return find_kind(top, name);
    *(char *)mempcpy(folder, start, (size_t)(name - 1 - start)) = 0;
    return find_kind(folder, name);
}

static int survey_one(void *context, int dir_fd, const char *path, const char *name, bool is_folder) {
    Survey *survey = context;

    if (++survey->count > SURVEYED_MAX)
        return fail(E2BIG, "it holds more than %d files, too many to search for secrets", SURVEYED_MAX);
    if (is_folder)
        return 1;
    if (find_kind_at(survey->top, path))
        strv_add(&survey->named, path);
    else if (within_git_folder(path) &&
             (streq(name, "config") || streq(name, "FETCH_HEAD") || strstr(path, ".git/logs/")))
        strv_add(&survey->settings, path);
    return 0;
}

/* What is in a closed folder could still be opened by name. Other mounts are not shown. */
static int survey_closed(void *context, const char *path, int error) {
    Survey *survey = context;

    if (error != -EACCES)
        return error == -EXDEV ? 0 : error;
    if (faccessat(survey->root_fd, path, X_OK, AT_EACCESS) == 0)
        strv_add(&survey->unlisted, path);
    return 0;
}

int secrets_find_all(Mask *mask, const Strv *show, const char *top) {
    CLEANUP(survey_clear) Survey survey = {top, mask->host_fd};
    Search search = {mask, show, mask->host_fd};

    caller_enter(mask->caller);
    int r = tree_walk_past(mask->host_fd, survey_one, survey_closed, &survey);
    caller_leave(mask->caller);
    if (r < 0)
        return r;

    STRV_FOREACH (path, &survey.named) {
        AUTO_CLOSE int fd = open_with(&search, path, O_PATH | O_NOFOLLOW);
        FileState state;

        if (fd >= 0 && tree_stat(fd, "", &state) >= 0)
            consider_file(&search, find_kind_at(top, path), path, state.mode);
    }
    STRV_FOREACH (path, &survey.settings)
        (streq(basename(path), "config") ? consider_settings : consider_log)(&search, path);
    STRV_FOREACH (path, &survey.unlisted)
        strv_add(&search.candidates, path);
    mask->secrets = search.candidates;
    names_sort(&mask->secrets);
    names_sort(&mask->settings);
    strv_clear(&search.included);
    return 0;
}

bool secrets_match_file(const char *path, int fd) {
    const SecretKind *kind = find_kind_at("", path);
    return kind && (!kind->words || file_holds_any(fd, kind->words));
}
