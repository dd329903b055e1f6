#pragma once

#include "rules/address.h"

#define RESOLV_CONF "/etc/resolv.conf"

/* The addresses that a resolver would ask, by the file at `path`. The caller frees `items`. */
PrefixList name_servers_read(const char *path);
