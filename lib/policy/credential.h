#pragma once

#include "policy/section.h"

#define CREDENTIALS_MAX 16
/* Before the name of a secret that comes with the request to start a run. */
#define SECRET_OF_CALLER "caller:"
/* Before the name of one that the caller has stored with `unitbox secret set`. */
#define SECRET_OF_USER "user:"

typedef enum CredentialType {
    CREDENTIAL_UNSET,
    CREDENTIAL_STATIC,
    CREDENTIAL_OAUTH2,
    CREDENTIAL_JWT,
    CREDENTIAL_GITHUB_APP,
    CREDENTIAL_VAULT,
    CREDENTIAL_AWS_STS,
    CREDENTIAL_EXEC,
    CREDENTIAL_CLIENT_CERTIFICATE,
    CREDENTIAL_SSH_KEY,
    CREDENTIAL_TYPES,
} CredentialType;

typedef enum Grant {
    GRANT_CLIENT_CREDENTIALS,
    GRANT_JWT_BEARER,
    GRANT_TOKEN_EXCHANGE,
    GRANT_REFRESH_TOKEN,
} Grant;

typedef enum ClientAuth {
    CLIENT_AUTH_BASIC,
    CLIENT_AUTH_POST,
    CLIENT_AUTH_PRIVATE_KEY_JWT,
    CLIENT_AUTH_TLS,
    CLIENT_AUTH_NONE,
} ClientAuth;

/* A field for each key; docs/credentials.md says what they mean. Verifying fills in the defaults. */
typedef struct Credential {
    char *name;
    char *origin;
    json_t *origins; /* {KEY: FILE:LINE} for each key that has a value */

    CredentialType type;
    char *secret;   /* a name in systemd's credential store, or an absolute path; may be NULL */
    char *variable; /* where the agent finds the placeholder; may be NULL */
    char *header;   /* where the proxy swaps it; NULL if `parameter` says so instead */
    char *parameter, *user;
    bool cookies; /* whether they pass on its hosts */
    char *placeholder_suffix;
    Strv harmless_names; /* headers and parameters that only look like keys */
    RuleList allow;
    Strv settings;     /* NAME=VALUE, for a database */
    uint64_t rows_max; /* 0: unlimited */
    uint64_t lifetime; /* microseconds; 0: the issuer decides */
    char *url, *client_id, *key_id, *algorithm, *audience, *subject;
    Strv scope;
    char *client_certificate, *client_key; /* secrets; without the second, the first holds the key too */

    /* oauth2 */
    Grant grant;
    ClientAuth client_auth;
    char *token_url, *revoke_url, *resource, *subject_token_type, *assertion_audience;
    char *subject_token, *refresh_token; /* further secrets, named like `secret` */
    Strv implied_scope;
    /* jwt */
    char *issuer;
    /* github-app */
    char *installation;
    Strv repositories, permissions;
    /* vault */
    char *namespace, *role, *path, *field;
    Strv policies, extra_variables;
    bool expose;
    /* aws-sts */
    char *region, *role_arn, *access_key_id, *external_id, *session_policy;
    /* exec */
    Strv command, revoke_command;
    /* ssh-key */
    Strv host_keys; /* lines of known_hosts, each with one host */
} Credential;

typedef struct CredentialList {
    Credential *items;
    size_t count;
} CredentialList;

extern const Section credential_section;

/* NULL past the last type. */
const char *credential_type_name(CredentialType type);

/* The host of one of a credential's URLs, as rules spell it; an IPv6 address without its brackets. */
char *issuer_host(const char *url);

/* Where `key` was given its value, or NULL if it has none. */
const char *credential_key_origin(const Credential *credential, const char *key);

/* Checks one section's keys against its type and each other. */
int credential_verify(Credential *credential);

/* Whether the proxy holds its token or its certificate. */
bool credential_is_proxied(const Credential *credential);
/* Whether the agent gets a placeholder for it. */
bool credential_has_placeholder(const Credential *credential);

/* Whether it signs JWTs of its own or OAuth2 assertions. */
bool credential_signs(const Credential *credential);

/* The variables that the credential sets in the agent's environment. */
void credential_variables(const Credential *credential, Strv *names);

/* What is allowed but unwise, a line each, starting with its origin. */
void credentials_advise(const Policy *policy, Strv *advice);
