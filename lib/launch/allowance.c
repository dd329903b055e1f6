#include "launch/allowance.h"

#include <fnmatch.h>
#include <sys/file.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/quantity.h"
#include "base/resolve.h"
#include "base/text.h"
#include "cache/cache.h"
#include "cache/home.h"
#include "changes/kept.h"
#include "launch/access.h"
#include "policy/load.h"
#include "policy/syntax.h"
#include "run/live.h"
#include "run/record.h"

#define KEPT_MAX_DEFAULT (20 * GIB)

/* One section's settings. A number is 0 if it is not set. */
typedef struct Allowance {
    uint64_t runs_max, kept_max;
    bool limits_tenants;
    Strv tenants;
    bool sets_own_policies, own_policies;
    bool sets_images;
    Strv images;
} Allowance;

typedef struct BrokerConfig {
    uid_t uid;
    Allowance all, own, other; /* [Callers], that user's [Caller], and the rest of those */
    const char *tenant;
    uint64_t tenants_runs_max, tenant_runs_max; /* of [Tenants], and of that tenant's [Tenant] */
    bool bounds_tenants;
    Strv auditor_groups;
} BrokerConfig;

static void allowance_clear(Allowance *allowance) {
    strv_clear(&allowance->tenants);
    strv_clear(&allowance->images);
}

static void broker_config_clear(BrokerConfig *config) {
    allowance_clear(&config->all);
    allowance_clear(&config->own);
    allowance_clear(&config->other);
    strv_clear(&config->auditor_groups);
}

static int parse_patterns(const Setting *setting, const char *what, Strv *patterns) {
    if (!*setting->value)
        strv_clear(patterns);

    int r = strv_split(patterns, setting->value);
    if (r < 0)
        return r;
    STRV_FOREACH (pattern, patterns)
        if (!text_only(pattern, ASCII_LETTERS ASCII_DIGITS "-_.*"))
            return fail(EINVAL, "%s=: '%s' is not %s name or a pattern with '*'; blanks part them",
                        setting->key, pattern, what);
    return 0;
}

static bool patterns_match(const Strv *patterns, const char *name) {
    STRV_FOREACH (pattern, patterns)
        if (fnmatch(pattern, name, 0) == 0)
            return true;
    return false;
}

static int parse_key(const Setting *setting, Allowance *allowance) {
    if (streq(setting->key, "RunsMax"))
        return parse_number(setting->value, 1, UINT32_MAX, &allowance->runs_max);
    if (streq(setting->key, "Tenants")) {
        allowance->limits_tenants = true;
        return parse_patterns(setting, "a tenant's", &allowance->tenants);
    }
    if (streq(setting->key, "Images")) {
        allowance->sets_images = true;
        return parse_patterns(setting, "an image's", &allowance->images);
    }
    if (streq(setting->key, "OwnPolicies")) {
        allowance->sets_own_policies = true;
        return key_boolean(NULL, setting, &allowance->own_policies);
    }
    if (!streq(setting->key, "KeptMax"))
        return fail(EINVAL,
                    "unknown key %s=; there are AuditorGroups=, OwnPolicies=, Images=, RunsMax=, KeptMax= "
                    "and Tenants=",
                    setting->key);

    int r = parse_size(setting->value, &allowance->kept_max);
    if (r >= 0 && allowance->kept_max == 0)
        allowance->kept_max = 1;
    return r;
}

static int parse_tenant_setting(const Setting *setting, BrokerConfig *config) {
    uint64_t runs_max;

    int r = policy_check_tenant(setting->name);
    if (r < 0 || !setting->key)
        return r;
    if (!streq(setting->key, "RunsMax"))
        return fail(EINVAL, "unknown key %s=; a tenant has only RunsMax=", setting->key);
    r = parse_number(setting->value, 0, UINT32_MAX, &runs_max);
    if (r < 0)
        return r;
    config->bounds_tenants = true;
    if (!setting->name)
        config->tenants_runs_max = runs_max;
    else if (config->tenant && streq(setting->name, config->tenant))
        config->tenant_runs_max = runs_max;
    return 0;
}

static int parse_auditors(const Setting *setting, Strv *groups) {
    if (setting->name)
        return fail(EINVAL, "%s: AuditorGroups= belongs in [Callers]", setting->origin);
    if (!*setting->value)
        strv_clear(groups);

    int r = strv_split(groups, setting->value);
    if (r < 0)
        return fail_context(r, "%s", setting->origin);
    STRV_FOREACH (group, groups)
        if (strchr(group, ','))
            return fail(EINVAL, "%s: AuditorGroups=: blanks part the groups, not commas", setting->origin);
    return 0;
}

static int parse_setting(const Setting *setting, void *userdata) {
    BrokerConfig *config = userdata;
    Allowance *allowance = &config->all;
    uint64_t uid;

    if (streq(setting->section, setting->name ? "Tenant" : "Tenants"))
        return parse_tenant_setting(setting, config) < 0 ? fail_context(EINVAL, "%s", setting->origin) : 0;
    if (!streq(setting->section, setting->name ? "Caller" : "Callers"))
        return fail(EINVAL, "%s: the sections are [Callers], [Caller USER], [Tenants] and [Tenant NAME]",
                    setting->origin);
    if (!setting->key)
        return 0;
    if (streq(setting->key, "AuditorGroups"))
        return parse_auditors(setting, &config->auditor_groups);
    if (setting->name) {
        bool known = account_find_id(setting->name, false, &uid);
        /* A misspelt name would leave the user who was meant with all that [Callers] grants. */
        if (!known && (streq(setting->key, "Tenants") || streq(setting->key, "OwnPolicies") ||
                       streq(setting->key, "Images")))
            return fail(EINVAL, "%s: there is no user %s", setting->origin, setting->name);
        allowance = known && uid == config->uid ? &config->own : &config->other;
    }

    int r = parse_key(setting, allowance);
    return r < 0 ? fail_context(r, "%s", setting->origin) : 0;
}

static int read_config(BrokerConfig *config) {
    CLEANUP(resolved_path_clear) ResolvedPath file = RESOLVED_PATH_INIT;
    AUTO_FREE char *text = NULL;
    struct stat st;
    size_t size;

    if (lstat(BROKER_CONF, &st) < 0 && errno == ENOENT)
        return 0;
    int r = path_resolve(BROKER_CONF, &file);
    if (r < 0)
        return r;
    r = resolved_path_read(&file, MIB, &text, &size);
    if (r < 0)
        return r;
    return syntax_parse(text, size, BROKER_CONF, SITE_DIR, parse_setting, config);
}

int allowance_is_auditor(const Caller *caller) {
    CLEANUP(broker_config_clear) BrokerConfig config = {caller->uid};

    int r = read_config(&config);
    return r < 0 ? r : access_names_caller(&(Strv){0}, &config.auditor_groups, caller);
}

int allowance_has_own_policies(const Caller *caller) {
    CLEANUP(broker_config_clear) BrokerConfig config = {caller->uid};

    int r = read_config(&config);
    if (r < 0)
        return r;
    if (config.own.sets_own_policies)
        return config.own.own_policies;
    /* Every account can reach the broker, those of services too. */
    return config.all.own_policies && access_is_member(caller);
}

int allowance_check_image(const Caller *caller, const char *image) {
    CLEANUP(broker_config_clear) BrokerConfig config = {caller->uid};

    int r = read_config(&config);
    if (r < 0)
        return r;
    if (patterns_match(config.own.sets_images ? &config.own.images : &config.all.images, image))
        return 0;
    return fail(EPERM, "Base=: %s is not among the Images= of user %u in " BROKER_CONF, image, caller->uid);
}

int allowance_check_tenant(const Caller *caller, const char *tenant) {
    CLEANUP(broker_config_clear) BrokerConfig config = {caller->uid};

    if (!tenant)
        return 0;
    int r = read_config(&config);
    if (r < 0)
        return r;

    const Allowance *allowance = config.own.limits_tenants ? &config.own : &config.all;
    if (!allowance->limits_tenants || patterns_match(&allowance->tenants, tenant))
        return 0;
    return fail(EPERM, "user %u may not act for tenant %s, which is not among its Tenants= in " BROKER_CONF,
                caller->uid, tenant);
}

/* The number of the caller's live runs, or the size of its kept changes. */
static int measure(uid_t uid, bool kept, uint64_t *ret) {
    CLEANUP(run_list_clear) RunList runs = {0};
    ChangesSummary summary;

    *ret = 0;
    int r = kept ? record_list_kept(&runs) : record_list(LIVE_DIR, &runs);
    for (size_t i = 0; i < runs.count; i++) {
        const Run *run = runs.items[i];

        if (run->caller.uid != uid)
            continue;
        if (!kept)
            *ret += !run_has_ended(run);
        /* A small store costs more than its size: a record, and time in every list. */
        else if (kept_peek(run, &summary) >= 0)
            *ret += summary.bytes < MIB ? MIB : summary.bytes;
    }
    return r;
}

static int check_tenant_runs(const char *tenant, uint64_t runs_max) {
    CLEANUP(run_list_clear) RunList runs = {0};
    uint64_t alive = 0;

    int r = record_list(LIVE_DIR, &runs);
    if (r < 0)
        return r;
    for (size_t i = 0; i < runs.count; i++)
        alive += !run_has_ended(runs.items[i]) && streq(runs.items[i]->tenant ?: "", tenant);
    if (alive >= runs_max)
        return fail(EDQUOT, "tenant %s has reached its RunsMax=%s in " BROKER_CONF, tenant,
                    format_number(runs_max).text);
    return 0;
}

static int lock_folder(const char *folder) {
    int r = mkdir_parents(AT_FDCWD, folder, 0700);
    if (r < 0)
        return r;
    AUTO_CLOSE int lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock < 0 || flock(lock, LOCK_EX) < 0)
        return fail(errno, "cannot lock %s: %m", folder);
    return take_fd(&lock);
}

static int check_caller(const BrokerConfig *config, const Caller *caller, bool keeps_changes) {
    uint64_t runs, kept = 0;
    int r;

    if ((r = measure(caller->uid, false, &runs)) < 0 ||
        (keeps_changes && (r = measure(caller->uid, true, &kept)) < 0))
        return r;

    if (runs >= (config->own.runs_max ?: config->all.runs_max))
        return fail(EDQUOT, "user %u has %s runs alive, which is its RunsMax= in " BROKER_CONF, caller->uid,
                    format_number(runs).text);
    if (kept >= (config->own.kept_max ?: config->all.kept_max))
        return fail(EDQUOT,
                    "user %u has %s of changes waiting, which reaches its KeptMax= in " BROKER_CONF
                    "; apply or discard some",
                    caller->uid, format_size(kept).text);
    return 0;
}

int allowance_claim(const Caller *caller, const char *tenant, bool keeps_changes, int *ret_lock) {
    CLEANUP(broker_config_clear)
    BrokerConfig config = {caller->uid, .all = {64, KEPT_MAX_DEFAULT}, .tenant = tenant,
                           .tenants_runs_max = UNLIMITED, .tenant_runs_max = UNLIMITED};

    int r = read_config(&config);
    if (r < 0)
        return r;
    uint64_t runs_max =
        config.tenant_runs_max != UNLIMITED ? config.tenant_runs_max : config.tenants_runs_max;
    bool bounds_tenant = tenant && runs_max != UNLIMITED;
    if (caller->uid == 0 && !bounds_tenant)
        return 0;

    /* A tenant's runs may be several callers', so all callers then share one lock. */
    AUTO_FREE char *folder =
        config.bounds_tenants ? xstrdup(NAMES_DIR) : xasprintf(NAMES_DIR "/%u", caller->uid);
    AUTO_CLOSE int lock = lock_folder(folder);
    if (lock < 0)
        return lock;
    r = caller->uid == 0 ? 0 : check_caller(&config, caller, keeps_changes);
    if (r < 0)
        return r;
    r = bounds_tenant ? check_tenant_runs(tenant, runs_max) : 0;
    if (r < 0)
        return r;
    *ret_lock = take_fd(&lock);
    return 0;
}

static int check_stored(const Caller *caller, int (*list)(const char *caller, json_t **ret), const char *what,
                        const char *verb) {
    CLEANUP(broker_config_clear) BrokerConfig config = {caller->uid, .all.kept_max = KEPT_MAX_DEFAULT};
    AUTO_JSON json_t *stores = NULL;
    uint64_t bytes = 0;

    if (caller->uid == 0)
        return 0;
    int r = read_config(&config);
    if (r < 0)
        return r;
    r = list(format_number(caller->uid).text, &stores);
    if (r < 0)
        return r;
    for (size_t i = 0; i < json_array_size(stores); i++)
        bytes += MAX(json_get_number(json_array_get(stores, i), "bytes"), MIB);
    if (bytes >= (config.own.kept_max ?: config.all.kept_max))
        return fail(EDQUOT,
                    "user %u has %s in %s, which reaches its KeptMax= in " BROKER_CONF
                    "; see unitbox %s list, and clear some",
                    caller->uid, format_size(bytes).text, what, verb);
    return 0;
}

int allowance_check_homes(const Caller *caller) {
    return check_stored(caller, home_list, "persistent homes", "home");
}

int allowance_check_caches(const Caller *caller) {
    return check_stored(caller, cache_list, "caches", "cache");
}
