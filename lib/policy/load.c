#include "policy/load.h"

#include <libgen.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/resolve.h"
#include "base/text.h"
#include "config.h"
#include "policy/own.h"
#include "policy/syntax.h"

#define SUFFIX ".policy"
#define FILES_MAX 256

/* Who answers for the lines that are being read. It matters only in an own policy. */
typedef enum Author {
    AUTHOR_SITE,    /* the defaults */
    AUTHOR_GRANTED, /* a policy that the caller may run as it is */
    AUTHOR_CALLER,
} Author;

typedef struct Loader {
    Policy *policy;
    const PolicySource *source;
    Author author;
    const char *own_name; /* of the own policy that is being read, if it was found by its name */
    const char *site_dir, *shipped_dir;
    Strv seen;
    const char *open[POLICY_DEPTH_MAX + 1];
    size_t depth, size;
    bool in_defaults;
    /* A policy directs what root opens. So one that is installed, and all that root's own files include, must
     * be beyond the reach of other users. Root may still name another user's file itself. */
    bool fixed;
} Loader;

static int load_file(Loader *loader, const char *path);

static bool names_a_file(const char *reference) {
    return strchr(reference, '/') || text_ends_with(reference, SUFFIX) || text_ends_with(reference, ".agent");
}

static int locate(const Loader *loader, const char *reference, const char *folder, char **ret) {
    if (names_a_file(reference)) {
        *ret = reference[0] == '/' || !folder ? xstrdup(reference) : xasprintf("%s/%s", folder, reference);
        return 0;
    }
    if (!name_is_valid(reference))
        return fail(EINVAL, "'%s' is not a policy's name (" NAME_RULE ") or a path", reference);

    AUTO_FREE char *site = xasprintf("%s/policies/%s" SUFFIX, loader->site_dir, reference);
    AUTO_FREE char *shipped = xasprintf("%s/%s" SUFFIX, loader->shipped_dir, reference);
    struct stat st;

    /* Only plain absence falls through: a site's unreadable or dangling policy must not yield to another. */
    if (lstat(site, &st) == 0 || errno != ENOENT)
        *ret = TAKE(site);
    else if (lstat(shipped, &st) == 0 || errno != ENOENT)
        *ret = TAKE(shipped);
    else
        return fail(ENOENT, "no policy '%s' in %s/policies or %s; for a file, write ./%s", reference,
                    loader->site_dir, loader->shipped_dir, reference);
    return 0;
}

static bool is_shipped(const Loader *loader, const char *path) {
    return path_is_within(path, loader->shipped_dir);
}

/* There an agent may have written it, through a link in the folder of own policies. */
static int check_outside_workspace(const Loader *loader, const char *path) {
    const char *workspace = loader->source->workspace;
    AUTO_FREE char *real = realpath(path, NULL);

    if (workspace && real && path_is_within(real, workspace))
        return fail(EPERM, "%s lies in the workspace, so it is not loaded by its name; name it by its path",
                    real);
    return 0;
}

/* A caller's name means its own file first. Within that file, it means the installed one. `include` is NULL
 * for the policy itself. */
static int load_reference(Loader *loader, const char *reference, const Setting *include) {
    const char *folder = include ? include->folder : loader->source->folder;
    const char *outer_name = loader->own_name;
    Author outer_author = loader->author;
    uid_t owner = loader->policy->owner;
    AUTO_FREE char *path = NULL;

    if (loader->author == AUTHOR_CALLER && !streq(reference, outer_name ?: "") &&
        policy_is_own_name(owner, reference)) {
        path = own_path(owner, reference);
        int r = check_outside_workspace(loader, path);
        if (r < 0)
            return r;
        loader->own_name = reference;
    } else {
        int r = locate(loader, reference, folder, &path);
        if (r < 0)
            return r;
        if (loader->author == AUTHOR_CALLER && !names_a_file(reference) &&
            (!include || is_shipped(loader, path)))
            loader->author = AUTHOR_GRANTED;
        if (loader->source->ret_granted && loader->author == AUTHOR_GRANTED && !is_shipped(loader, path) &&
            (!include || is_shipped(loader, include->origin)))
            strv_add(loader->source->ret_granted, reference);
    }

    int r = load_file(loader, path);
    loader->own_name = outer_name;
    loader->author = outer_author;
    return r;
}

static int include(Loader *loader, const Setting *setting) {
    CLEANUP(strv_clear) Strv references = {0};

    int r = strv_split(&references, setting->value);
    if (r >= 0 && references.count == 0)
        r = fail(EINVAL, "name a policy; what was included cannot be cleared");
    for (size_t i = 0; r >= 0 && i < references.count; i++)
        r = load_reference(loader, references.items[i], setting);
    return r < 0 ? fail_context(r, "%s: Include=", setting->origin) : 0;
}

static int apply(Loader *loader, const Setting *setting) {
    Policy *policy = loader->policy;
    AUTO_FREE char *own_secret = NULL;
    Setting applied = *setting;

    if (loader->source->uses_own_secrets && setting->key && streq(setting->key, "Secret") &&
        is_shipped(loader, setting->origin) && name_is_valid(setting->value))
        applied.value = own_secret = xasprintf(SECRET_OF_USER "%s", setting->value);

    int r = policy_apply(policy, &applied);
    if (r < 0 || !policy->site)
        return r;
    if (loader->author == AUTHOR_SITE)
        return policy_apply(policy->site, &applied);
    return policy->owner ? own_check_setting(policy, loader->author == AUTHOR_CALLER) : 0;
}

static int handle_setting(const Setting *setting, void *userdata) {
    Loader *loader = userdata;

    if (setting->key && (!setting->section || streq(setting->section, "Policy"))) {
        if (streq(setting->key, "Include"))
            return include(loader, setting);
        bool own = setting->section && policy_key_is_own(setting->key);
        if (own && loader->in_defaults && loader->depth == 1)
            return fail(EINVAL, "%s: %s= belongs in each policy that it is meant for", setting->origin,
                        setting->key);
        /* What a policy is, its pool and what it grants to accounts do not pass to one that includes it. */
        if ((own || streq(setting->key, "Description")) && (loader->depth > 1 || loader->in_defaults))
            return 0;
    }
    return apply(loader, setting);
}

/* What the file's relative paths start from. They are resolved from the top again, with the same care. */
static int find_folder(const char *path, char **ret) {
    CLEANUP(resolved_path_clear) ResolvedPath folder = RESOLVED_PATH_INIT;
    AUTO_FREE char *copy = xstrdup(path);

    int r = path_resolve(dirname(copy), &folder);
    if (r < 0)
        return r;
    *ret = TAKE(folder.path);
    return 0;
}

static int load_file(Loader *loader, const char *path) {
    CLEANUP(resolved_path_clear) ResolvedPath file = RESOLVED_PATH_INIT;
    AUTO_FREE char *text = NULL;
    size_t size;

    if (!text_is_printable(path))
        return fail(EINVAL, "the path '%s' has a control character or is not UTF-8", path);
    int r = loader->fixed ? path_resolve_fixed(path, &file) : path_resolve(path, &file);
    if (r < 0)
        return r;
    if (loader->policy->owner && !S_ISREG(file.st.st_mode))
        return fail(EINVAL, "%s is not a regular file", path);
    if (loader->source->is_read_again && !S_ISREG(file.st.st_mode))
        return fail(ESPIPE, "%s is not a regular file, so it cannot be read again", path);
    if (loader->policy->owner && (r = resolved_path_check_reachable(&file)) < 0)
        return fail_context(r, "cannot open %s", path);
    if (loader->depth == 0 && !file.has_other_writers)
        loader->fixed = true;

    AUTO_FREE char *identity = xasprintf("%ju:%ju", (uintmax_t)file.st.st_dev, (uintmax_t)file.st.st_ino);
    for (size_t i = 0; i < loader->depth; i++)
        if (streq(loader->open[i], identity))
            return fail(ELOOP, "%s includes itself", path);
    /* Two profiles may share a third; it counts once. */
    if (loader->depth > 0 && strv_contains(&loader->seen, identity))
        return 0;
    if (loader->depth > POLICY_DEPTH_MAX)
        return fail(ELOOP, "includes nest more than %d deep", POLICY_DEPTH_MAX);
    if (loader->seen.count == FILES_MAX)
        return fail(E2BIG, "more than %d files", FILES_MAX);

    r = resolved_path_read(&file, POLICY_SIZE_MAX - loader->size, &text, &size);
    if (r == -EFBIG)
        return fail(r, "%s: a policy with all it includes may take up %s", path,
                    format_size(POLICY_SIZE_MAX).text);
    if (r < 0)
        return r;

    AUTO_FREE char *folder = NULL;
    r = find_folder(path, &folder);
    if (r < 0)
        return r;

    loader->size += size;
    strv_add(&loader->seen, identity);
    loader->open[loader->depth++] = identity;
    r = syntax_parse(text, size, path, folder, handle_setting, loader);
    loader->open[--loader->depth] = NULL;
    return r;
}

static int load_property(Loader *loader, const char *property, const char *given_folder) {
    AUTO_FREE char *line = xstrdup(property),
                   *folder = given_folder ? xstrdup(given_folder) : getcwd(NULL, 0);
    Setting setting = {.origin = "-p", .folder = folder};

    if (!folder)
        return fail(errno, "-p: cannot find the current folder: %m");
    int r = syntax_split_assignment(line, &setting);
    if (r < 0)
        return fail_context(r, "-p");
    if (policy_key_is_own(setting.key))
        return fail(EINVAL, "-p %s=: it counts only in an installed policy's own file", setting.key);
    return handle_setting(&setting, loader);
}

static int load_defaults(Loader *loader, const char *file) {
    AUTO_FREE char *path = xasprintf("%s/%s", loader->site_dir, file);
    struct stat st;

    if (lstat(path, &st) < 0 && errno == ENOENT)
        return 0;
    loader->in_defaults = loader->fixed = true;
    int r = load_file(loader, path);
    loader->in_defaults = false;
    return r;
}

static int load_properties(Loader *loader) {
    STRV_FOREACH (property, &loader->source->properties) {
        int r = load_property(loader, property, loader->source->folder);
        if (r < 0)
            return r;
    }
    return policy_verify(loader->policy);
}

static int load_all(Loader *loader, const PolicySource *source) {
    AUTO_FREE char *path = NULL;

    int r = load_defaults(loader, "defaults" SUFFIX);
    if (r < 0)
        return r;
    loader->author = AUTHOR_GRANTED;

    r = locate(loader, source->policy, NULL, &path);
    if (r < 0)
        return r;
    loader->fixed = !names_a_file(source->policy) || path_is_within(path, loader->site_dir);
    r = load_file(loader, path);
    if (r < 0)
        return r;
    loader->policy->is_fixed = loader->fixed;
    loader->fixed = false;
    r = load_properties(loader);
    if (r < 0)
        return r;
    return source->uses_own_secrets ? policy_check_secrets(loader->policy, loader->policy->site) : 0;
}

static int load_callers_part(Loader *loader, const PolicySource *source) {
    /* Another user who could change its files could send the caller's secrets anywhere. */
    loader->fixed = loader->policy->is_fixed = true;
    loader->author = AUTHOR_CALLER;

    int r = load_reference(loader, source->policy, NULL);
    if (r < 0)
        return r;
    return load_properties(loader);
}

static int load_own(Loader *loader, const PolicySource *source) {
    Policy *policy = loader->policy;

    policy->owner = source->owner->uid;
    /* The reason would quote from files that the caller may have no right to read. */
    if (load_defaults(loader, "defaults" SUFFIX) < 0 || load_defaults(loader, OWN_DEFAULTS) < 0)
        return fail(EINVAL,
                    "the site's defaults do not load; for root, `unitbox check %s/" OWN_DEFAULTS "` says why",
                    loader->site_dir);
    rule_list_index(&policy->site->network.deny);
    rule_list_index(&policy->site->network.ask);

    caller_enter(source->owner);
    int r = load_callers_part(loader, source);
    caller_leave(source->owner);
    if (r < 0)
        return r;
    policy->pool = 0;
    return own_check_policy(policy);
}

bool policy_is_installed_name(const char *reference) {
    return name_is_valid(reference) && !names_a_file(reference);
}

bool policy_is_missing(const char *reference) {
    AUTO_FREE char *path = NULL;
    struct stat st;

    int r =
        locate(&(Loader){.site_dir = SITE_DIR, .shipped_dir = SHIPPED_POLICY_DIR}, reference, NULL, &path);
    return r == -ENOENT || (r >= 0 && lstat(path, &st) < 0 && errno == ENOENT);
}

bool policy_is_shipped(const char *name) {
    const Loader loader = {.site_dir = SITE_DIR, .shipped_dir = SHIPPED_POLICY_DIR};
    AUTO_FREE char *path = NULL;

    return policy_is_installed_name(name) && locate(&loader, name, NULL, &path) >= 0 &&
           is_shipped(&loader, path);
}

bool policy_is_own_name(uid_t uid, const char *name) {
    AUTO_FREE char *path = policy_is_installed_name(name) ? own_path(uid, name) : NULL;
    struct stat st;

    return path && lstat(path, &st) == 0;
}

int policy_check_tenant(const char *tenant) {
    return !tenant || name_is_valid(tenant)
               ? 0
               : fail(EINVAL, "'%s' is not a tenant's name: use " NAME_RULE, tenant);
}

/* An own policy's has its owner's number, so that in the audit it cannot pass for the site's. */
static char *make_name(const PolicySource *source) {
    const char *slash = strrchr(source->policy, '/');
    AUTO_FREE char *name = text_escape(slash ? slash + 1 : source->policy);

    if (text_ends_with(name, SUFFIX) || text_ends_with(name, ".agent"))
        *strrchr(name, '.') = 0;
    if (!source->owner)
        return TAKE(name);
    return xasprintf("%s%s@%u", name_is_valid(name) ? name : "file",
                     names_a_file(source->policy) ? SUFFIX : "", source->owner->uid);
}

int policy_load(const PolicySource *source, Policy **ret) {
    int r = policy_check_tenant(source->tenant);
    if (r < 0)
        return r;

    AUTO_FREE char *name = make_name(source);
    CLEANUP(policy_freep) Policy *policy = policy_new(name, source->tenant);
    if ((r = policy_set_values(policy, &source->values)) < 0)
        return r;
    if (source->owner || source->uses_own_secrets) {
        policy->site = policy_new(name, source->tenant);
        if ((r = policy_set_values(policy->site, &source->values)) < 0)
            return r;
    }

    Loader loader = {
        .policy = policy,
        .source = source,
        .site_dir = source->site_dir ? source->site_dir : SITE_DIR,
        .shipped_dir = source->shipped_dir ? source->shipped_dir : SHIPPED_POLICY_DIR,
    };
    r = source->owner ? load_own(&loader, source) : load_all(&loader, source);
    strv_clear(&loader.seen);
    if (r >= 0)
        *ret = TAKE(policy);
    return r;
}
