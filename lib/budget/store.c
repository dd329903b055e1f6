#include "budget/store.h"

#include <sys/file.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"

#define STORED_SIZE_MAX (16 * MIB)

/* A new folder is on the disk before anything is charged in it. */
static int make_folder(const char *folder) {
    if (access(folder, F_OK) == 0)
        return 0;
    int r = mkdir_parents(AT_FDCWD, folder, 0700);
    if (r < 0)
        return r;

    for (AUTO_FREE char *parent = xstrdup(folder); !streq(parent, STATE_DIR);) {
        *strrchr(parent, '/') = 0;
        AUTO_CLOSE int fd = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (fd < 0 || fsync(fd) < 0)
            return fail(errno, "cannot write %s to the disk: %m", parent);
    }
    return 0;
}

static int load(StoredScope *scope, Ledger *ledger) {
    AUTO_FREE char *text = NULL;
    size_t size;

    int r = file_read(AT_FDCWD, scope->path, STORED_SIZE_MAX, &text, &size);
    if (r < 0 && r != -ENOENT)
        return r;
    r = r == -ENOENT ? json_parse("{}", 2, &scope->stored) : json_parse(text, size, &scope->stored);
    if (r < 0)
        return r;
    return ledger_load(ledger, scope->scope, scope->stored);
}

static int open_scope(BudgetStore *store, BudgetScope per, const char *folder, Ledger *ledger) {
    StoredScope *scope = &store->scopes[store->count++];

    *scope = (StoredScope){per, xasprintf("%s/spent.json", folder), -1};
    int r = make_folder(folder);
    if (r < 0)
        return r;
    scope->lock_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (scope->lock_fd < 0)
        return fail(errno, "cannot open %s: %m", folder);
    if (TEMP_FAILURE_RETRY(flock(scope->lock_fd, LOCK_EX)) < 0)
        return fail(errno, "cannot lock %s: %m", folder);
    r = load(scope, ledger);
    return r < 0 ? fail_context(r, "%s", scope->path) : 0;
}

int budget_store_open(BudgetStore *store, const Policy *policy, Ledger *ledger) {
    if (!policy->owner && !name_is_valid(policy->name))
        return fail(EINVAL, "a policy whose budgets outlast a run needs a name of " NAME_RULE);
    /* A user's own policies count as one, or a new name would bring a fresh budget. */
    AUTO_FREE char *folder = policy->owner ? xasprintf(BUDGETS_DIR "/@%u", policy->owner)
                                           : xasprintf(BUDGETS_DIR "/%s", policy->name);

    /* Everyone locks in this order. */
    if (policy_has_budget_per(policy, BUDGET_PER_TENANT)) {
        if (!policy->tenant || !name_is_valid(policy->tenant))
            return fail(EINVAL, "a budget is Per=tenant, and the run has no tenant");

        AUTO_FREE char *own = xasprintf("%s/tenants/%s", folder, policy->tenant);
        int r = open_scope(store, BUDGET_PER_TENANT, own, ledger);
        if (r < 0)
            return r;
    }
    if (!policy_has_budget_per(policy, BUDGET_PER_POLICY))
        return 0;
    return open_scope(store, BUDGET_PER_POLICY, folder, ledger);
}

static int commit_scope(const StoredScope *scope, const Ledger *ledger) {
    AUTO_JSON json_t *stored = must(json_copy(scope->stored));

    ledger_save(ledger, scope->scope, stored);
    if (json_equal(stored, scope->stored))
        return 0;
    AUTO_FREE char *text = json_format(stored);
    return file_replace(scope->path, 0600, text, strlen(text), true);
}

int budget_store_commit(const BudgetStore *store, const Ledger *ledger) {
    int r = 0;

    for (size_t i = 0; r >= 0 && i < store->count; i++)
        r = commit_scope(&store->scopes[i], ledger);
    return r;
}

void budget_store_close(BudgetStore *store) {
    for (size_t i = 0; i < store->count; i++) {
        closep(&store->scopes[i].lock_fd);
        free(store->scopes[i].path);
        json_decref(store->scopes[i].stored);
    }
    store->count = 0;
}

static int raise_shares(const Policy *policy, BudgetScope per, const char *folder, time_t since,
                        double *shares) {
    AUTO_FREE char *path = xasprintf("%s/spent.json", folder);
    StoredScope scope = {per, path};
    struct stat st;

    if (stat(path, &st) < 0 || st.st_mtime < since)
        return 0;
    Ledger *ledger = ledger_new(policy);
    int r = load(&scope, ledger);
    for (size_t i = 0; r >= 0 && i < policy->budgets.count; i++) {
        double share =
            policy->budgets.items[i].per == per ? ledger_share_spent(ledger, i, now_usec(CLOCK_REALTIME)) : 0;
        shares[i] = MAX(shares[i], share);
    }
    json_decref(scope.stored);
    ledger_free(ledger);
    return r < 0 ? fail_context(r, "%s", path) : 0;
}

int budget_store_read_shares(const Policy *policy, time_t since, double ret[BUDGETS_MAX]) {
    AUTO_FREE char *folder = xasprintf(BUDGETS_DIR "/%s", policy->name),
                   *tenants = xasprintf("%s/tenants", folder);
    CLEANUP(closedirp) DIR *dir = opendir(tenants);

    memset(ret, 0, BUDGETS_MAX * sizeof(*ret));
    int r = raise_shares(policy, BUDGET_PER_POLICY, folder, 0, ret);
    for (const struct dirent *entry; r >= 0 && dir && (entry = readdir(dir));) {
        AUTO_FREE char *own = xasprintf("%s/%s", tenants, entry->d_name);

        if (name_is_valid(entry->d_name))
            r = raise_shares(policy, BUDGET_PER_TENANT, own, since, ret);
    }
    return r;
}
