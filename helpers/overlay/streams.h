#pragma once

#include "agent.h"
#include "base/channel.h"

typedef struct AgentStreams {
    int fds[3];
    int master_fd; /* of the terminal, if there is one */
} AgentStreams;

/* Makes the command's standard streams the agent's own, or /dev/stdout would be refused to it. A terminal
 * comes from the run's /dev/pts, so the caller must be inside the view. */
int streams_open(AgentStreams *streams, const json_t *terminal, Message *orders, const Agent *agent);
void streams_clear(AgentStreams *streams);
