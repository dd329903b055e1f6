#pragma once

/* Talks to systemd over its private socket. PID 1 sends every signal to every client there, so a connection
 * is held only for a moment. */

#include <systemd/sd-bus.h>

#include "plan/plan.h"

#define AUTO_BUS CLEANUP(sd_bus_close_unrefp)

int manager_connect(sd_bus **ret);
int manager_get_version(sd_bus *bus, unsigned *ret);

/* Creates the units, queues the start of the first, and returns. -EEXIST if one of the names is in use. */
int manager_start(sd_bus *bus, Unit *const *units, size_t count);
/* Queues the stop and returns. A unit that is gone is no error. */
int manager_stop(sd_bus *bus, const char *unit);

/* `interface` is "Unit" or "Service". */
int manager_get_number(sd_bus *bus, const char *unit, const char *interface, const char *name, uint64_t *ret);
int manager_get_string(sd_bus *bus, const char *unit, const char *interface, const char *name, char **ret);

/* Returns 1 with the name of the run's unit, or 0 if there is none or its name is another run's by now. */
int manager_find_run(sd_bus *bus, const json_t *record, char **ret_unit);
