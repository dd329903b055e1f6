#pragma once

#include "run/run.h"

/* After a command has failed: names the settings of its package that the run lacked because they were edited.
 */
void report_edited_settings(const Run *run);
