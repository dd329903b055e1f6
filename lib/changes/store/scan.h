#pragma once

#include "changes/store/seal.h"

/* Compares the layers with the host's folders and fills in the entries and names, all but where contents lie.
 */
int changes_scan(const SealRequest *request, Changes *changes);

/* Hard links share their contents, so a file is stored once however many names it has. */
void changes_find_hard_links(Changes *changes);
