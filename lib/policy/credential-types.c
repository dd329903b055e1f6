/* What each type of credential needs and takes, and its defaults. */

#include <strings.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "policy/database.h"
#include "policy/policy.h"
#include "policy/ssh.h"

#define MINUTE (60 * USEC_PER_SEC)

/* One way to use a type. Both lists are key names, separated by spaces. */
typedef struct Form {
    const char *name;
    const char *needs, *takes;
} Form;

#define MUTUAL_TLS "ClientCertificate ClientKey"
#define SWAPPED MUTUAL_TLS " Header Parameter User PlaceholderSuffix Cookies HarmlessNames Settings RowsMax"
#define OAUTH2_NEEDS "TokenURL Variable Allow"
#define OAUTH2_TAKES                                                                                         \
    SWAPPED " Grant RevokeURL Scope ImpliedScope Audience Resource Lifetime KeyID Algorithm "                \
            "AssertionAudience"
#define VAULT_NEEDS "URL Secret Variable"

static bool is_listed(const char *list, const char *key) {
    size_t length = strlen(key);

    for (const char *at = list; (at = strstr(at, key)); at++)
        if ((at == list || at[-1] == ' ') && (at[length] == ' ' || at[length] == 0))
            return true;
    return false;
}

static int check_form(const Credential *credential, const Form *form) {
    CLEANUP(strv_clear) Strv needs = {0};
    const char *key;
    json_t *origin;

    json_object_foreach (credential->origins, key, origin)
        if (!streq(key, "Type") && !is_listed(form->needs, key) && !is_listed(form->takes, key))
            return fail(EINVAL, "%s: %s= does not go with %s", json_string_value(origin), key, form->name);

    strv_split(&needs, form->needs);
    STRV_FOREACH (need, &needs)
        if (!credential_key_origin(credential, need))
            return fail(EINVAL, "%s: [Credential %s] needs %s= for %s", credential->origin, credential->name,
                        need, form->name);
    return 0;
}

static int refuse(const Credential *credential, const char *key, const char *why) {
    return fail(EINVAL, "%s: %s=: %s", credential_key_origin(credential, key), key, why);
}

static void set_default(char **field, const char *value) {
    if (!*field)
        *field = xstrdup(value);
}

static int verify_static(Credential *credential) {
    return check_form(credential, &(Form){"Type=static", "Secret Variable Allow", SWAPPED});
}

bool credential_is_proxied(const Credential *credential) {
    return !credential->expose && credential->type != CREDENTIAL_SSH_KEY;
}

bool credential_has_placeholder(const Credential *credential) {
    return credential_is_proxied(credential) && credential->type != CREDENTIAL_CLIENT_CERTIFICATE;
}

bool credential_signs(const Credential *credential) {
    return credential->type == CREDENTIAL_JWT || credential->grant == GRANT_JWT_BEARER ||
           credential->client_auth == CLIENT_AUTH_PRIVATE_KEY_JWT;
}

static bool client_has_secret(const Credential *credential) {
    return credential->client_auth != CLIENT_AUTH_TLS && credential->client_auth != CLIENT_AUTH_NONE;
}

static int check_client(const Credential *credential) {
    if (credential->client_auth == CLIENT_AUTH_TLS && !credential->client_certificate)
        return refuse(credential, "ClientAuth", "tls needs ClientCertificate=");
    if (credential->client_auth == CLIENT_AUTH_NONE && credential->grant != GRANT_REFRESH_TOKEN)
        return refuse(credential, "ClientAuth", "none goes only with Grant=refresh-token");
    if (credential->secret && !client_has_secret(credential))
        return refuse(credential, "Secret", "with ClientAuth=tls or none, the client has no secret");
    return 0;
}

static int verify_oauth2(Credential *credential) {
    static const char *const signing_keys[] = {"KeyID", "Algorithm", "AssertionAudience"};
    static const Form forms[] = {
        [GRANT_CLIENT_CREDENTIALS] = {"Type=oauth2 with Grant=client-credentials", OAUTH2_NEEDS " ClientID",
                                      OAUTH2_TAKES " ClientAuth"},
        [GRANT_JWT_BEARER] = {"Type=oauth2 with Grant=jwt-bearer", OAUTH2_NEEDS,
                              OAUTH2_TAKES " ClientID Subject"},
        [GRANT_TOKEN_EXCHANGE] = {"Type=oauth2 with Grant=token-exchange",
                                  OAUTH2_NEEDS " ClientID SubjectToken",
                                  OAUTH2_TAKES " ClientAuth SubjectTokenType"},
        [GRANT_REFRESH_TOKEN] = {"Type=oauth2 with Grant=refresh-token",
                                 OAUTH2_NEEDS " ClientID RefreshToken", OAUTH2_TAKES " ClientAuth"},
    };
    const Form *form = &forms[credential->grant];
    AUTO_FREE char *needs = xasprintf("%s%s", form->needs, client_has_secret(credential) ? " Secret" : "");

    int r = check_client(credential);
    if (r < 0)
        return r;
    r = check_form(credential, &(Form){form->name, needs, form->takes});
    if (r < 0)
        return r;
    if (credential->refresh_token && text_after(credential->refresh_token, SECRET_OF_CALLER))
        return refuse(credential, "RefreshToken",
                      "the issuer may replace it, which would leave the caller's copy spent; store it on "
                      "this host, or have the caller hand in an access token");
    for (size_t i = 0; i < ELEMENTS(signing_keys); i++)
        if (credential_key_origin(credential, signing_keys[i]) && !credential_signs(credential))
            return refuse(credential, signing_keys[i],
                          "nothing is signed without ClientAuth=private-key-jwt");
    if (credential->implied_scope.count > 0 && credential->scope.count == 0)
        return refuse(credential, "ImpliedScope", "it adds to Scope=, which is not set");
    if (credential->grant == GRANT_TOKEN_EXCHANGE)
        set_default(&credential->subject_token_type, "urn:ietf:params:oauth:token-type:access_token");
    return 0;
}

static int verify_jwt(Credential *credential) {
    if (!credential->lifetime)
        credential->lifetime = MINUTE;
    set_default(&credential->issuer, "unitbox");
    return check_form(credential, &(Form){"Type=jwt", "Secret Audience Variable Allow",
                                          SWAPPED " Issuer Subject Scope KeyID Algorithm Lifetime"});
}

static int verify_github_app(Credential *credential) {
    const Strv *permissions = &credential->permissions;

    for (size_t i = 0; i < permissions->count; i++)
        for (size_t j = 0; j < i; j++)
            if (strncmp(permissions->items[i], permissions->items[j],
                        strcspn(permissions->items[i], ":") + 1) == 0)
                return refuse(credential, "Permissions", "one permission is given two levels");

    set_default(&credential->url, "https://api.github.com");
    return check_form(credential,
                      &(Form){"Type=github-app",
                              "ClientID Installation Secret Repositories Permissions Variable Allow",
                              "URL Cookies HarmlessNames " MUTUAL_TLS});
}

static int verify_vault(Credential *credential) {
    static const Form child = {"a Vault child token (Type=vault without Path=)",
                               VAULT_NEEDS " Policies Allow", SWAPPED " Namespace Role Lifetime Expose"},
                      leased = {"a leased Vault secret without Expose=yes", VAULT_NEEDS " Path Field Allow",
                                SWAPPED " Namespace Expose"},
                      exposed = {"Expose=yes", VAULT_NEEDS " Path Field",
                                 "Allow Namespace Expose ExtraVariables " MUTUAL_TLS};

    if (credential->path)
        return check_form(credential, credential->expose ? &exposed : &leased);
    if (credential->expose)
        return refuse(credential, "Expose", "only a leased secret, named by Path=, is handed to the agent");
    if (strv_contains(&credential->policies, "root"))
        return refuse(credential, "Policies", "a run never gets a root token");

    if (!credential->lifetime)
        credential->lifetime = 5 * MINUTE;
    if (!credential->parameter)
        set_default(&credential->header, "X-Vault-Token");
    return check_form(credential, &child);
}

static int verify_aws_sts(Credential *credential) {
    int r = check_form(credential,
                       &(Form){"Type=aws-sts", "Region RoleARN Secret SessionPolicy Allow",
                               "AccessKeyID URL ExternalID Lifetime Cookies HarmlessNames " MUTUAL_TLS});
    if (r < 0)
        return r;
    if (!text_after(credential->role_arn, "arn:"))
        return refuse(credential, "RoleARN", "write it as arn:aws:iam::ACCOUNT:role/NAME");

    if (!credential->lifetime)
        credential->lifetime = 15 * MINUTE;
    if (credential->lifetime < 15 * MINUTE || credential->lifetime > MINUTE * 12 * 60)
        return refuse(credential, "Lifetime", "STS issues keys for 15min to 12h");
    if (!credential->url)
        credential->url = xasprintf("https://sts.%s.amazonaws.com%s", credential->region,
                                    text_after(credential->region, "cn-") ? ".cn" : "");
    return 0;
}

static int verify_exec(Credential *credential) {
    return check_form(
        credential, &(Form){"Type=exec", "Command Variable Allow", SWAPPED " Secret RevokeCommand Lifetime"});
}

static int verify_client_certificate(Credential *credential) {
    return check_form(credential, &(Form){"Type=client-certificate", "ClientCertificate Allow",
                                          "ClientKey Cookies HarmlessNames"});
}

static int verify_ssh_key(Credential *credential) {
    int r = check_form(credential, &(Form){"Type=ssh-key", "Secret User Allow", "HostKey"});
    return r < 0 ? r : ssh_credential_verify(credential);
}

static int verify_unset(Credential *credential) {
    return fail(EINVAL, "%s: [Credential %s] needs Type=", credential->origin, credential->name);
}

static const struct {
    const char *name;
    int (*verify)(Credential *credential);
} credential_types[CREDENTIAL_TYPES + 1] = {
    [CREDENTIAL_UNSET] = {"", verify_unset},
    [CREDENTIAL_STATIC] = {"static", verify_static},
    [CREDENTIAL_OAUTH2] = {"oauth2", verify_oauth2},
    [CREDENTIAL_JWT] = {"jwt", verify_jwt},
    [CREDENTIAL_GITHUB_APP] = {"github-app", verify_github_app},
    [CREDENTIAL_VAULT] = {"vault", verify_vault},
    [CREDENTIAL_AWS_STS] = {"aws-sts", verify_aws_sts},
    [CREDENTIAL_EXEC] = {"exec", verify_exec},
    [CREDENTIAL_CLIENT_CERTIFICATE] = {"client-certificate", verify_client_certificate},
    [CREDENTIAL_SSH_KEY] = {"ssh-key", verify_ssh_key},
};

const char *credential_type_name(CredentialType type) {
    return credential_types[type].name;
}

int credential_verify(Credential *credential) {
    int r = credential_types[credential->type].verify(credential);
    if (r >= 0)
        r = database_verify_credential(credential);
    if (r < 0)
        return r;

    if (credential->url && strchr(credential->url, '?'))
        return refuse(credential, "URL", "the base of an API has no query");
    if (credential->url && text_ends_with(credential->url, "/"))
        credential->url[strlen(credential->url) - 1] = 0;
    if (credential->header && credential->parameter)
        return refuse(credential, "Parameter", "a token has one place; remove this or Header=");
    if (credential->user && credential->parameter)
        return refuse(credential, "User", "it is part of a Basic header, and does not go with Parameter=");
    if (credential->client_key && !credential->client_certificate)
        return refuse(credential, "ClientKey", "it needs ClientCertificate=");
    if (!credential->parameter && credential_has_placeholder(credential) &&
        !credential_is_for_database(credential))
        set_default(&credential->header, "Authorization");
    const char *place = credential->parameter ?: credential->header;
    STRV_FOREACH (name, &credential->harmless_names)
        if (place && strcasecmp(name, place) == 0)
            return refuse(credential, "HarmlessNames", "it names the place of the credential's own token");

    for (size_t i = 0; i < credential->allow.count; i++) {
        const Rule *rule = &credential->allow.items[i];

        if (rule->scheme == SCHEME_HTTP)
            return fail(EINVAL, "%s: a token never travels unencrypted; use https://", rule->origin);
        if (scheme_is_tunnel(rule->scheme) && credential_is_proxied(credential))
            return fail(EINVAL,
                        "%s: a tunnel is not read, so no token can be put in it; use https://, postgres://, "
                        "or a leased Vault secret with Expose=yes",
                        rule->origin);
    }
    return 0;
}

void credential_variables(const Credential *credential, Strv *names) {
    if (credential->variable)
        strv_add(names, credential->variable);
    if (credential->type == CREDENTIAL_SSH_KEY)
        strv_add(names, SSH_VARIABLE);
    if (credential->type == CREDENTIAL_AWS_STS)
        strv_split(names, "AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_REGION AWS_DEFAULT_REGION");
    STRV_FOREACH (assignment, &credential->extra_variables)
        strv_take(names, xstrndup(assignment, strcspn(assignment, "=")));
}

static void advise(const Credential *credential, Strv *advice) {
    const char *origin = credential_key_origin(credential, "Type"), *name = credential->name;

    if (credential->type == CREDENTIAL_STATIC && !text_after(credential->secret, SECRET_OF_CALLER))
        strv_take(advice, xasprintf("%s: '%s' is a long-lived static key, which outlives the run; prefer a "
                                    "type that mints one for each run",
                                    origin, name));
    if (credential->refresh_token && credential->revoke_url)
        strv_take(advice, xasprintf("%s: many issuers revoke the refresh token of '%s' along with an access "
                                    "token; keep RevokeURL= only if this one does not",
                                    credential_key_origin(credential, "RevokeURL"), name));
    if (credential->type == CREDENTIAL_OAUTH2 && !credential->revoke_url && !credential->refresh_token)
        strv_take(advice,
                  xasprintf("%s: '%s' has no RevokeURL=, so its token outlives the run", origin, name));
    if (credential->type == CREDENTIAL_OAUTH2 && credential->scope.count == 0)
        strv_take(advice,
                  xasprintf("%s: '%s' has no Scope=, so it gets whatever the issuer grants", origin, name));
    if (credential->cookies)
        strv_take(
            advice,
            xasprintf("%s: '%s' lets cookies pass, so the agent can get a session that may outlive the run",
                      credential_key_origin(credential, "Cookies"), name));

    for (size_t i = 0; i < credential->allow.count; i++) {
        const Rule *rule = &credential->allow.items[i];

        if (rule->wildcard)
            strv_take(advice, xasprintf("%s: '%s' may be sent to any host below %s; name the hosts",
                                        rule->origin, name, rule->host));
        if (scheme_is_sql(rule->scheme) && !rule->ask && rule->conditions.count == 0)
            strv_take(advice, xasprintf("%s: '%s' may be used for every statement in %s; add sql.statement=",
                                        rule->origin, name, rule->text));
        else if (!scheme_is_tunnel(rule->scheme) && rule->methods.count == 0 && !rule->path && !rule->ask &&
                 rule->conditions.count == 0)
            strv_take(advice, xasprintf("%s: '%s' may be used for every method and path of %s; name those "
                                        "that the agent needs",
                                        rule->origin, name, rule->text));
    }
}

void credentials_advise(const Policy *policy, Strv *advice) {
    for (size_t i = 0; i < policy->credentials.count; i++)
        advise(&policy->credentials.items[i], advice);
}
