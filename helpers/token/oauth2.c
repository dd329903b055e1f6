/* OAuth 2.0: client credentials (RFC 6749), JWT assertions (RFC 7523), token exchange (RFC 8693) and
 * revocation (RFC 7009). */

#include <strings.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "credentials/encoding.h"
#include "credentials/jose.h"
#include "http.h"

#define URN "urn:ietf:params:oauth:"
#define ASSERTION_LIFETIME (120 * USEC_PER_SEC)

static const char *either(const char *first, const char *second) {
    return first ? first : second;
}

/* The secret is a PEM key, or the JSON file of a Google service account, which also names the client. */
static int add_assertion(Minter *minter, const char *name, const char *scope, Strv *form) {
    const Credential *credential = minter->credential;
    AUTO_JSON json_t *account = NULL, *claims = claims_new(ASSERTION_LIFETIME);
    char *assertion;

    json_parse(minter->secret, strlen(minter->secret), &account);
    const char *client = either(credential->client_id, json_get_string(account, "client_email"));
    if (!client)
        return fail(EINVAL, "ClientID= is needed, unless the secret is a service account's JSON file");

    json_put_string(claims, "iss", client);
    json_put_string(claims, "sub", either(credential->subject, client));
    json_put_string(claims, "aud", credential->token_url);
    /* Google reads the scope here alone. */
    describe_string(claims, "scope", scope);
    int r =
        jose_sign(either(json_get_string(account, "private_key"), minter->secret),
                  either(credential->key_id, json_get_string(account, "private_key_id")), claims, &assertion);
    if (r >= 0)
        form_add(form, name, minter_hide(minter, assertion));
    return r;
}

static int call(Minter *minter, const char *url, Strv *form, HttpReply *reply) {
    const Credential *credential = minter->credential;
    HttpRequest request = {.url = url, .headers = {"Accept: application/json"}, .form = form};
    AUTO_FREE char *authorization = NULL;

    if (credential->grant == GRANT_JWT_BEARER)
        return http_call(minter, &request, reply);

    if (credential->client_auth == CLIENT_AUTH_BASIC) {
        AUTO_FREE char *user = percent_encode(credential->client_id, "");
        AUTO_FREE char *password = percent_encode(minter->secret, ""),
                       *pair = xasprintf("%s:%s", user, password);

        authorization = xasprintf("Authorization: Basic %s", minter_hide(minter, base64_encode(pair)));
        request.headers[1] = authorization;
    } else
        form_add(form, "client_id", credential->client_id);

    if (credential->client_auth == CLIENT_AUTH_POST)
        form_add(form, "client_secret", minter->secret);
    if (credential->client_auth == CLIENT_AUTH_PRIVATE_KEY_JWT) {
        form_add(form, "client_assertion_type", URN "client-assertion-type:jwt-bearer");
        int r = add_assertion(minter, "client_assertion", NULL, form);
        if (r < 0)
            return r;
    }
    return http_call(minter, &request, reply);
}

static int add_grant(Minter *minter, Strv *form) {
    static const char *const grant_types[] = {
        [GRANT_CLIENT_CREDENTIALS] = "client_credentials",
        [GRANT_JWT_BEARER] = URN "grant-type:jwt-bearer",
        [GRANT_TOKEN_EXCHANGE] = URN "grant-type:token-exchange",
    };
    const Credential *credential = minter->credential;
    AUTO_FREE char *scope = credential->scope.count > 0 ? strv_join(&credential->scope, " ") : NULL;

    form_add(form, "grant_type", grant_types[credential->grant]);
    form_add(form, "scope", scope);
    form_add(form, "audience", credential->audience);
    form_add(form, "resource", credential->resource);
    if (credential->grant == GRANT_TOKEN_EXCHANGE) {
        form_add(form, "subject_token", minter->subject_token);
        form_add(form, "subject_token_type", credential->subject_token_type);
        form_add(form, "requested_token_type", URN "token-type:access_token");
    }
    return credential->grant == GRANT_JWT_BEARER ? add_assertion(minter, "assertion", scope, form) : 0;
}

/* A reply without a scope grants what was asked for. Some issuers send a list. */
static int check_scope(const Credential *credential, const json_t *scope, Token *token) {
    CLEANUP(strv_clear) Strv granted = {0};
    AUTO_FREE char *text = xstrdup(either(json_string_value(scope), ""));

    strv_from_json(&granted, scope);
    for (char *state, *word = strtok_r(text, " ", &state); word; word = strtok_r(NULL, " ", &state))
        strv_add(&granted, word);
    token->scope = strv_join(granted.count > 0 ? &granted : &credential->scope, " ");

    if (scope && !json_is_string(scope) && !json_is_array(scope) && !json_is_null(scope))
        return fail(EBADMSG, "the issuer's reply has a scope that is not text");
    if (credential->scope.count > 0 &&
        check_not_wider("scope", &granted, &credential->scope, &credential->implied_scope) < 0)
        return fail(
            EPERM, "%s; if it always does and that is harmless, name it in ImpliedScope=", failure_message());
    return 0;
}

static int mint(Minter *minter, Token *token) {
    const Credential *credential = minter->credential;
    CLEANUP(http_reply_clear) HttpReply reply = {0};
    CLEANUP(strv_clear) Strv form = {0};

    int r = add_grant(minter, &form);
    if (r < 0 || (r = call(minter, credential->token_url, &form, &reply)) < 0)
        return r;

    const char *text = json_get_string(reply.json, "access_token");
    if (!text)
        return fail(EBADMSG, "the issuer's reply has no access_token; is TokenURL= right?");
    token->text = xstrdup(text);
    if (credential->revoke_url)
        token->handle = xstrdup(text);

    if (strcasecmp(either(json_get_string(reply.json, "token_type"), ""), "DPoP") == 0)
        return fail(EBADMSG, "the issuer sent a DPoP token; only bearer tokens can be swapped");
    r = lifetime_from_seconds(json_object_get(reply.json, "expires_in"), &token->lifetime);
    return r < 0 ? r : check_scope(credential, json_object_get(reply.json, "scope"), token);
}

static int revoke_token(Minter *minter, const char *handle) {
    CLEANUP(http_reply_clear) HttpReply reply = {0};
    CLEANUP(strv_clear) Strv form = {0};

    form_add(&form, "token", handle);
    form_add(&form, "token_type_hint", "access_token");
    int r = call(minter, minter->credential->revoke_url, &form, &reply);
    /* Google's answer for a token that is dead already. */
    return reply.status == 400 && streq(either(json_get_string(reply.json, "error"), ""), "invalid_token")
               ? 0
               : r;
}

const Issuer oauth2_issuer = {.mint = mint, .revoke = revoke_token};
