/* The proxy's socket and service. The socket owns the run's network namespace. The service stays on the
 * host's network. */

#include "base/alloc.h"
#include "plan/plan.h"

#define LOOPBACK "127.0.0.1"

static const Prefix loopback[] = {{{AF_INET, {127, 0, 0, 1}}, 32}, {{AF_INET6, {[15] = 1}}, 128}};

static void add_listener(Unit *unit, const char *type, const char *host, unsigned port) {
    AUTO_FREE char *address = xasprintf("%s:%u", host, port);
    unit_add(unit, "Listen", "a(ss)", json_pack("[[ss]]", type, address),
             xasprintf("Listen%s=%s", type, address));
}

static Unit *add_socket(Plan *plan, const PlanInput *input, const char *role, const char *purpose) {
    Unit *unit = plan_add_unit(plan, input, role, "socket", purpose);

    unit_set_words(plan->agent, "Requires", unit->name);
    unit_set_words(plan->agent, "After", unit->name);
    return unit;
}

static Unit *plan_namespace(Plan *plan, const PlanInput *input) {
    const PortList *ports = &input->policy->network.host_ports;
    Unit *unit = add_socket(plan, input, "egress", "Network");

    add_listener(unit, "Stream", EGRESS_ADDRESS, EGRESS_TCP_PORT);
    add_listener(unit, "Datagram", EGRESS_ADDRESS, EGRESS_DNS_PORT);
    for (size_t i = 0; i < ports->count; i++)
        add_listener(unit, "Stream", LOOPBACK, ports->items[i].inner);
    unit_set_boolean(unit, "Transparent", true);
    unit_set_boolean(unit, "PrivateNetwork", true);
    /* A unit that joins another's namespaces gets only those that the other asked for. */
    unit_set_boolean(unit, "PrivateIPC", true);
    unit_set_words(plan->agent, "JoinsNamespaceOf", unit->name);
    return unit;
}

/* The listener is on the host and the relay inside, so the relay can reach nothing that the agent cannot. */
static void plan_publish(Plan *plan, const PlanInput *input, const Unit *namespace, const PortPair *ports) {
    AUTO_FREE char *role = xasprintf("p%u", ports->inner);
    AUTO_FREE char *purpose = xasprintf("Published port %u", ports->inner);
    AUTO_FREE char *command =
        xasprintf("/usr/lib/systemd/systemd-socket-proxyd " LOOPBACK ":%u", ports->inner);

    add_listener(add_socket(plan, input, role, purpose), "Stream", LOOPBACK, ports->host);

    Unit *unit = plan_add_service(plan, input, role, purpose);
    unit_set_command(unit, "ExecStart", command);
    unit_set_boolean(unit, "PrivateNetwork", true);
    unit_set_words(unit, "JoinsNamespaceOf", namespace->name);
    unit_set_string(unit, "ProtectHome", "yes");
    unit_set_filter(unit, "RestrictAddressFamilies", "AF_INET AF_UNIX");
    unit_set_filter(unit, "SystemCallFilter", "@system-service");
}

/* The proxy checks each address itself. This holds even if it has been taken over. */
static void plan_address_filter(Unit *unit, const PlanInput *input) {
    const NetworkPolicy *network = &input->policy->network;
    Address proxy;

    unit_set_prefixes(unit, "IPAddressDeny", private_prefixes, n_private_prefixes);
    unit_set_prefixes(unit, "IPAddressAllow", network->allow_private.items, network->allow_private.count);
    if (network->host_ports.count > 0)
        unit_set_prefixes(unit, "IPAddressAllow", loopback, ELEMENTS(loopback));
    if (network->proxy.host && address_parse(network->proxy.host, &proxy))
        unit_set_prefixes(unit, "IPAddressAllow", &(Prefix){proxy, 32}, 1);
}

void plan_egress(Plan *plan, const PlanInput *input) {
    const PortList *published = &input->policy->network.published;
    const Unit *namespace = plan_namespace(plan, input);

    Unit *unit = plan->egress = plan_add_helper(plan, input, "egress", "Proxy");
    /* systemd would close the standard input, with the orders in it, of a service that is not being started.
     */
    unit_set_words(plan->agent, "Wants", unit->name);
    plan_load_secrets(unit, input, true);
    unit_set_boolean(unit, "MemoryDenyWriteExecute", true);
    /* Above what its own bounds add up to in ordinary use. */
    unit_set_number(unit, "MemoryMax", GIB);
    plan_address_filter(unit, input);

    for (size_t i = 0; i < published->count; i++)
        plan_publish(plan, input, namespace, &published->items[i]);
}
