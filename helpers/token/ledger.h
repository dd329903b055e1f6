#pragma once

/* What is still to be revoked, kept in a file in memory that outlives this process. The file lies in the
 * parcel, the parcel stays in the unit's standard input, and systemd hands that to the stop stage, which gets
 * no credentials of its own. Each page holds one text, and is either whole or empty whenever the writer dies.
 */

#include <stddef.h>

int ledger_write(int fd, size_t page, const char *text);
/* NULL for an empty page. */
char *ledger_read(int fd, size_t page);
void ledger_erase(int fd, size_t page);
