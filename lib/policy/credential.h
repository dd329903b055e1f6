#pragma once

#include "policy/section.h"

#define CREDENTIALS_MAX 16

typedef enum CredentialType {
    CREDENTIAL_UNSET,
    CREDENTIAL_STATIC,
    CREDENTIAL_OAUTH2,
} CredentialType;

typedef struct Credential {
    char *name;
    char *origin;
    CredentialType type;
    char *secret;   /* a name in systemd's credential store, or an absolute path */
    char *variable; /* where the agent finds the placeholder */
    char *header;   /* never NULL once verified */
    RuleList allow;

    char *token_url, *revoke_url, *client_id, *scope;
} Credential;

typedef struct CredentialList {
    Credential *items;
    size_t count;
} CredentialList;

extern const Section credential_section;
