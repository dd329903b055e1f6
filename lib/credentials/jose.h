#pragma once

/* Signs JSON Web Tokens. The key decides the algorithm: ES256 for P-256, RS256 for RSA, EdDSA for Ed25519. */

#include "base/json.h"

/* `key_id` may be NULL. With JOSE_THUMBPRINT it is the key's RFC 7638 thumbprint. */
#define JOSE_THUMBPRINT ""

int jose_sign(const char *key_pem, const char *key_id, const json_t *claims, char **ret);

/* The public half, as a member of a JWKS. */
int jose_public_key(const char *key_pem, const char *key_id, json_t **ret);
