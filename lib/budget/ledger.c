/* A window slides. Charges that come within 1/64 of it share an entry, which counts until its last one is a
 * whole window old. So an account stays small, and no stretch of that length holds more than the budget. */

#include "budget/ledger.h"

#include <sys/param.h>

#include "base/alloc.h"
#include "base/fail.h"

#define WINDOW_STEPS 64

typedef struct Entry {
    uint64_t first, last; /* times */
    uint64_t requests;
    Decimal sum;
} Entry;

typedef struct Account {
    Entry *entries; /* oldest first */
    size_t count;
} Account;

struct Ledger {
    const BudgetList *budgets;
    Account *accounts;
};

static Decimal add(Decimal a, Decimal b) {
    return MIN(a + b, INT64_MAX * DECIMAL_ONE);
}

/* As [whole, billionths], since JSON's integers are too short. */
static json_t *amount_to_json(Decimal amount) {
    return must(json_pack("[II]", (json_int_t)(amount / DECIMAL_ONE), (json_int_t)(amount % DECIMAL_ONE)));
}

static bool amount_from_json(json_t *json, Decimal *ret) {
    json_int_t whole, part;

    if (json_unpack(json, "[II!]", &whole, &part) < 0 || whole < 0 || part < 0)
        return false;
    *ret = add(whole * DECIMAL_ONE, part);
    return true;
}

void charge_add(Charge *charge, size_t budget, Decimal amount) {
    for (size_t i = 0; i < charge->count; i++)
        if (charge->items[i].budget == budget) {
            charge->items[i].amount = add(charge->items[i].amount, amount);
            return;
        }
    *ARRAY_APPEND(charge->items, charge->count) = (ChargeItem){budget, add(0, amount)};
}

void charge_clear(Charge *charge) {
    free(charge->items);
    *charge = (Charge){0};
}

json_t *charge_to_json(const Charge *charge) {
    json_t *json = must(json_array());

    for (size_t i = 0; i < charge->count; i++)
        json_array_append_new(json, json_pack("[Io]", (json_int_t)charge->items[i].budget,
                                              amount_to_json(charge->items[i].amount)));
    return json;
}

int charge_from_json(const json_t *json, const Policy *policy, Charge *ret) {
    json_int_t budget;
    json_t *item, *given;
    Decimal amount;
    size_t i;

    json_array_foreach (json, i, item) {
        if (json_unpack(item, "[Io!]", &budget, &given) < 0 || budget < 0 ||
            (size_t)budget >= policy->budgets.count || !amount_from_json(given, &amount))
            return fail(EBADMSG, "a charge names no budget of the policy, or a negative amount");
        charge_add(ret, (size_t)budget, amount);
    }
    return 0;
}

bool policy_has_budget_per(const Policy *policy, BudgetScope scope) {
    for (size_t i = 0; i < policy->budgets.count; i++)
        if (policy->budgets.items[i].per == scope)
            return true;
    return false;
}

Ledger *ledger_new(const Policy *policy) {
    Ledger *ledger = xcalloc(1, sizeof(*ledger));

    *ledger = (Ledger){&policy->budgets, xcalloc(policy->budgets.count + 1, sizeof(Account))};
    return ledger;
}

void ledger_free(Ledger *ledger) {
    if (!ledger)
        return;
    for (size_t i = 0; i < ledger->budgets->count; i++)
        free(ledger->accounts[i].entries);
    free(ledger->accounts);
    free(ledger);
}

static bool has_window(const Budget *budget) {
    return budget->window > 0 && budget->window != UNLIMITED;
}

/* Drops what has left the window, and sums the rest. */
static Entry balance(Account *account, const Budget *budget, uint64_t now) {
    Entry total = {0};
    size_t kept = 0;

    for (size_t i = 0; i < account->count; i++) {
        Entry entry = account->entries[i];

        if (has_window(budget) && now > entry.last && now - entry.last >= budget->window)
            continue;
        total.requests = MIN(total.requests + entry.requests, INT64_MAX);
        total.sum = add(total.sum, entry.sum);
        account->entries[kept++] = entry;
    }
    account->count = kept;
    return total;
}

static void enter(Ledger *ledger, const ChargeItem *item, uint64_t requests, uint64_t now) {
    const Budget *budget = &ledger->budgets->items[item->budget];
    Account *account = &ledger->accounts[item->budget];

    if (account->count == 0 || (has_window(budget) && now > account->entries[account->count - 1].first +
                                                                budget->window / WINDOW_STEPS))
        *ARRAY_APPEND(account->entries, account->count) = (Entry){now};

    Entry *entry = &account->entries[account->count - 1];
    entry->last = MAX(entry->last, now);
    entry->requests = MIN(entry->requests + requests, INT64_MAX);
    entry->sum = add(entry->sum, item->amount);
}

static char *describe_scope(const Budget *budget) {
    static const char *const names[] = {
        [BUDGET_PER_RUN] = "run", [BUDGET_PER_TENANT] = "tenant", [BUDGET_PER_POLICY] = "policy"};

    if (!has_window(budget))
        return xasprintf("per %s", names[budget->per]);
    return xasprintf("per %s within %s", names[budget->per], format_duration(budget->window).text);
}

static char *check(Ledger *ledger, const ChargeItem *item, uint64_t now) {
    const Budget *budget = &ledger->budgets->items[item->budget];
    Entry spent = balance(&ledger->accounts[item->budget], budget, now);
    Decimal sum_max = budget->sum_max, left = sum_max - MIN(spent.sum, sum_max);
    /* What a model will use is not known yet, so it needs anything to be left. */
    bool fits = !budget->has_sum_max || (budget->sums_tokens ? left > 0 : item->amount <= left);

    if (spent.requests < budget->requests_max && fits)
        return NULL;

    AUTO_FREE char *scope = describe_scope(budget);
    if (fits)
        return xasprintf("budget '%s' is spent (RequestsMax=%s %s)", budget->name,
                         format_number(budget->requests_max).text, scope);
    return xasprintf("budget '%s' has %s left (SumMax=%s %s)", budget->name, decimal_format(left).text,
                     decimal_format(sum_max).text, scope);
}

char *ledger_charge(Ledger *ledger, const Charge *charge, uint64_t now) {
    for (size_t i = 0; i < charge->count; i++) {
        char *refusal = check(ledger, &charge->items[i], now);
        if (refusal)
            return refusal;
    }
    for (size_t i = 0; i < charge->count; i++)
        enter(ledger, &charge->items[i], 1, now);
    return NULL;
}

void ledger_use(Ledger *ledger, const Charge *charge, uint64_t now) {
    for (size_t i = 0; i < charge->count; i++)
        enter(ledger, &charge->items[i], 0, now);
}

static double share(double spent, double most) {
    return most > 0 ? spent / most : 1;
}

double ledger_share_spent(Ledger *ledger, size_t index, uint64_t now) {
    const Budget *budget = &ledger->budgets->items[index];
    Entry spent = balance(&ledger->accounts[index], budget, now);
    double requests =
        budget->requests_max == UNLIMITED ? 0 : share((double)spent.requests, (double)budget->requests_max);
    double sum = budget->has_sum_max ? share((double)spent.sum, (double)budget->sum_max) : 0;

    return MAX(requests, sum);
}

static int load_account(Account *account, const json_t *entries) {
    json_int_t first, last, requests;
    json_t *entry, *given;
    Decimal sum;
    size_t i;

    account->count = 0;
    if (entries && !json_is_array(entries))
        return -EBADMSG;
    json_array_foreach (entries, i, entry) {
        if (json_unpack(entry, "{sI, sI, sI, so}", "first", &first, "last", &last, "requests", &requests,
                        "sum", &given) < 0 ||
            first < 0 || last < 0 || requests < 0 || !amount_from_json(given, &sum))
            return -EBADMSG;
        *ARRAY_APPEND(account->entries, account->count) =
            (Entry){(uint64_t)first, (uint64_t)last, (uint64_t)requests, sum};
    }
    return 0;
}

int ledger_load(Ledger *ledger, BudgetScope scope, const json_t *stored) {
    if (!json_is_object(stored))
        return fail(EBADMSG, "it is damaged");
    for (size_t i = 0; i < ledger->budgets->count; i++) {
        const Budget *budget = &ledger->budgets->items[i];

        if (budget->per == scope &&
            load_account(&ledger->accounts[i], json_object_get(stored, budget->name)) < 0)
            return fail(EBADMSG, "the account of budget '%s' is damaged", budget->name);
    }
    return 0;
}

static json_t *save_account(const Account *account) {
    json_t *entries = must(json_array());

    for (size_t i = 0; i < account->count; i++) {
        const Entry *entry = &account->entries[i];

        json_array_append_new(entries,
                              json_pack("{sI, sI, sI, so}", "first", (json_int_t)entry->first, "last",
                                        (json_int_t)entry->last, "requests", (json_int_t)entry->requests,
                                        "sum", amount_to_json(entry->sum)));
    }
    return entries;
}

void ledger_save(const Ledger *ledger, BudgetScope scope, json_t *stored) {
    for (size_t i = 0; i < ledger->budgets->count; i++)
        if (ledger->budgets->items[i].per == scope)
            json_object_set_new(stored, ledger->budgets->items[i].name, save_account(&ledger->accounts[i]));
}
