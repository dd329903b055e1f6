#pragma once

#include <stddef.h>
#include <stdint.h>

/* In a run. */
#define NSS_DATABASE "/etc/pki/nssdb/cert9.db"
#define NSS_KEY_DATABASE "/etc/pki/nssdb/key4.db"

/* In hex, a cert9.db that trusts one CA for servers. NULL if that is no certificate, or is over 1 KiB or so.
 */
char *nss_make_database(const uint8_t *der, size_t size);
/* In hex, an empty key4.db, without which NSS opens no database for reading alone. */
char *nss_make_key_database(void);
