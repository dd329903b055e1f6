#pragma once

#include "base/strv.h"

/* Fills ETC_COPY_EDITED in a copy. `left_out` are the files that anyone may read but that no package shipped.
 */
int note_edited_conffiles(int copy_fd, const Strv *left_out);
