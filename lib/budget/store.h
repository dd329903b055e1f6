#pragma once

/* The accounts that outlast a run. Only root's processes come here, and each holds a lock from reading them
 * until they are safely on the disk again. */

#include "budget/ledger.h"
#include "config.h"

#define BUDGETS_DIR STATE_DIR "/budgets" /* POLICY/spent.json and POLICY/tenants/TENANT/spent.json */

typedef struct StoredScope {
    BudgetScope scope;
    char *path;
    int lock_fd;
    json_t *stored;
} StoredScope;

/* Starts as all zeroes. */
typedef struct BudgetStore {
    StoredScope scopes[2];
    size_t count;
} BudgetStore;

/* Takes the locks, and loads into `ledger` what the policy and its tenant have spent. */
int budget_store_open(BudgetStore *store, const Policy *policy, Ledger *ledger);
int budget_store_commit(const BudgetStore *store, const Ledger *ledger);
void budget_store_close(BudgetStore *store);

/* For each of the policy's budgets that outlast a run, ledger_share_spent(). For one that is Per=tenant, the
 * highest among the tenants charged since that time. It takes no lock. */
int budget_store_read_shares(const Policy *policy, time_t since, double ret[BUDGETS_MAX]);
