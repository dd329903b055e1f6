#include "cache/generations.h"

#include <inttypes.h>
#include <sys/file.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/quantity.h"
#include "base/text.h"
#include "changes/store/tree.h"
#include "run/scratch.h"

#define CURRENT_LINK "current"
#define NEXT_LINK "next"
#define STATE ".state"
#define STALE ".stale"

/* Each costs an update the same work again, and each that is missing a link for every file. */
#define SPARES_MAX 3
/* A generation that has fallen further behind is given up. */
#define STALE_SIZE_MAX (64 * MIB)

/* Locks what `path` leads to. Whoever held the lock before may have put something else there. */
static int open_locked(const char *path, int operation) {
    for (;;) {
        struct stat locked, named;

        AUTO_CLOSE int fd = open_resolved(AT_FDCWD, path, O_RDONLY | O_DIRECTORY, 0);
        if (fd < 0)
            return fd;
        if (flock(fd, operation) < 0 || fstat(fd, &locked) < 0 || stat(path, &named) < 0)
            return fail(errno, "cannot lock %s: %m", path);
        if (locked.st_ino == named.st_ino)
            return take_fd(&fd);
    }
}

/* Gives NULL if there is none. */
static int read_current(const char *folder, char **ret) {
    AUTO_FREE char *link = xasprintf("%s/" CURRENT_LINK, folder);
    char name[NAME_MAX + 1] = "";

    if (readlink(link, name, NAME_MAX) < 0 && errno != ENOENT)
        return fail(errno, "cannot read %s: %m", link);
    *ret = *name ? xstrdup(name) : NULL;
    return 0;
}

int generation_open(const char *folder, const char *name) {
    AUTO_FREE char *path = xasprintf("%s/%s", folder, name);
    return open_locked(path, LOCK_SH);
}

int generation_open_current(const char *folder, char **ret_name) {
    for (;;) {
        AUTO_FREE char *name = NULL, *still = NULL;

        int r = read_current(folder, &name);
        if (r < 0)
            return r;
        if (!name)
            return fail(ENOENT, "%s holds nothing", folder);
        AUTO_CLOSE int fd = generation_open(folder, name);
        /* Before we had the lock, it may have become a spare, and an update may be editing it. */
        r = read_current(folder, &still);
        if (r < 0)
            return r;
        if (!still || !streq(name, still))
            continue;
        if (fd >= 0 && ret_name)
            *ret_name = TAKE(name);
        return fd < 0 ? fd : take_fd(&fd);
    }
}

bool generation_is_outdated(int fd, int scratch_fd) {
    struct stat own, scratch, current;

    if (fstat(fd, &own) < 0 || fstat(scratch_fd, &scratch) < 0)
        return true;
    if (own.st_dev == scratch.st_dev)
        return false;
    return fstatat(fd, "../" CURRENT_LINK, &current, 0) < 0 || current.st_ino != own.st_ino;
}

int generation_read_state(const char *folder, const char *name, json_t **ret) {
    AUTO_FREE char *path = xasprintf("%s/%s" STATE, folder, name);

    AUTO_CLOSE int fd = open_resolved(AT_FDCWD, path, O_RDONLY, 0);
    if (fd < 0)
        return fd;
    int r = json_read_fd(fd, ret);
    return r < 0 ? fail_context(r, "%s", path) : 0;
}

static void put_usage(json_t *object, const DiskUsage *usage) {
    json_put_number(object, "files", usage->files);
    json_put_number(object, "bytes", usage->bytes);
}

static int measure_job(const void *generation_fd, json_t *result) {
    DiskUsage usage;

    int r = generation_measure(*(const int *)generation_fd, &usage);
    if (r < 0)
        return r;
    put_usage(result, &usage);
    return 0;
}

static int read_or_measure(const char *folder, const char *name, int fd, json_t **ret) {
    int r = generation_read_state(folder, name, ret);
    if (r != -ENOENT)
        return r;
    *ret = must(json_object());
    return worker_run(&(Worker){.user = &NOBODY, .capabilities = WORKER_READS, .fds = {fd}}, measure_job, &fd,
                      *ret);
}

int generations_describe(const char *folder, json_t **ret) {
    AUTO_FREE char *name = NULL, *link = xasprintf("%s/" CURRENT_LINK, folder);
    AUTO_JSON json_t *state = NULL;
    struct stat st;

    AUTO_CLOSE int fd = generation_open_current(folder, &name);
    if (fd < 0)
        return fd;
    if (lstat(link, &st) < 0)
        return fail(errno, "cannot look at %s: %m", link);
    int r = read_or_measure(folder, name, fd, &state);
    if (r < 0)
        return r;
    json_put_number(state, "written", (uint64_t)st.st_mtime * USEC_PER_SEC);
    *ret = TAKE(state);
    return 0;
}

int generations_lock(const char *folder, bool is_home, bool create, Generations *ret) {
    int fd;

    while ((fd = open_locked(folder, LOCK_EX)) == -ENOENT && create) {
        int r = mkdir_parents(AT_FDCWD, folder, 0700);
        if (r < 0)
            return r;
    }
    if (fd < 0)
        return fd;
    *ret = (Generations){xstrdup(folder), fd, is_home};
    return 0;
}

void generations_unlock(Generations *generations) {
    if (generations->path)
        closep(&generations->fd);
    free(TAKE(generations->path));
}

int generations_reopen(const Generations *generations, int fd) {
    CLEANUP(strv_clear) Strv names = {0};
    struct stat wanted, found;

    if (fstat(fd, &wanted) < 0)
        return fail(errno, "cannot inspect a generation: %m");
    int r = tree_list(generations->fd, &names);
    if (r < 0)
        return r;
    STRV_FOREACH (name, &names)
        if (fstatat(generations->fd, name, &found, AT_SYMLINK_NOFOLLOW) == 0 &&
            found.st_dev == wanted.st_dev && found.st_ino == wanted.st_ino)
            return tree_open(generations->fd, name, O_RDONLY | O_DIRECTORY);
    return tree_open(fd, ".", O_RDONLY | O_DIRECTORY);
}

/* The folder's contents at one moment. */
typedef struct Survey {
    const Generations *generations;
    char *current; /* NULL if there is none */
    int current_fd;
    Strv spares, unusable;
    Strv in_use; /* by a live run, or by the scratch image of one that has yet to be saved */
    Strv files;  /* all that is no generation */
} Survey;

static void survey_clear(Survey *survey) {
    free(survey->current);
    closep(&survey->current_fd);
    strv_clear(&survey->spares);
    strv_clear(&survey->unusable);
    strv_clear(&survey->in_use);
    strv_clear(&survey->files);
}

#define AUTO_SURVEY(name, owner) CLEANUP(survey_clear) Survey name = {(owner), .current_fd = -1}

static bool has_file(int folder_fd, const char *name, const char *suffix) {
    AUTO_FREE char *file = xasprintf("%s%s", name, suffix);
    return faccessat(folder_fd, file, F_OK, 0) == 0;
}

static int remove_file(int folder_fd, const char *name, const char *suffix) {
    AUTO_FREE char *file = xasprintf("%s%s", name, suffix);

    if (unlinkat(folder_fd, file, 0) < 0 && errno != ENOENT)
        return fail(errno, "cannot remove %s: %m", file);
    return 0;
}

/* A run that gets its lock after this finds that the generation is not current, and lets go. */
static bool is_mounted(int generation_fd) {
    return flock(generation_fd, LOCK_EX | LOCK_NB) < 0 || flock(generation_fd, LOCK_UN) < 0;
}

static int survey_name(Survey *survey, const char *name) {
    const int folder_fd = survey->generations->fd;

    AUTO_CLOSE int fd = tree_open(folder_fd, name, O_RDONLY | O_DIRECTORY);
    if (fd < 0 && !error_is_absence(fd))
        return fd;

    if (fd < 0)
        strv_add(&survey->files, name);
    else if (survey->current && streq(name, survey->current))
        survey->current_fd = take_fd(&fd);
    /* In this order, since a run names its image before it gives up the lock. */
    else if (is_mounted(fd) ||
             (survey->current && survey->generations->is_home && scratch_any_names_snapshot(name)))
        strv_add(&survey->in_use, name);
    else if (has_file(folder_fd, name, STALE))
        strv_add(&survey->spares, name);
    else
        strv_add(&survey->unusable, name);
    return 0;
}

static int survey_take(Survey *survey) {
    CLEANUP(strv_clear) Strv names = {0};
    const Generations *generations = survey->generations;

    int r = read_current(generations->path, &survey->current);
    if (r < 0)
        return r;
    r = tree_list(generations->fd, &names);
    if (r < 0)
        return r;
    /* A run of an earlier release publishes without noting what it has changed. So does a clear. */
    const bool lists_hold = survey->current && has_file(generations->fd, survey->current, STATE);
    STRV_FOREACH (name, &names) {
        r = !lists_hold && text_ends_with(name, STALE) ? remove_file(generations->fd, name, "") : 0;
        if (r < 0)
            return r;
    }
    STRV_FOREACH (name, &names) {
        r = survey_name(survey, name);
        if (r < 0)
            return r;
    }
    return 0;
}

static int run_worker(const Survey *survey, const int more_fds[UPDATE_FDS_MAX], WorkerJob job,
                      const void *context, json_t *result) {
    Worker worker = {
        .user = &NOBODY,
        .capabilities = WORKER_WRITES,
        .changes_files = true,
        .copies_files = true,
        .fds = {survey->generations->fd, survey->current_fd},
    };

    /* Only for a run's layers. The broker has none to read, and may not change its root. */
    if (more_fds && more_fds[0] > 0) {
        memcpy(worker.fds + 2, more_fds, UPDATE_FDS_MAX * sizeof(int));
        worker.capabilities |= WORKER_OVERLAY_ATTRIBUTES;
        worker.root_fd = survey->generations->fd;
    }
    return worker_run(&worker, job, context, result);
}

static int open_stale(int folder_fd, const char *name, int flags) {
    AUTO_FREE char *file = xasprintf("%s" STALE, name);

    int fd = openat(folder_fd, file, flags | O_CLOEXEC, 0600);
    return fd < 0 ? fail(errno, "cannot open %s: %m", file) : fd;
}

static int read_stale(int folder_fd, const char *name, Strv *ret) {
    AUTO_FREE char *text = NULL;
    size_t size = 0;

    AUTO_CLOSE int fd = open_stale(folder_fd, name, O_RDONLY);
    if (fd < 0)
        return fd;
    int r = fd_read_all(fd, GIB, &text, &size);
    for (size_t at = 0; r >= 0 && at < size; at += strlen(text + at) + 1) {
        const char *slash = strrchr(text + at, '/'), *last = slash ? slash + 1 : text + at;

        /* A power cut can leave the start of a path, whose update never took effect. */
        if (*last && !streq(last, ".") && !streq(last, ".."))
            strv_add(ret, text + at);
    }
    return r;
}

static int add_stale(int folder_fd, const char *name, int flags, const char *text, size_t size) {
    AUTO_CLOSE int fd = open_stale(folder_fd, name, O_WRONLY | O_APPEND | flags);
    if (fd < 0)
        return fd == -ENOENT ? 0 : fd;
    if ((uint64_t)lseek(fd, 0, SEEK_END) > STALE_SIZE_MAX)
        return remove_file(folder_fd, name, STALE);
    int r = fd_write_all(fd, text, size);
    if (r < 0)
        return r;
    if (fsync(fd) < 0)
        return fail(errno, "cannot sync the paths that have changed: %m");
    return 0;
}

/* In all generations but `next`, which is to become current. */
static int mark_stale(const Survey *survey, const char *next, const Strv *paths) {
    const Strv *const others[] = {&survey->spares, &survey->in_use};
    const int folder_fd = survey->generations->fd;
    size_t size = 0;

    STRV_FOREACH (path, paths)
        size += 1 + strlen(path);
    AUTO_FREE char *text = xcalloc(size + 1, 1);
    char *end = text;
    STRV_FOREACH (path, paths)
        end = stpcpy(end + 1, path);

    for (size_t i = 0; i < ELEMENTS(others); i++)
        STRV_FOREACH (name, others[i]) {
            int r = streq(name, next) ? 0 : add_stale(folder_fd, name, 0, text, size);
            if (r < 0)
                return r;
        }
    return survey->current ? add_stale(folder_fd, survey->current, O_CREAT | O_TRUNC, text, size) : 0;
}

static int mark_up_to_date(int folder_fd, const char *name) {
    AUTO_CLOSE int fd = open_stale(folder_fd, name, O_WRONLY | O_CREAT | O_TRUNC);
    return fd < 0 ? fd : 0;
}

/* Makes a spare, or an empty folder, equal to the current generation. Returns its descriptor. */
static int catch_up(const Survey *survey, const char *name) {
    CLEANUP(strv_clear) Strv paths = {0};
    const int folder_fd = survey->generations->fd;

    AUTO_CLOSE int fd = tree_open(folder_fd, name, O_RDONLY | O_DIRECTORY);
    if (fd < 0)
        return fd;
    int r = read_stale(folder_fd, name, &paths);
    if (r == -ENOENT)
        r = survey->current_fd < 0 ? 0 : generation_list(survey->current_fd, &paths);
    if (r < 0)
        return r;
    r = paths.count > 0 ? generation_catch_up(survey->current_fd, fd, &paths) : 0;
    return r < 0 ? r : take_fd(&fd);
}

static int make_generation(const Generations *generations, char **ret_name) {
    uint64_t number;

    arc4random_buf(&number, sizeof(number));
    *ret_name = xasprintf("%" PRIu64, number);
    if (mkdirat(generations->fd, *ret_name, 0700) < 0)
        return fail(errno, "cannot create a folder in %s: %m", generations->path);
    return 0;
}

static int make_current(const Generations *generations, const char *name, const json_t *state) {
    AUTO_FREE char *path = xasprintf("%s/%s" STATE, generations->path, name), *text = json_format(state);

    int r = file_replace(path, 0600, text, strlen(text), true);
    if (r < 0)
        return r;
    r = remove_file(generations->fd, NEXT_LINK, "");
    if (r < 0)
        return r;
    if (symlinkat(name, generations->fd, NEXT_LINK) < 0)
        return fail(errno, "cannot create a link in %s: %m", generations->path);
    if (renameat(generations->fd, NEXT_LINK, generations->fd, CURRENT_LINK) < 0)
        return fail(errno, "cannot move a link in %s: %m", generations->path);
    return file_sync(generations->path);
}

int generations_begin(Generations *generations, json_t *state) {
    AUTO_SURVEY(survey, generations);
    AUTO_FREE char *name = NULL;

    int r = survey_take(&survey);
    if (r < 0 || survey.current)
        return r;
    r = make_generation(generations, &name);
    if (r < 0)
        return r;
    put_usage(state, &(DiskUsage){0});
    return make_current(generations, name, state);
}

typedef struct Job {
    const Survey *survey;
    const char *name;
    const Update *update;
    DiskUsage usage;
} Job;

static void edit_clear(Edit *edit) {
    closep(&edit->fd);
    strv_clear(&edit->paths);
}

/* Returns whether anything has changed. */
static int update_job(const void *context, json_t *result) {
    const Job *job = context;
    const int folder_fd = job->survey->generations->fd;
    CLEANUP(edit_clear) Edit edit = {catch_up(job->survey, job->name), job->survey->current_fd, job->usage};
    DiskUsage usage;

    if (edit.fd < 0)
        return edit.fd;
    int r = remove_file(folder_fd, job->name, STALE);
    if (r < 0)
        return r;
    if (fsync(folder_fd) < 0)
        return fail(errno, "cannot sync: %m");
    r = job->update->edit(&edit, job->update->context, result);
    if (r < 0)
        return r;
    r = edit_measure(&edit, &usage);
    if (r < 0)
        return r;
    put_usage(result, &usage);
    if (edit.paths.count == 0)
        return mark_up_to_date(folder_fd, job->name);
    r = generation_sync(edit.fd, &edit.paths);
    if (r < 0)
        return r;
    r = mark_stale(job->survey, job->name, &edit.paths);
    return r < 0 ? r : 1;
}

static DiskUsage get_usage(const json_t *object) {
    return (DiskUsage){json_get_number(object, "files"), json_get_number(object, "bytes")};
}

int generations_update(Generations *generations, const Update *update, json_t *result) {
    AUTO_SURVEY(survey, generations);
    AUTO_JSON json_t *before = NULL, *state = must(json_object());
    AUTO_FREE char *name = NULL;

    int r = survey_take(&survey);
    if (r < 0)
        return r;
    r = survey.current_fd < 0
            ? 0
            : read_or_measure(generations->path, survey.current, survey.current_fd, &before);
    if (r < 0)
        return r;
    if (survey.spares.count > 0)
        name = xstrdup(survey.spares.items[0]);
    else
        r = make_generation(generations, &name);
    if (r < 0)
        return r;

    r = run_worker(&survey, update->fds, update_job, &(Job){&survey, name, update, get_usage(before)},
                   result);
    if (r <= 0)
        return r;
    r = update->announce ? update->announce(update->context, result) : 0;
    if (r < 0)
        return r;

    const DiskUsage usage = get_usage(result);
    json_object_update(state, json_object_get(result, "state"));
    json_object_update(state, update->state);
    put_usage(state, &usage);
    r = make_current(generations, name, state);
    return r < 0 ? r : 1;
}

static int remove_generation(int folder_fd, const char *name) {
    int r = remove_file(folder_fd, name, STALE);
    if (r < 0)
        return r;
    if (fsync(folder_fd) < 0)
        return fail(errno, "cannot sync: %m");
    r = remove_file(folder_fd, name, STATE);
    if (r < 0)
        return r;
    return tree_remove(folder_fd, name);
}

static int refresh_spare(const Survey *survey, const char *name) {
    AUTO_CLOSE int fd = catch_up(survey, name);
    if (fd < 0)
        return fd;
    return mark_up_to_date(survey->generations->fd, name);
}

static int tidy_job(const void *context, json_t *result) {
    const Survey *survey = context;
    const int folder_fd = survey->generations->fd;
    int r = 0;

    for (size_t i = 0; r >= 0 && i < survey->unusable.count; i++)
        r = remove_generation(folder_fd, survey->unusable.items[i]);
    for (size_t i = 0; r >= 0 && i < survey->spares.count; i++) {
        const char *name = survey->spares.items[i];

        if (i >= SPARES_MAX || refresh_spare(survey, name) < 0)
            r = remove_generation(folder_fd, name);
    }
    return r;
}

static int remove_strays(const Survey *survey) {
    STRV_FOREACH (name, &survey->files) {
        if (streq(name, CURRENT_LINK) || text_ends_with(name, STATE) || text_ends_with(name, STALE))
            continue;
        int r = remove_file(survey->generations->fd, name, "");
        if (r < 0)
            return r;
    }
    return 0;
}

int generations_tidy(Generations *generations, bool prepare) {
    AUTO_SURVEY(survey, generations);

    int r = survey_take(&survey);
    if (r < 0)
        return r;
    r = remove_strays(&survey);
    if (r < 0)
        return r;
    if (prepare && survey.current && survey.spares.count == 0) {
        AUTO_FREE char *name = NULL;

        r = make_generation(generations, &name);
        if (r < 0)
            return r;
        strv_add(&survey.spares, name);
    }
    r = survey.spares.count + survey.unusable.count > 0 ? run_worker(&survey, NULL, tidy_job, &survey, NULL)
                                                        : 0;
    if (!survey.current)
        rmdir(generations->path);
    return r;
}

int generations_are_mounted(Generations *generations) {
    CLEANUP(strv_clear) Strv names = {0};

    int r = tree_list(generations->fd, &names);
    if (r < 0)
        return r;
    STRV_FOREACH (name, &names) {
        AUTO_CLOSE int fd = tree_open(generations->fd, name, O_RDONLY | O_DIRECTORY);
        if (fd >= 0 && is_mounted(fd))
            return 1;
    }
    return 0;
}

int generations_clear(Generations *generations) {
    int r = remove_file(generations->fd, CURRENT_LINK, "");
    if (r < 0)
        return r;
    r = file_sync(generations->path);
    if (r < 0)
        return r;
    return generations_tidy(generations, false);
}
