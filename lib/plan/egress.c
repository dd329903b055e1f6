/* The proxy's socket and service. The socket owns the run's network namespace. The service stays on the
 * host's network, and starts only when the run first looks up a name or connects. */

#include "base/alloc.h"
#include "plan/plan.h"

static void add_listener(Unit *unit, const char *type, unsigned port) {
    AUTO_FREE char *address = xasprintf(EGRESS_ADDRESS ":%u", port);
    unit_add(unit, "Listen", "a(ss)", json_pack("[[ss]]", type, address),
             xasprintf("Listen%s=%s", type, address));
}

static void plan_socket(Plan *plan, const PlanInput *input) {
    Unit *unit = plan_add_unit(plan, input, "egress", "socket", "Network");

    add_listener(unit, "Stream", EGRESS_TCP_PORT);
    add_listener(unit, "Datagram", EGRESS_DNS_PORT);
    unit_set_boolean(unit, "Transparent", true);
    unit_set_boolean(unit, "PrivateNetwork", true);
    /* A unit that joins another's namespaces gets only those that the other asked for. */
    unit_set_boolean(unit, "PrivateIPC", true);

    unit_set_words(plan->agent, "Requires", unit->name);
    unit_set_words(plan->agent, "After", unit->name);
    unit_set_words(plan->agent, "JoinsNamespaceOf", unit->name);
}

void plan_egress(Plan *plan, const PlanInput *input) {
    const PrefixList *granted = &input->policy->network.allow_private;

    plan_socket(plan, input);

    Unit *unit = plan->egress = plan_add_helper(plan, input, "egress", "Proxy");
    plan_load_secrets(unit, input, true);
    unit_set_boolean(unit, "MemoryDenyWriteExecute", true);
    unit_set_prefixes(unit, "IPAddressDeny", private_prefixes, n_private_prefixes);
    unit_set_prefixes(unit, "IPAddressAllow", granted->items, granted->count);
}
