#pragma once

#include "run/launch.h"

/* Gives the helpers their orders and the overlay stage the command, and leaves the caller's ends in `launch`.
 * A failure goes to the overlay stage too, to end the run the usual way. */
void orders_send(Launch *launch);
