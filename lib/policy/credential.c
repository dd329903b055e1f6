#include "policy/credential.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "policy/policy.h"

static const char *const types[] = {
    [CREDENTIAL_UNSET] = "", [CREDENTIAL_STATIC] = "static", [CREDENTIAL_OAUTH2] = "oauth2"};

static int key_type(Policy *policy, const Setting *setting, void *field) {
    for (size_t i = 0; i < ELEMENTS(types); i++)
        if (streq(setting->value, types[i])) {
            *(CredentialType *)field = (CredentialType)i;
            return 0;
        }
    return fail(EINVAL, "'%s' is neither static nor oauth2", setting->value);
}

static int key_scope(Policy *policy, const Setting *setting, void *field) {
    char *scope = NULL;

    int r = *setting->value ? policy_expand_tenant(policy, setting, &scope) : 0;
    string_replace(field, scope);
    return r;
}

static const Key keys[] = {
    {"Type", key_type, offsetof(Credential, type)},
    {"Secret", key_string, offsetof(Credential, secret)},
    {"Variable", key_string, offsetof(Credential, variable)},
    {"Header", key_string, offsetof(Credential, header)},
    {"Allow", key_allow, offsetof(Credential, allow)},
    {"TokenURL", key_string, offsetof(Credential, token_url)},
    {"RevokeURL", key_string, offsetof(Credential, revoke_url)},
    {"ClientID", key_string, offsetof(Credential, client_id)},
    {"Scope", key_scope, offsetof(Credential, scope)},
    {NULL},
};

static void *open_section(Policy *policy, const Setting *setting) {
    CredentialList *list = &policy->credentials;

    for (size_t i = 0; i < list->count; i++)
        if (streq(list->items[i].name, setting->name))
            return &list->items[i];
    if (list->count == CREDENTIALS_MAX) {
        fail(E2BIG, "more than %d credentials", CREDENTIALS_MAX);
        return NULL;
    }

    Credential *credential = ARRAY_APPEND(list->items, list->count);
    credential->name = xstrdup(setting->name);
    credential->origin = xstrdup(setting->origin);
    return credential;
}

static int verify(Policy *policy) {
    for (size_t i = 0; i < policy->credentials.count; i++) {
        Credential *credential = &policy->credentials.items[i];

        if (!credential->type || !credential->secret || !credential->variable || credential->allow.count == 0)
            return fail(EINVAL,
                        "%s: [Credential %s] needs Type=, Secret=, Variable= and Allow=", credential->origin,
                        credential->name);
        if (!credential->header)
            credential->header = xstrdup("Authorization");
    }
    return 0;
}

static void describe(const Policy *policy, json_t *object) {
    for (size_t i = 0; i < policy->credentials.count; i++) {
        const Credential *credential = &policy->credentials.items[i];
        json_t *member = must(json_object());

        describe_string(member, "Type", types[credential->type]);
        describe_string(member, "TokenURL", credential->token_url);
        describe_string(member, "RevokeURL", credential->revoke_url);
        describe_string(member, "ClientID", credential->client_id);
        describe_string(member, "Secret", credential->secret);
        describe_string(member, "Scope", credential->scope);
        describe_string(member, "Variable", credential->variable);
        describe_string(member, "Header", credential->header);
        describe_rules(member, "Allow", &credential->allow);
        json_object_set_new(object, credential->name, member);
    }
}

static void clear(Policy *policy) {
    for (size_t i = 0; i < policy->credentials.count; i++) {
        Credential *credential = &policy->credentials.items[i];

        free(credential->name);
        free(credential->origin);
        free(credential->secret);
        free(credential->variable);
        free(credential->header);
        rule_list_clear(&credential->allow);
        free(credential->token_url);
        free(credential->revoke_url);
        free(credential->client_id);
        free(credential->scope);
    }
    free(policy->credentials.items);
}

const Section credential_section = {
    .name = "Credential",
    .named = true,
    .keys = keys,
    .open = open_section,
    .verify = verify,
    .describe = describe,
    .clear = clear,
};
