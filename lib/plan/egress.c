/* The proxy's service, which stays on the host's network, and the relays of Publish=. */

#include "base/alloc.h"
#include "plan/plan.h"

#define LOOPBACK "127.0.0.1"

static const Prefix loopback[] = {{{AF_INET, {127, 0, 0, 1}}, 32}, {{AF_INET6, {[15] = 1}}, 128}};

/* The listener is on the host and the relay inside, so the relay can reach nothing that the agent cannot. */
static void plan_publish(Plan *plan, const PlanInput *input, const PortPair *ports) {
    AUTO_FREE char *role = xasprintf("p%u", ports->inner);
    AUTO_FREE char *purpose = xasprintf("Published port %u", ports->inner);
    AUTO_FREE char *command =
        xasprintf("/usr/lib/systemd/systemd-socket-proxyd " LOOPBACK ":%u", ports->inner);
    AUTO_FREE char *address = xasprintf(LOOPBACK ":%u", ports->host);

    Unit *socket = plan_add_unit(plan, input, role, "socket", purpose);
    unit_add(socket, "Listen", "a(ss)", json_pack("[[ss]]", "Stream", address),
             xasprintf("ListenStream=%s", address));
    unit_set_words(socket, "BindsTo", plan->agent->name);
    unit_set_words(plan->agent, "Requires", socket->name);
    unit_set_words(plan->agent, "After", socket->name);

    Unit *unit = plan_add_service(plan, input, role, purpose);
    unit_set_command(unit, "ExecStart", command);
    unit_set_boolean(unit, "PrivateNetwork", true);
    unit_set_words(unit, "JoinsNamespaceOf", plan->agent->name);
    unit_set_words(unit, "BindsTo", plan->agent->name);
    unit_set_words(unit, "After", plan->agent->name);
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
    unit_set_prefixes(unit, "IPAddressAllow", input->name_servers.items, input->name_servers.count);
    if (network->host_ports.count > 0)
        unit_set_prefixes(unit, "IPAddressAllow", loopback, ELEMENTS(loopback));
    if (network->proxy.host && address_parse(network->proxy.host, &proxy))
        unit_set_prefixes(unit, "IPAddressAllow", &(Prefix){proxy, 32}, 1);
}

void plan_egress(Plan *plan, const PlanInput *input) {
    const PortList *published = &input->policy->network.published;

    for (size_t i = 0; i < published->count; i++)
        plan_publish(plan, input, &published->items[i]);

    Unit *unit = plan->egress = plan_add_helper(plan, input, "egress", "Proxy");
    /* A stop cuts the network at once. Otherwise the proxy goes on until its status channel closes, so that
     * it can send on what the command wrote last. */
    unit_set_words(unit, "PartOf", plan->agent->name);
    /* Standard output is the monitor's, which stops the run when that closes. With PropagatesStopTo=, a proxy
     * that failed before it could report would leave no trace, and pass for a stop. */
    unit_set_string(unit, "StandardError", "journal");
    /* Or the agent could keep another processor busy through it. */
    plan_limit_processors(unit, &input->policy->limits);
    plan_enclose_helper(unit, input, VIEW_NETWORK);
    plan_load_secrets(unit, input, true);
    unit_set_boolean(unit, "MemoryDenyWriteExecute", true);
    plan_address_filter(unit, input);
}
