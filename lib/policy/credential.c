/* The keys of [Credential NAME], each checked by itself. credential-types.c checks them together. */

#include "policy/credential.h"

#include <ctype.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "policy/database.h"
#include "policy/lint.h"
#include "policy/policy.h"
#include "policy/ssh.h"

#define ALPHANUMERIC ASCII_LETTERS ASCII_DIGITS
#define WORDS_MAX 500 /* GitHub's limit on repositories */
#define VALUE_MAX 8192

static const char *const grants[] = {"client-credentials", "jwt-bearer", "token-exchange", "refresh-token",
                                     NULL};
static const char *const client_auths[] = {"basic", "post", "private-key-jwt", "tls", "none", NULL};
static const char *const algorithms[] = {"RS256", "RS384", "RS512", "PS256", "PS384", "PS512",
                                         "ES256", "ES384", "ES512", "EdDSA", NULL};

/* An empty value is the first choice. */
static int choose(const char *value, const char *const *choices, unsigned *ret) {
    CLEANUP(strv_clear) Strv names = {0};

    for (unsigned i = 0; choices[i]; i++) {
        if (!*value || streq(value, choices[i])) {
            *ret = i;
            return 0;
        }
        if (*choices[i])
            strv_add(&names, choices[i]);
    }
    AUTO_FREE char *list = strv_join(&names, ", ");
    return fail(EINVAL, "'%s' is not one of %s", value, list);
}

static int key_type(Policy *policy, const Setting *setting, void *field) {
    const char *names[CREDENTIAL_TYPES + 1];

    for (CredentialType type = 0; type <= CREDENTIAL_TYPES; type++)
        names[type] = credential_type_name(type);
    return choose(setting->value, names, field);
}

static int key_grant(Policy *policy, const Setting *setting, void *field) {
    return choose(setting->value, grants, field);
}

static int key_client_auth(Policy *policy, const Setting *setting, void *field) {
    return choose(setting->value, client_auths, field);
}

static int key_algorithm(Policy *policy, const Setting *setting, void *field) {
    int r = choose(setting->value, algorithms, &(unsigned){0});
    return r < 0 ? r : key_string(policy, setting, field);
}

static int key_lifetime(Policy *policy, const Setting *setting, void *field) {
    uint64_t *lifetime = field;

    int r = parse_duration(*setting->value ? setting->value : "0", lifetime);
    if (r < 0 || !*setting->value)
        return r;
    if (*lifetime < 2 * USEC_PER_SEC || *lifetime > USEC_PER_SEC * 24 * 3600 || *lifetime % USEC_PER_SEC)
        return fail(ERANGE, "'%s' is not a whole number of seconds from 2s to 24h", setting->value);
    return 0;
}

/* Replaces the variables in `length` bytes of `text`, which is part of the setting's value. */
static int expand_part(Policy *policy, const Setting *setting, const char *text, size_t length,
                       Quoting quoting, char **ret) {
    AUTO_FREE char *value = xstrndup(text, length);

    if (strlen(setting->value) > VALUE_MAX)
        return fail(E2BIG, "longer than %d bytes", VALUE_MAX);
    if (strstr(value, "$TENANT"))
        return fail(EINVAL, "write $TENANT as ${TENANT}");
    STRV_FOREACH (name, &policy->parameters) {
        AUTO_FREE char *bare = xasprintf("$%s", name);
        if (strstr(value, bare))
            return fail(EINVAL, "write %s as ${%s}", bare, name);
    }
    return policy_expand(policy, setting, value, quoting, ret);
}

/* One value, in which variables may stand. */
static int expand_value(Policy *policy, const Setting *setting, Quoting quoting, char **field) {
    size_t length = strlen(setting->value);
    char *text = NULL;

    int r = length > 0 ? expand_part(policy, setting, setting->value, length, quoting, &text) : 0;
    string_replace(field, text);
    return r;
}

static int key_text(Policy *policy, const Setting *setting, void *field) {
    return expand_value(policy, setting, QUOTING_NONE, field);
}

/* A name whose parts have a meaning, such as an ARN. */
static int key_identifier(Policy *policy, const Setting *setting, void *field) {
    return expand_value(policy, setting, QUOTING_PLAIN, field);
}

static int text_of(Policy *policy, const Setting *setting, char **field, const char *characters,
                   const char *what) {
    int r = key_identifier(policy, setting, field);
    if (r >= 0 && *field && !text_only(*field, characters))
        return fail(EINVAL, "'%s' is not %s", setting->value, what);
    return r;
}

static int key_name(Policy *policy, const Setting *setting, void *field) {
    return text_of(policy, setting, field, ALPHANUMERIC "-_.", "a name of letters, digits, '-', '_' and '.'");
}

static int key_number(Policy *policy, const Setting *setting, void *field) {
    return text_of(policy, setting, field, ASCII_DIGITS, "a number");
}

static int key_vault_path(Policy *policy, const Setting *setting, void *field) {
    char **path = field;

    int r = text_of(policy, setting, path, ALPHANUMERIC "-_./", "a path such as database/creds/reader");
    if (r >= 0 && *path && (**path == '/' || text_after(*path, "v1/") || strstr(*path, "..")))
        return fail(EINVAL, "write the path as Vault's command does: no leading / or v1/, and no '..'");
    return r;
}

static bool has_only_variables(const char *text) {
    while (text_after(text, "${") && strchr(text, '}'))
        text = strchr(text, '}') + 1;
    return !*text;
}

/* No message repeats the value, in case someone has pasted the secret itself. */
static int key_secret(Policy *policy, const Setting *setting, void *field) {
    char **secret = field;

    const char *given = text_after(setting->value, SECRET_OF_CALLER);
    if (given)
        return name_is_valid(given)
                   ? key_string(policy, setting, field)
                   : fail(EINVAL, "write " SECRET_OF_CALLER "NAME, with a name of " NAME_RULE);

    int r = key_identifier(policy, setting, secret);
    if (r < 0 || !*secret)
        return r;
    if (text_after(*secret, SECRET_OF_USER))
        return name_is_valid(*secret + strlen(SECRET_OF_USER))
                   ? 0
                   : fail(EINVAL, "write " SECRET_OF_USER "NAME, with a name of " NAME_RULE);
    if (**secret == '/') {
        AUTO_FREE char *path = TAKE(*secret);
        return setting_path(setting, path, secret);
    }
    if (has_only_variables(setting->value))
        return fail(EINVAL,
                    "the caller could name any secret of this host; add a prefix, as in api-${TENANT}");
    if (**secret == '.' || strlen(*secret) > 200 || !text_only(*secret, ALPHANUMERIC "-_.@"))
        return fail(EINVAL, "give the name of a file in /etc/credstore.encrypted or /etc/credstore, or an "
                            "absolute path; never the secret itself");
    return 0;
}

static int key_variable(Policy *policy, const Setting *setting, void *field) {
    if (*setting->value && !variable_name_is_valid(setting->value))
        return fail(EINVAL, "'%s' is not the name of a variable", setting->value);
    return key_string(policy, setting, field);
}

static int key_header(Policy *policy, const Setting *setting, void *field) {
    static const char *const reserved[] = {
        "Host",    "Connection", "Content-Length", "Transfer-Encoding",   "TE",    "Trailer",
        "Upgrade", "Expect",     "Keep-Alive",     "Proxy-Authorization", "Cookie"};

    for (size_t i = 0; i < ELEMENTS(reserved); i++)
        if (strcasecmp(setting->value, reserved[i]) == 0)
            return fail(EINVAL, "%s cannot carry a token", reserved[i]);
    return text_of(policy, setting, field, ALPHANUMERIC "-_", "a header's name, such as X-Api-Key");
}

static int key_url(Policy *policy, const Setting *setting, void *field) {
    char **url = field;

    int r = expand_value(policy, setting, QUOTING_URL, url);
    if (r < 0 || !*url)
        return r;
    if (strncasecmp(*url, "https://", 8) != 0)
        return fail(EINVAL, "the URL must start with https://; secrets never travel unencrypted");

    /* As written, so that a tenant in the host shows. */
    const char *authority = strchr(setting->value, '/') + strlen("//");
    AUTO_FREE char *host = xstrndup(authority, strcspn(authority, "/?"));
    if (strchr(host, '@'))
        return fail(EINVAL, "a URL holds no user name or password; use Secret=");
    if (strchr(host, '$'))
        return fail(EINVAL, "${TENANT} can stand only in the path");

    char *port = strchr(strchr(host, ']') ? strchr(host, ']') : host, ':');
    if (port) {
        *port++ = 0;
        if (parse_number(port, 1, UINT16_MAX, &(uint64_t){0}) < 0)
            return fail_context(EINVAL, "the port");
    }
    if (!*host || !text_only(host, *host == '[' ? "[]:.abcdefABCDEF" ASCII_DIGITS : ALPHANUMERIC "-_."))
        return fail(EINVAL, "'%s' is not a host name", host);
    if (!text_only(*url, ALPHANUMERIC "-._~:/?[]@!$&'()*+,;=%"))
        return fail(EINVAL, "'%s' has a character that must be percent-encoded", *url);
    return 0;
}

char *issuer_host(const char *url) {
    const char *authority = url + strlen("https://");
    bool is_ipv6 = *authority == '[';
    char *host = xstrndup(authority + is_ipv6, strcspn(authority + is_ipv6, is_ipv6 ? "]" : ":/?"));

    host_name_normalise(host);
    return host;
}

/* IAM has variables of its own: ${SERVICE:KEY}, and ${*}, ${?} and ${$} for those characters. */
static const char *find_iam_variable(const char *text) {
    for (; (text = strstr(text, "${")); text++) {
        const char *name = text + strlen("${");

        if (text_after(name, "*}") || text_after(name, "?}") || text_after(name, "$}"))
            return text;
        if (name[strcspn(name, ":}\"")] == ':' && !text_after(name, "TENANT"))
            return text;
    }
    return NULL;
}

static int expand_session_policy(Policy *policy, const Setting *setting, char **ret) {
    CLEANUP(strv_clear) Strv parts = {0};

    for (const char *text = setting->value; text;) {
        const char *variable = find_iam_variable(text);
        char *part = NULL;

        int r = expand_part(policy, setting, text, variable ? (size_t)(variable - text) : strlen(text),
                            QUOTING_PLAIN, &part);
        if (r < 0)
            return r;
        strv_take(&parts, part);
        text = variable ? variable + strlen("${") : NULL;
    }
    *ret = strv_join(&parts, "${");
    return 0;
}

static int key_session_policy(Policy *policy, const Setting *setting, void *field) {
    AUTO_JSON json_t *document = NULL;
    AUTO_FREE char *expanded = NULL;
    char **text = field;

    string_replace(text, NULL);
    if (!*setting->value)
        return 0;
    int r = expand_session_policy(policy, setting, &expanded);
    if (r < 0 || (r = json_parse(expanded, strlen(expanded), &document)) < 0)
        return r;
    if (!json_object_get(document, "Statement"))
        return fail(EINVAL, "an IAM policy is an object with a \"Statement\"");

    /* A denial would then match nothing. */
    const char *version = json_get_string(document, "Version");
    if (find_iam_variable(expanded) && !(version && streq(version, "2012-10-17")))
        return fail(EINVAL, "without \"Version\": \"2012-10-17\", IAM reads its variables as plain text");
    *text = json_format(document);
    return strlen(*text) > 2048 ? fail(E2BIG, "STS takes at most 2048 characters") : 0;
}

/* Words in which variables may stand. */
static int split_words(Policy *policy, const Setting *setting, Strv *words) {
    AUTO_FREE char *text = NULL;

    int r = expand_part(policy, setting, setting->value, strlen(setting->value), QUOTING_PLAIN, &text);
    return r < 0 ? r : strv_split(words, text);
}

/* They add up, and `check` sees each one. */
static int add_words(Policy *policy, const Setting *setting, Strv *list, int (*check)(const char *word)) {
    CLEANUP(strv_clear) Strv words = {0};

    if (!*setting->value)
        strv_clear(list);
    int r = split_words(policy, setting, &words);
    if (r < 0)
        return r;

    STRV_FOREACH (word, &words) {
        if ((r = check(word)) < 0)
            return r;
        if (strv_contains(list, word))
            continue;
        if (list->count == WORDS_MAX)
            return fail(E2BIG, "more than %d words", WORDS_MAX);
        strv_add(list, word);
    }
    return 0;
}

static int check_scope(const char *word) {
    if (!*word || !text_only(word, ALPHANUMERIC "!#$%&'()*+,-./:;<=>?@[]^_`{|}~"))
        return fail(EINVAL, "'%s' is not a scope; separate scopes with spaces", word);
    return 0;
}

static int check_name(const char *word) {
    if (strchr(word, '/'))
        return fail(EINVAL, "write '%s' without the part up to the slash", word);
    if (!*word || !text_only(word, ALPHANUMERIC "-_."))
        return fail(EINVAL, "'%s' is not a name; separate names with spaces", word);
    return 0;
}

static int check_permission(const char *word) {
    const char *level = word + strspn(word, "abcdefghijklmnopqrstuvwxyz_");

    if (level == word || (!streq(level, ":read") && !streq(level, ":write") && !streq(level, ":admin")))
        return fail(EINVAL, "'%s' is not NAME:read, NAME:write or NAME:admin", word);
    return 0;
}

static int check_assignment(const char *word) {
    AUTO_FREE char *name = xstrndup(word, strcspn(word, "="));

    if (!variable_name_is_valid(name) || strlen(word) < strlen(name) + 2)
        return fail(EINVAL, "'%s' is not VARIABLE=FIELD", word);
    return 0;
}

static int check_harmless_name(const char *word) {
    if (strcasecmp(word, "Authorization") == 0)
        return fail(EINVAL, "Authorization holds a key on every server");
    if (!*word || !text_only(word, ALPHANUMERIC "-_.$[]:"))
        return fail(EINVAL, "'%s' is not the name of a header or parameter; separate names with spaces",
                    word);
    return 0;
}

static int key_harmless_names(Policy *policy, const Setting *setting, void *field) {
    return add_words(policy, setting, field, check_harmless_name);
}

static int key_scopes(Policy *policy, const Setting *setting, void *field) {
    return add_words(policy, setting, field, check_scope);
}

/* Vault reads "Root" as "root". */
static int key_policies(Policy *policy, const Setting *setting, void *field) {
    Strv *policies = field;

    int r = key_scopes(policy, setting, policies);
    for (size_t i = 0; i < policies->count; i++)
        for (char *c = policies->items[i]; *c; c++)
            *c = (char)tolower((unsigned char)*c);
    return r;
}

static int key_names(Policy *policy, const Setting *setting, void *field) {
    return add_words(policy, setting, field, check_name);
}

static int key_permissions(Policy *policy, const Setting *setting, void *field) {
    return add_words(policy, setting, field, check_permission);
}

static int key_assignments(Policy *policy, const Setting *setting, void *field) {
    return add_words(policy, setting, field, check_assignment);
}

static int key_settings(Policy *policy, const Setting *setting, void *field) {
    return add_words(policy, setting, field, database_check_assignment);
}

static int key_command(Policy *policy, const Setting *setting, void *field) {
    Strv *command = field;

    strv_clear(command);
    int r = split_words(policy, setting, command);
    if (r < 0 || !*setting->value)
        return r;
    if (command->count == 0 || command->items[0][0] != '/')
        return fail(EINVAL, "name the program by its absolute path");
    return 0;
}

/* What a key's field holds, for describing and freeing it. */
typedef enum Kind {
    OTHER,
    STRING,
    WORDS,
} Kind;

/* How a key's value is written. */
#define SINGLE .single = true, .lint = lint_text
#define LIST .lint = lint_list
#define ARGUMENTS .lint = lint_words
#define VERBATIM .lint = NULL

#define KEYS(X)                                                                                              \
    X("Type", key_type, type, OTHER, SINGLE)                                                                 \
    X("URL", key_url, url, STRING, SINGLE)                                                                   \
    X("TokenURL", key_url, token_url, STRING, SINGLE)                                                        \
    X("RevokeURL", key_url, revoke_url, STRING, SINGLE)                                                      \
    X("Grant", key_grant, grant, OTHER, SINGLE)                                                              \
    X("ClientAuth", key_client_auth, client_auth, OTHER, SINGLE)                                             \
    X("ClientID", key_text, client_id, STRING, SINGLE)                                                       \
    X("AccessKeyID", key_name, access_key_id, STRING, SINGLE)                                                \
    X("Secret", key_secret, secret, STRING, SINGLE)                                                          \
    X("RefreshToken", key_secret, refresh_token, STRING, SINGLE)                                             \
    X("ClientCertificate", key_secret, client_certificate, STRING, SINGLE)                                   \
    X("ClientKey", key_secret, client_key, STRING, SINGLE)                                                   \
    X("KeyID", key_text, key_id, STRING, SINGLE)                                                             \
    X("Algorithm", key_algorithm, algorithm, STRING, SINGLE)                                                 \
    X("AssertionAudience", key_text, assertion_audience, STRING, SINGLE)                                     \
    X("SubjectToken", key_secret, subject_token, STRING, SINGLE)                                             \
    X("SubjectTokenType", key_text, subject_token_type, STRING, SINGLE)                                      \
    X("Issuer", key_text, issuer, STRING, SINGLE)                                                            \
    X("Subject", key_text, subject, STRING, SINGLE)                                                          \
    X("Audience", key_text, audience, STRING, SINGLE)                                                        \
    X("Resource", key_text, resource, STRING, SINGLE)                                                        \
    X("Scope", key_scopes, scope, WORDS, LIST)                                                               \
    X("ImpliedScope", key_scopes, implied_scope, WORDS, LIST)                                                \
    X("Installation", key_number, installation, STRING, SINGLE)                                              \
    X("Repositories", key_names, repositories, WORDS, LIST)                                                  \
    X("Permissions", key_permissions, permissions, WORDS, LIST)                                              \
    X("Namespace", key_vault_path, namespace, STRING, SINGLE)                                                \
    X("Role", key_name, role, STRING, SINGLE)                                                                \
    X("Policies", key_policies, policies, WORDS, LIST)                                                       \
    X("Path", key_vault_path, path, STRING, SINGLE)                                                          \
    X("Field", key_name, field, STRING, SINGLE)                                                              \
    X("Expose", key_boolean, expose, OTHER, SINGLE)                                                          \
    X("ExtraVariables", key_assignments, extra_variables, WORDS, LIST)                                       \
    X("Region", key_name, region, STRING, SINGLE)                                                            \
    X("RoleARN", key_identifier, role_arn, STRING, SINGLE)                                                   \
    X("ExternalID", key_text, external_id, STRING, SINGLE)                                                   \
    X("SessionPolicy", key_session_policy, session_policy, STRING, VERBATIM)                                 \
    X("Command", key_command, command, WORDS, ARGUMENTS)                                                     \
    X("RevokeCommand", key_command, revoke_command, WORDS, ARGUMENTS)                                        \
    X("HostKey", key_host_key, host_keys, WORDS, VERBATIM)                                                   \
    X("Lifetime", key_lifetime, lifetime, OTHER, SINGLE)                                                     \
    X("Variable", key_variable, variable, STRING, SINGLE)                                                    \
    X("PlaceholderSuffix", key_name, placeholder_suffix, STRING, SINGLE)                                     \
    X("Cookies", key_boolean, cookies, OTHER, SINGLE)                                                        \
    X("HarmlessNames", key_harmless_names, harmless_names, WORDS, LIST)                                      \
    X("Header", key_header, header, STRING, SINGLE)                                                          \
    X("Parameter", key_name, parameter, STRING, SINGLE)                                                      \
    X("User", key_text, user, STRING, SINGLE)                                                                \
    X("Settings", key_settings, settings, WORDS, ARGUMENTS)                                                  \
    X("RowsMax", key_rows_max, rows_max, OTHER, SINGLE)                                                      \
    X("Allow", key_allow, allow, OTHER, VERBATIM)                                                            \
    X("Ask", key_ask, allow, OTHER, VERBATIM)

#define AS_KEY(name, parse, field, kind, syntax) {name, parse, offsetof(Credential, field), syntax},
#define AS_KIND(name, parse, field, kind, syntax) kind,
static const Key keys[] = {KEYS(AS_KEY){NULL}};
static const Kind kinds[] = {KEYS(AS_KIND)};

static Credential *add_credential(CredentialList *list, const Setting *setting) {
    if (list->count == CREDENTIALS_MAX) {
        fail(E2BIG, "more than %d credentials", CREDENTIALS_MAX);
        return NULL;
    }

    Credential *credential = ARRAY_APPEND(list->items, list->count);
    credential->name = xstrdup(setting->name);
    credential->origin = xstrdup(setting->origin);
    credential->origins = must(json_object());
    return credential;
}

/* Whether both are FILE:LINE in one file, in this order. A file that is included twice repeats its lines. */
static bool is_further_down(const char *origin, const char *earlier) {
    const char *colon = strrchr(origin, ':');
    if (!colon)
        return false;

    size_t length = (size_t)(colon + 1 - origin);
    return strncmp(origin, earlier, length) == 0 &&
           strtoul(colon + 1, NULL, 10) > strtoul(earlier + length, NULL, 10);
}

/* A later line replaces an earlier one. Within one file, that is no override but a mistake for these keys:
 * they look as if they added up, or, for Type=, two credentials got one name and would share their hosts. */
static int check_repeat(const Credential *credential, const Setting *setting) {
    static const char *const single[] = {"Type",      "Audience",      "AssertionAudience",
                                         "Resource",  "SessionPolicy", "Header",
                                         "Parameter", "Field",         "RevokeCommand"};
    const char *earlier = credential_key_origin(credential, setting->key);

    if (!earlier || !is_further_down(setting->origin, earlier))
        return 0;
    for (size_t i = 0; i < ELEMENTS(single); i++)
        if (streq(setting->key, single[i]))
            return fail(EINVAL, "[Credential %s] takes one %s=, and has it from %s", credential->name,
                        setting->key, earlier);
    return 0;
}

static void *open_section(Policy *policy, const Setting *setting) {
    CredentialList *list = &policy->credentials;
    size_t i = 0;

    while (i < list->count && !streq(list->items[i].name, setting->name))
        i++;
    Credential *credential = i < list->count ? &list->items[i] : add_credential(list, setting);
    if (!credential || !setting->key)
        return credential;

    /* Every type needs rules, of either kind. */
    const char *key = streq(setting->key, "Ask") ? "Allow" : setting->key;
    AUTO_FREE char *value = text_unquote(setting->value);
    if (!*value)
        json_object_del(credential->origins, key);
    else if (check_repeat(credential, setting) >= 0)
        json_put_string(credential->origins, key, setting->origin);
    else
        return NULL;
    return credential;
}

const char *credential_key_origin(const Credential *credential, const char *key) {
    return json_get_string(credential->origins, key);
}

static int verify(Policy *policy) {
    AUTO_JSON json_t *setters = must(json_object());
    size_t n_ssh_keys = 0;

    for (size_t i = 0; i < policy->credentials.count; i++) {
        Credential *credential = &policy->credentials.items[i];
        CLEANUP(strv_clear) Strv names = {0};

        int r = credential_verify(credential);
        if (r < 0)
            return r;

        /* They share one socket. */
        if (credential->type == CREDENTIAL_SSH_KEY && n_ssh_keys++ > 0)
            continue;
        const char *origin = credential_key_origin(credential, credential->variable ? "Variable" : "Type");
        credential_variables(credential, &names);
        STRV_FOREACH (name, &names) {
            if (json_object_get(setters, name))
                return fail(EINVAL, "%s: the variable %s is already set by %s", origin, name,
                            json_get_string(setters, name));
            json_put_string(setters, name, origin);
        }
    }
    return 0;
}

static void describe(const Policy *policy, json_t *object) {
    for (size_t i = 0; i < policy->credentials.count; i++) {
        const Credential *credential = &policy->credentials.items[i];
        json_t *member = must(json_object());

        describe_string(member, "Type", credential_type_name(credential->type));
        if (credential->type == CREDENTIAL_OAUTH2)
            describe_string(member, "Grant", grants[credential->grant]);
        if (credential->type == CREDENTIAL_OAUTH2 && credential->grant != GRANT_JWT_BEARER)
            describe_string(member, "ClientAuth", client_auths[credential->client_auth]);
        for (size_t k = 0; k < ELEMENTS(kinds); k++) {
            const void *field = (const char *)credential + keys[k].offset;
            if (kinds[k] == STRING)
                describe_string(member, keys[k].name, *(char *const *)field);
            else if (kinds[k] == WORDS)
                describe_words(member, keys[k].name, field);
        }
        describe_string(member, "Expose", credential->expose ? "yes" : NULL);
        describe_string(member, "Cookies", credential->cookies ? "yes" : NULL);
        if (credential->lifetime)
            describe_string(member, "Lifetime", format_duration(credential->lifetime).text);
        if (credential->rows_max)
            describe_string(member, "RowsMax", format_number(credential->rows_max).text);
        describe_rules(member, "Allow", &credential->allow);
        describe_rules(member, "Ask", &credential->allow);
        json_object_set_new(object, credential->name, member);
    }
}

static void clear(Policy *policy) {
    for (size_t i = 0; i < policy->credentials.count; i++) {
        Credential *credential = &policy->credentials.items[i];

        for (size_t k = 0; k < ELEMENTS(kinds); k++) {
            void *field = (char *)credential + keys[k].offset;
            if (kinds[k] == STRING)
                freep(field);
            else if (kinds[k] == WORDS)
                strv_clear(field);
        }
        rule_list_clear(&credential->allow);
        json_decref(credential->origins);
        free(credential->name);
        free(credential->origin);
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
