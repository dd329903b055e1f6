#include "cache/home.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/sha256.h"
#include "base/text.h"
#include "cache/conflicts.h"
#include "cache/generations.h"
#include "cache/writes.h"
#include "changes/job.h"
#include "changes/store/tree.h"
#include "run/disk.h"
#include "run/places.h"
#include "run/record.h"
#include "run/scratch.h"

#define DISPLACED_NAMED_MAX 4

char *home_key(const char *policy, const Run *run) {
    AUTO_FREE char *hash = run->workspace ? sha256_hex(run->workspace, strlen(run->workspace)) : xstrdup("-");
    return xasprintf("%s:%u:%s:%.32s", policy, run->caller.uid, run->tenant ?: "-", hash);
}

int home_recover(const char *key) {
    CLEANUP(run_list_clear) RunList runs = {0};

    int r = record_list(SCRATCH_DIR, &runs);
    if (r < 0)
        return r;
    for (size_t i = 0; i < runs.count; i++) {
        const Run *run = runs.items[i];

        /* An image that stays keeps its writes, and they are merged when they can be. */
        if (run->home && streq(run->home, key) && run_has_ended(run))
            changes_job_recover(run->invocation);
    }
    return 0;
}

/* A folder at the top of the home, or one in such a folder. */
typedef struct Largest {
    char *path;
    uint64_t bytes;
} Largest;

static int weigh(void *context, int dir_fd, const char *path, const char *name, bool is_folder) {
    Largest *largest = context;
    DiskUsage usage = {0};
    struct stat st;

    if (is_folder && !strchr(path, '/'))
        return 1;
    int r = generation_stat(dir_fd, name, &st);
    if (r < 0)
        return r;
    AUTO_CLOSE int fd = is_folder ? tree_open(dir_fd, name, O_PATH | O_DIRECTORY) : -1;
    r = fd >= 0 ? generation_measure(fd, &usage) : 0;
    if (r < 0)
        return r;
    if (usage.bytes + file_charge(&st) > largest->bytes) {
        string_replace(&largest->path, text_escape(path));
        largest->bytes = usage.bytes + file_charge(&st);
    }
    return 0;
}

static int find_largest(const Edit *edit, json_t *result) {
    Largest largest = {0};

    int r = tree_walk(edit->fd, weigh, &largest);
    AUTO_FREE char *path = largest.path;
    if (r < 0 || !path)
        return r;
    AUTO_FREE char *text = xasprintf("%s in %s", format_size(largest.bytes).text, path);
    json_object_set_new(result, "state", must(json_pack("{ss}", "largest", text)));
    return 0;
}

typedef struct Saving {
    const HomeSave *save;
    MergeRequest request;
} Saving;

static int edit_home(Edit *edit, const void *context, json_t *result) {
    const Saving *saving = context;
    CLEANUP(merge_clear) Merge merge = {0};
    DiskUsage usage;

    int r = merge_begin(&merge, &saving->request, edit);
    if (r < 0)
        return r;
    r = conflicts_settle(&merge);
    if (r < 0)
        return r;
    r = merge_finish(&merge);
    if (r < 0)
        return r;
    r = edit_measure(edit, &usage);
    if (r < 0)
        return r;
    r = usage.bytes > saving->save->size_max ? find_largest(edit, result) : 0;
    if (r < 0)
        return r;

    for (size_t i = 0; i < merge.displaced.count && i < DISPLACED_NAMED_MAX; i++)
        worker_add_name(result, "displaced", merge.displaced.items[i]);
    STRV_FOREACH (path, &merge.lost)
        worker_add_name(result, "lost", path);
    json_put_number(result, "n_displaced", merge.displaced.count);
    json_put_number(result, "n_lost", merge.n_lost);
    return writes_list(edit, &edit->paths, result);
}

static int audit_writes(Audit *audit, const char *key, const json_t *result) {
    return writes_audit(&(WritesAudit){audit, AUDIT_HOME_WRITE, "HOME", key, "Home", "saved"}, result);
}

static int announce_save(const void *context, const json_t *result) {
    const HomeSave *save = ((const Saving *)context)->save;
    return audit_writes(save->audit, save->run->home, result);
}

/* "a, b and 3 more", or NULL for none. */
static char *name_some(const json_t *result, const char *member, uint64_t count) {
    CLEANUP(strv_clear) Strv paths = {0};

    if (count == 0 || worker_get_names(result, member, &paths) < 0)
        return NULL;
    AUTO_FREE char *named = strv_join(&paths, ", ");
    if (count <= paths.count)
        return xasprintf("%.1024s", named);
    return xasprintf("%.1024s and %s more", named, format_number(count - paths.count).text);
}

static int report(const Saving *saving, const json_t *result) {
    const HomeSave *save = saving->save;
    AUTO_FREE char *displaced = name_some(result, "displaced", json_get_number(result, "n_displaced"));
    AUTO_FREE char *lost = name_some(result, "lost", json_get_number(result, "n_lost"));
    const uint64_t bytes = json_get_number(result, "bytes");

    if (displaced)
        run_add_note(save->run, "another run changed %s in the home meanwhile; its version is in ~/%s",
                     displaced, saving->request.aside);
    if (bytes > save->size_max) {
        AUTO_FREE char *excess =
            home_describe_excess(bytes, save->size_max, json_object_get(result, "state"));
        run_add_note(save->run, "its home is saved, but %s", excess);
    }
    if (!lost)
        return 0;
    run_add_note(save->run, "not saved in its home, as damaged, too deep or too many: %s", lost);
    return audit_emit(save->audit, AUDIT_HOME_WRITE,
                      AUDIT_FIELDS({"HOME", save->run->home}, {"RESULT", "failed"}),
                      "Home: could not save %s", lost);
}

/* The state names the runs that are saved though their images remain, so that none is saved twice. Returns
 * whether `invocation` is one of them. */
static int begin_state(const Generations *generations, const char *workspace, const char *invocation,
                       json_t **ret) {
    AUTO_JSON json_t *before = NULL;
    json_t *saved = must(json_array()), *item;
    bool found = false;
    size_t i;

    *ret = must(json_pack("{ss?, so}", "workspace", workspace, "saved", saved));
    int r = generations_describe(generations->path, &before);
    if (r < 0 && r != -ENOENT)
        return r;
    json_array_foreach (json_object_get(before, "saved"), i, item) {
        const char *other = json_string_value(item) ?: "";

        found |= invocation && streq(other, invocation);
        if (scratch_exists(other))
            json_array_append(saved, item);
    }
    if (invocation)
        json_array_append_new(saved, must(json_string(invocation)));
    return found;
}

int home_save(const HomeSave *save) {
    AUTO_GENERATIONS generations = {0};
    AUTO_JSON json_t *state = NULL, *result = must(json_object());
    const Run *run = save->run;
    AUTO_FREE char *aside = xasprintf(CONFLICTS_FOLDER "/%.8s", run->invocation);

    AUTO_CLOSE int upper = open_resolved(save->scratch_fd, SCRATCH_HOME_UPPER, O_RDONLY | O_DIRECTORY, 0);
    /* The host went down before the layer had reached the disk. */
    if (upper < 0)
        return upper == -ENOENT ? 0 : upper;
    if (scratch_layer_is_empty(upper))
        return 0;
    AUTO_CLOSE int provided = open_resolved(save->scratch_fd, SCRATCH_HOME, O_PATH | O_DIRECTORY, 0);
    if (provided < 0)
        return provided;
    int r = home_lock(run->home, true, &generations);
    if (r < 0)
        return r;
    r = begin_state(&generations, run->workspace, run->invocation, &state);
    if (r != 0)
        return r < 0 ? r : 0;

    AUTO_CLOSE int base = generations_reopen(&generations, save->base_fd);
    if (base < 0)
        return base;

    const Saving saving = {save, {upper, base, provided, SEAL_FLOOR, aside}};
    const int changed = generations_update(
        &generations, &(Update){edit_home, announce_save, &saving, {upper, base, provided}, state}, result);
    if (changed < 0)
        return changed;
    r = report(&saving, result);
    return r < 0 ? r : changed;
}

int home_tidy(const char *key, bool prepare) {
    AUTO_GENERATIONS generations = {0};

    int r = home_lock(key, false, &generations);
    if (r < 0)
        return r == -ENOENT ? 0 : r;
    return generations_tidy(&generations, prepare);
}

static int describe_home(const char *key, const char *caller, json_t *homes) {
    static const char *const parts[] = {"policy", "caller", "tenant"};
    static const char *const members[] = {"workspace", "files", "bytes", "written"};
    AUTO_FREE char *copy = xstrdup(key), *path = home_path(key);
    AUTO_JSON json_t *state = NULL, *home = must(json_object());
    char *rest = copy;

    json_put_string(home, "key", key);
    for (size_t i = 0; i < ELEMENTS(parts); i++) {
        const char *part = strsep(&rest, ":") ?: "-";
        json_put_string(home, parts[i], streq(part, "-") ? NULL : part);
    }
    if (caller && !streq(caller, json_get_string(home, "caller") ?: ""))
        return 0;
    int r = generations_describe(path, &state);
    if (r < 0)
        return r == -ENOENT ? 0 : r;
    for (size_t i = 0; i < ELEMENTS(members); i++)
        json_object_set(home, members[i], json_object_get(state, members[i]) ?: json_null());
    json_array_append(homes, home);
    return 0;
}

int home_list(const char *caller, json_t **ret) {
    AUTO_JSON json_t *homes = must(json_array());
    CLEANUP(strv_clear) Strv keys = {0};

    int r = tree_list_path(HOMES_DIR, &keys);
    for (size_t i = 0; r >= 0 && i < keys.count; i++)
        r = describe_home(keys.items[i], caller, homes);
    if (r >= 0)
        *ret = TAKE(homes);
    return r;
}

typedef struct Clearing {
    const char *key;
    const Strv *paths;
    Audit *audit;
    uid_t by;
} Clearing;

static int audit_clear(const Clearing *clearing, const char *path) {
    const Formatted by = format_number(clearing->by);

    return audit_emit(
        clearing->audit, AUDIT_HOME_WRITE,
        AUDIT_FIELDS({"HOME", clearing->key}, {"PATH", path}, {"CALLER", by.text}, {"RESULT", "cleared"}),
        "User %s clears %s of the home %s", by.text, path ?: "all", clearing->key);
}

static int remove_paths(Edit *edit, const void *context, json_t *result) {
    STRV_FOREACH (path, ((const Clearing *)context)->paths) {
        int r = edit_remove(edit, path);
        if (r < 0)
            return r;
    }
    return 0;
}

static int announce_removal(const void *context, const json_t *result) {
    STRV_FOREACH (path, ((const Clearing *)context)->paths) {
        int r = audit_clear(context, path);
        if (r < 0)
            return r;
    }
    return 0;
}

static int clear_paths(Generations *generations, const Clearing *clearing, const char *workspace) {
    AUTO_JSON json_t *state = NULL, *result = must(json_object());

    int r = begin_state(generations, workspace, NULL, &state);
    if (r < 0)
        return r;
    const int changed = generations_update(
        generations, &(Update){remove_paths, announce_removal, clearing, .state = state}, result);
    if (changed <= 0)
        return changed;
    r = generations_tidy(generations, false);
    return r < 0 ? r : 1;
}

static int clear_all(Generations *generations, const Clearing *clearing) {
    /* That run would go on seeing it, and would save a part of it again. */
    int r = generations_are_mounted(generations);
    if (r != 0)
        return r < 0 ? r : fail(EBUSY, "a run is using it; stop that first");
    r = audit_clear(clearing, NULL);
    if (r < 0)
        return r;
    r = generations_clear(generations);
    return r < 0 ? r : 1;
}

int home_clear(const json_t *home, const Strv *paths, uid_t by) {
    AUTO_GENERATIONS generations = {0};
    CLEANUP(audit_freep) Audit *audit = NULL;
    const char *key = json_get_string(home, "key");

    int r = home_recover(key);
    if (r < 0)
        return r;
    r = audit_new(
        &(AuditSubject){.policy = json_get_string(home, "policy"), .tenant = json_get_string(home, "tenant")},
        "home", &audit);
    if (r < 0)
        return r;
    r = home_lock(key, false, &generations);
    if (r < 0)
        return r == -ENOENT ? 0 : r;

    const Clearing clearing = {key, paths, audit, by};
    if (paths->count == 0)
        return clear_all(&generations, &clearing);
    return clear_paths(&generations, &clearing, json_get_string(home, "workspace"));
}
