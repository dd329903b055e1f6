/* The token helper's service: the only unit that is given the long-lived secrets. */

#include "plan/plan.h"

void plan_token(Plan *plan, const PlanInput *input) {
    Unit *unit = plan->token = plan_add_helper(plan, input, "token", "Tokens");

    plan_load_secrets(unit, input, false);
    /* Not Requires=: the overlay stage waits for the helper's own word, and can then say why it failed. */
    unit_set_words(plan->agent, "Wants", unit->name);
}
