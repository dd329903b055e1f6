#include "policy/agent.h"

#include "policy/policy.h"

static const Key keys[] = {
    {"ExecStart", key_string, offsetof(AgentPolicy, exec_start)},
    {NULL},
};

static void *open_section(Policy *policy, const Setting *setting) {
    return &policy->agent;
}

static void describe(const Policy *policy, json_t *object) {
    describe_string(object, "ExecStart", policy->agent.exec_start);
}

static void clear(Policy *policy) {
    free(policy->agent.exec_start);
}

const Section agent_section = {
    .name = "Agent", .keys = keys, .open = open_section, .describe = describe, .clear = clear};
