/* The cache helper's service. It is handed open files and the journal, and can reach nothing else. */

#include <linux/capability.h>

#include "base/alloc.h"
#include "plan/plan.h"

void plan_cache(Plan *plan, const PlanInput *input) {
    Unit *unit = plan->cache = plan_add_helper(plan, input, "cache", "Cache audit");
    const json_int_t capability = 1 << CAP_DAC_READ_SEARCH;

    /* The kernel takes a mark on a file only from someone who may read it. Hence also the empty root. */
    unit_add(unit, "CapabilityBoundingSet", "t", json_integer(capability),
             xstrdup("CapabilityBoundingSet=CAP_DAC_READ_SEARCH"));
    unit_add(unit, "AmbientCapabilities", "t", json_integer(capability),
             xstrdup("AmbientCapabilities=CAP_DAC_READ_SEARCH"));
    unit_set_filter(unit, "SystemCallFilter", "fanotify_mark");
    plan_enclose_helper(unit, input, VIEW_JOURNAL);
    unit_set_boolean(unit, "PrivateNetwork", true);
    plan_start_with_agent(plan, unit);
}
