#pragma once

#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "run/record.h"

/* Where a run's proxy takes new rules. Only root can enter the folder, and no run sees it. */
static inline struct sockaddr_un live_control_address(const char *invocation) {
    struct sockaddr_un address = {AF_UNIX};

    snprintf(address.sun_path, sizeof(address.sun_path), LIVE_DIR "/%s" LIVE_CONTROL_SUFFIX, invocation);
    return address;
}
