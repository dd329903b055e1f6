#pragma once

/* Whom a run trusts: the CA that is made for it alone, and the stores in which its programs find that CA. */

#include "policy/policy.h"

/* The caller wipes the key. */
int trust_make_ca(const char *run, char **ret_key_pem, char **ret_certificate_pem);

/* The certificates in the TrustCA= files and nothing else of them; "" for no files. */
int trust_read_files(const Strv *paths, char **ret_pem);

/* What the run's /etc and variables need:
 *
 *   {"files": {PATH: {"text": …} | {"hex": …} | {"link": TARGET}}, "environment": {NAME: VALUE}}
 *
 * `ca_certificate_pem` is NULL for a run without a network; `trust_ca_pem` may be NULL. */
int trust_view(const Policy *policy, const char *ca_certificate_pem, const char *trust_ca_pem, json_t **ret);

/* The file in which the host keeps its public roots, or NULL. */
const char *trust_host_bundle(void);
/* The same roots under hashed names, as links. */
#define TRUST_HOST_FOLDER "/etc/ssl/certs"
