#pragma once

/* Changes the rules of a live proxy: by one rule, or by a reloaded policy. Each change is checked first, and
 * cannot fail after that. */

#include "proxy/proxy.h"

typedef struct Amendments {
    Proxy *proxy;
    Policy *policy;      /* the proxy's first */
    json_t *live_allows; /* the settings that `unitbox allow` has added; they outlast a reload */
    bool withdrawn;      /* the run has lost its policy */

    /* The change that has been checked. */
    json_t *setting;
    Policy *reloaded;
    bool withdraws;
    char *login;
} Amendments;

/* Before anything points to one of the policy's rules: makes room, so that none ever moves. */
void amendments_init(Amendments *amendments, Proxy *proxy, Policy *policy);
void amendments_deinit(Amendments *amendments);

int amendments_propose_rule(Amendments *amendments, const RuleProposal *proposal);
/* Returns 1 if it changes the login to the company proxy. */
int amendments_propose_policy(Amendments *amendments, const PolicyProposal *proposal);
bool amendments_are_pending(const Amendments *amendments);
/* Returns how many transfers it cut. */
size_t amendments_apply(Amendments *amendments);
void amendments_drop(Amendments *amendments);
