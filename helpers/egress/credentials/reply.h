#pragma once

#include "credentials/scrubber.h"

/* Makes `request` ask for a reply that can be scrubbed. `scrubber` outlives the filter. */
ReplyFilter *reply_filter_new(Scrubber *scrubber, Head *request);
