#pragma once

/* What has been spent of each of a policy's budgets. Nothing is ever given back, except by time. */

#include "policy/policy.h"

#define CHARGES_MAX 32 /* requests in one message to the supervisor */

typedef struct ChargeItem {
    size_t budget; /* its place in the policy */
    Decimal amount;
} ChargeItem;

/* What one request costs. Starts as all zeroes. */
typedef struct Charge {
    ChargeItem *items; /* one for each budget */
    size_t count;
} Charge;

void charge_add(Charge *charge, size_t budget, Decimal amount);
void charge_clear(Charge *charge);
json_t *charge_to_json(const Charge *charge);
/* For one from a proxy that may have been taken over. */
int charge_from_json(const json_t *json, const Policy *policy, Charge *ret);

bool policy_has_budget_per(const Policy *policy, BudgetScope scope);

typedef struct Ledger Ledger;

Ledger *ledger_new(const Policy *policy);
/* Takes NULL. */
void ledger_free(Ledger *ledger);

/* Charges one request to all its budgets and returns NULL, or to none and returns why. */
char *ledger_charge(Ledger *ledger, const Charge *charge, uint64_t now);
/* Adds what is spent already, whether or not it fits. */
void ledger_use(Ledger *ledger, const Charge *charge, uint64_t now);

/* The larger of the shares that are spent of a budget's RequestsMax= and SumMax=; 1 or more when it refuses.
 */
double ledger_share_spent(Ledger *ledger, size_t index, uint64_t now);

/* The budgets of one scope, as members of `stored`. Its other members are left alone. */
int ledger_load(Ledger *ledger, BudgetScope scope, const json_t *stored);
void ledger_save(const Ledger *ledger, BudgetScope scope, json_t *stored);
