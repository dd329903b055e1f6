#pragma once

/* Takes the rules that `unitbox allow` and `deny` add to a live run, a reloaded policy, and the answers to
 * its questions. */

#include "amend.h"

typedef struct Control {
    Task task;
    IoSource listener, client;
    Timer timer;
    Proxy *proxy;
    Amendments amendments;
    bool applied; /* the answer waits until the transfers that were cut have closed */
    size_t n_cut;
    char *question; /* the ID that the client last asked for */
} Control;

/* Before anything points to one of the policy's rules. */
void control_prepare(Control *control, Proxy *proxy, Policy *policy);
int control_start(Control *control, int fd);
void control_stop(Control *control);
