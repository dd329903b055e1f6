/* Holds the run's tokens, and puts them into requests. Only credentials_inject() changes a request, so one
 * that is refused or held is left as it came. */

#include "swap/credentials.h"

#include <poll.h>
#include <stdarg.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "credentials/encoding.h"
#include "credentials/keys.h"
#include "policy/database.h"
#include "swap/reply.h"
#include "swap/sigv4.h"
#include "swap/swap.h"

/* A token is renewed when half its life is over, so older ones than these have expired. */
#define GENERATIONS 3
/* A key that was rotated out may still work. So many of each credential stay scrubbed beyond those. */
#define ROTATED_MAX 32
#define FETCH_TIMEOUT_MSEC 30000

typedef struct StoredToken {
    char *text, *key_id, *session, *user;
    uint64_t deadline;
} StoredToken;

typedef struct Slot {
    const Credential *credential;
    char *placeholder;                             /* NULL until the first token */
    StoredToken tokens[GENERATIONS + ROTATED_MAX]; /* newest first */
    ClientCertificate *certificate;
    /* Connections are told apart by a certificate's address, so those that were rotated out are kept. */
    ClientCertificate **rotated;
    size_t n_rotated;
} Slot;

struct Credentials {
    const Policy *policy;
    Slot slots[CREDENTIALS_MAX];
    size_t n_slots;
    Scrubber *scrubber;
    Strv placeholders;
    Strv joint_names; /* of credentials that have shared a request */
};

Credentials *credentials_new(const Policy *policy) {
    Credentials *credentials = xcalloc(1, sizeof(*credentials));

    credentials->policy = policy;
    for (size_t i = 0; i < policy->credentials.count; i++)
        if (credential_is_proxied(&policy->credentials.items[i]))
            credentials->slots[credentials->n_slots++].credential = &policy->credentials.items[i];
    if (credentials->n_slots > 0)
        credentials->scrubber = scrubber_new();
    return credentials;
}

static void stored_token_clear(StoredToken *token) {
    wipe(token->text);
    wipe(token->session);
    free(token->key_id);
    free(token->user);
}

void credentials_free(Credentials *credentials) {
    if (!credentials)
        return;
    for (size_t i = 0; i < credentials->n_slots; i++) {
        for (size_t age = 0; age < GENERATIONS + ROTATED_MAX; age++)
            stored_token_clear(&credentials->slots[i].tokens[age]);
        free(credentials->slots[i].placeholder);
        client_certificate_free(credentials->slots[i].certificate);
        for (size_t j = 0; j < credentials->slots[i].n_rotated; j++)
            client_certificate_free(credentials->slots[i].rotated[j]);
        free((void *)credentials->slots[i].rotated);
    }
    scrubber_free(credentials->scrubber);
    strv_clear(&credentials->placeholders);
    strv_clear(&credentials->joint_names);
    free(credentials);
}

static void reload_scrubber(Credentials *credentials) {
    scrubber_reset(credentials->scrubber);
    for (const Slot *slot = credentials->slots; slot < credentials->slots + credentials->n_slots; slot++)
        for (const StoredToken *token = slot->tokens;
             token < slot->tokens + ELEMENTS(slot->tokens) && token->text; token++) {
            scrubber_add(credentials->scrubber, token->text, slot->placeholder);
            if (token->session)
                scrubber_add(credentials->scrubber, token->session, slot->placeholder);
        }
}

static bool is_usable(const char *text) {
    return text && strlen(text) >= TOKEN_LENGTH_MIN && text_is_printable(text);
}

static int store_certificate(Slot *slot, const TokenUpdate *update) {
    ClientCertificate *certificate = NULL;

    if (!update->private_key)
        return fail(EBADMSG, "the token helper sent an unusable certificate");
    int r = client_certificate_parse(update->certificate, update->private_key, &certificate);
    if (r < 0)
        return r;
    if (slot->certificate)
        *ARRAY_APPEND(slot->rotated, slot->n_rotated) = slot->certificate;
    slot->certificate = certificate;
    return 0;
}

/* Frees the first place, and forgets the tokens that have no more use. */
static void age_tokens(Slot *slot) {
    uint64_t now = now_usec(CLOCK_BOOTTIME);
    size_t count = ELEMENTS(slot->tokens);

    stored_token_clear(&slot->tokens[count - 1]);
    memmove(slot->tokens + 1, slot->tokens, (count - 1) * sizeof(StoredToken));
    while (slot->credential->type != CREDENTIAL_STATIC && count > GENERATIONS &&
           slot->tokens[count - 1].deadline <= now) {
        stored_token_clear(&slot->tokens[--count]);
        slot->tokens[count] = (StoredToken){0};
    }
}

static bool is_complete(const Slot *slot) {
    return (slot->placeholder || !credential_has_placeholder(slot->credential)) &&
           (slot->certificate || !slot->credential->client_certificate);
}

int credentials_update(Credentials *credentials, const TokenUpdate *update) {
    const char *text = update->token, *key_id = update->key_id, *session = update->session;
    Slot *slot = credentials->slots, *end = slot + credentials->n_slots;

    while (slot < end && !streq(slot->credential->name, update->credential))
        slot++;
    if (slot < end && update->certificate)
        return store_certificate(slot, update);
    if (slot == end || !is_usable(text) || !is_usable(update->placeholder) ||
        (slot->credential->type == CREDENTIAL_AWS_STS ? !is_usable(key_id) || !is_usable(session)
                                                      : !!session))
        return fail(EBADMSG, "the token helper sent an unusable token");

    if (!strv_contains(&credentials->placeholders, update->placeholder))
        strv_add(&credentials->placeholders, update->placeholder);
    string_replace(&slot->placeholder, xstrdup(update->placeholder));
    if (!slot->tokens[0].text || !streq(slot->tokens[0].text, text)) {
        age_tokens(slot);
        slot->tokens[0] =
            (StoredToken){xstrdup(text), key_id ? xstrdup(key_id) : NULL, session ? xstrdup(session) : NULL};
        slot->tokens[0].user = update->user ? xstrdup(update->user) : NULL;
        reload_scrubber(credentials);
    }
    slot->tokens[0].deadline = update->deadline;
    return 0;
}

int credentials_receive(Credentials *credentials, int tokens_fd, int flags) {
    CLEANUP(token_update_clear) TokenUpdate update = {0};

    int r = codec_receive(tokens_fd, &token_update_schema, &update, flags);
    if (r < 0)
        return r;
    return credentials_update(credentials, &update);
}

int credentials_fetch(Credentials *credentials, int tokens_fd) {
    int r = credentials->n_slots > 0 ? token_request_send(tokens_fd, &(TokenRequest){0}) : 0;

    for (size_t i = 0; r >= 0 && i < credentials->n_slots; i++)
        while (r >= 0 && !is_complete(&credentials->slots[i])) {
            if (TEMP_FAILURE_RETRY(poll(&(struct pollfd){tokens_fd, POLLIN}, 1, FETCH_TIMEOUT_MSEC)) <= 0)
                r = fail(ETIMEDOUT, "the token helper does not answer");
            else
                r = credentials_receive(credentials, tokens_fd, 0);
        }
    /* A short command can end, and the helper with it, before the proxy is up. A helper that failed says so
     * itself, and without its placeholders every key counts as foreign. */
    if (r == -EPIPE || r == -ECONNRESET)
        return 0;
    return r < 0 ? fail_context(r, "cannot get the run's tokens") : 0;
}

bool credentials_find_login(const Credentials *credentials, const char *placeholder, Login *ret) {
    for (const Slot *slot = credentials->slots; slot < credentials->slots + credentials->n_slots; slot++)
        if (slot->placeholder && streq(slot->placeholder, placeholder)) {
            const StoredToken *token = &slot->tokens[0];

            *ret = (Login){slot->credential, slot->placeholder, slot->credential->user ?: token->user,
                           token->text, token->deadline};
            return true;
        }
    return false;
}

static int fail_expired(const Credential *credential) {
    return fail(
        EBUSY,
        "the token of credential '%s' has expired and no new one has come yet; the audit shows each attempt",
        credential->name);
}

int login_check(const Login *login) {
    if (!login->user)
        return fail(ENOENT,
                    "the lease of credential '%s' has no username; give it User=", login->credential->name);
    return login->deadline && now_usec(CLOCK_BOOTTIME) >= login->deadline ? fail_expired(login->credential)
                                                                          : 0;
}

const Strv *credentials_placeholders(const Credentials *credentials) {
    return &credentials->placeholders;
}

typedef struct Judgement {
    const Credentials *credentials;
    Head *request;
    Placeholders *found;
} Judgement;

/* Returns false, which is how each step of an inspection reports a refusal. */
PRINTF(3, 4) static bool refuse(Judgement *judgement, const Credential *credential, const char *format, ...) {
    char reason[1024];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(reason, sizeof(reason), format, arguments);
    va_end(arguments);
    judgement->found->name = credential->name;
    fail(EACCES, "%s", reason);
    return false;
}

/* Takes the result of a key_check_*(). */
static bool pass_check(Judgement *judgement, int r) {
    return r >= 0 || refuse(judgement, judgement->found->host.items[0], "%s", failure_message());
}

static bool refuse_misplaced(Judgement *judgement, const Credential *credential) {
    if (credential_is_for_database(credential))
        return refuse(judgement, credential, "the placeholder of credential '%s' is only for its database",
                      credential->name);
    return refuse(judgement, credential,
                  "the placeholder of credential '%s' is swapped only once and only in the %s %s; Header= or "
                  "Parameter= names another place",
                  credential->name, credential->header ? "header" : "query parameter",
                  credential->header ? credential->header : credential->parameter);
}

static bool inspect_field(Judgement *judgement, Field *field) {
    const Credentials *credentials = judgement->credentials;
    AUTO_FREE char *folded = name_fold(field->name);
    bool known = field_is(field, "Authorization");

    /* It is worthless without a signature, and sigv4_check() refuses it beside one, with better advice. */
    if (field_is(field, "X-Amz-Security-Token") && judgement->found->host.n_aws > 0)
        return true;
    for (size_t i = 0; !known && i < credentials->n_slots; i++)
        known = place_is(credentials->slots[i].credential->header, folded);

    for (size_t i = 0; i < credentials->n_slots; i++) {
        const Slot *slot = &credentials->slots[i];
        const Credential *credential = slot->credential;

        Carried carried =
            slot->placeholder ? swap_find(field->value, slot->placeholder, credential->user) : 0;
        /* Some clients send their key in a second header too. There it stays a placeholder. */
        if (carried == CARRIED_ALONE && !known && text_ends_with(field->value, slot->placeholder))
            return true;
        if (carried == CARRIED_NOT || !known)
            continue;
        if (!credential->header || !field_is(field, credential->header) ||
            judgement->found->findings[i].field)
            return refuse_misplaced(judgement, credential);
        if (carried == CARRIED_WITH_OTHER && credential->type != CREDENTIAL_AWS_STS)
            return refuse(
                judgement, credential,
                "beside the placeholder of credential '%s' stands what may be another key; if it is "
                "a user name for Basic, name it in User=",
                credential->name);
        judgement->found->findings[i].field = field;
        return true;
    }
    return pass_check(judgement,
                      key_check_header(&judgement->found->host, field->name, folded, field->value));
}

static bool inspect_parameter(Judgement *judgement, const Parameter *parameter) {
    const Credentials *credentials = judgement->credentials;
    int r = key_check_parameter(&judgement->found->host, parameter);

    for (size_t i = 0; i < credentials->n_slots; i++) {
        const Slot *slot = &credentials->slots[i];
        const Credential *credential = slot->credential;
        Finding *finding = &judgement->found->findings[i];

        if (!slot->placeholder || strlen(slot->placeholder) != parameter->length ||
            memcmp(parameter->value, slot->placeholder, parameter->length) != 0)
            continue;
        if (!place_is(credential->parameter, parameter->folded))
            return r >= 0 || refuse_misplaced(judgement, credential);
        if (finding->value || parameter->within || !streq(credential->parameter, parameter->name))
            return refuse_misplaced(judgement, credential);
        finding->value = parameter->value;
        return true;
    }
    return pass_check(judgement, r);
}

static bool inspect(Judgement *judgement) {
    Head *request = judgement->request;
    CLEANUP(parameter_clear) Parameter parameter = {.rest = request->query};

    for (size_t i = 0; i < request->n_fields; i++)
        if (!inspect_field(judgement, &request->fields[i]))
            return false;
    while (parameter_next(&parameter))
        if (!inspect_parameter(judgement, &parameter))
            return false;
    return pass_check(judgement, key_check_path(&judgement->found->host, request->path));
}

static const char *join_names(Credentials *credentials, const char *first, const char *second) {
    AUTO_FREE char *joint = xasprintf("%s %s", first, second);

    STRV_FOREACH (name, &credentials->joint_names)
        if (streq(name, joint))
            return name;
    strv_add(&credentials->joint_names, joint);
    return credentials->joint_names.items[credentials->joint_names.count - 1];
}

static bool is_found(const Finding *finding) {
    return finding->field || finding->value;
}

void credentials_include(Credentials *credentials, Placeholders *placeholders, const Credential *credential) {
    const char *others = placeholders->name;

    for (size_t i = 0; i < placeholders->count; i++)
        if (placeholders->credentials[i] == credential)
            return;
    placeholders->credentials[placeholders->count++] = credential;
    placeholders->name = others ? join_names(credentials, others, credential->name) : credential->name;
}

const ClientCertificate *credentials_certificate(const Credentials *credentials,
                                                 const Credential *credential) {
    for (size_t i = 0; i < credentials->n_slots; i++)
        if (credentials->slots[i].credential == credential)
            return credentials->slots[i].certificate;
    return NULL;
}

int credentials_inspect(Credentials *credentials, const Target *target, Head *request, Placeholders *ret) {
    *ret = (Placeholders){.host = host_credentials(credentials->policy, target->host)};
    if (credentials->n_slots > 0 && !inspect(&(Judgement){credentials, request, ret}))
        return -EACCES;

    for (size_t i = 0; i < credentials->n_slots; i++)
        if (is_found(&ret->findings[i]))
            credentials_include(credentials, ret, credentials->slots[i].credential);
    return 0;
}

static int check_signature(const Slot *slot, Head *request, bool has_body) {
    int r = slot->credential->type == CREDENTIAL_AWS_STS ? sigv4_check(request, slot->placeholder) : 0;

    if (r < 0)
        return -EACCES;
    if (r > 0 && !has_body)
        return fail(ENODATA, REASON_UNSIGNED, format_size(CREDENTIAL_BODY_MAX).text);
    return 0;
}

int credentials_check(const Credentials *credentials, Placeholders *placeholders, Head *request,
                      bool has_body) {
    const Slot *expired = NULL;

    for (size_t i = 0; i < credentials->n_slots; i++) {
        const Slot *slot = &credentials->slots[i];

        if (!is_found(&placeholders->findings[i]))
            continue;
        int r = check_signature(slot, request, has_body);
        if (r < 0)
            return r;
        if (!expired && slot->tokens[0].deadline && now_usec(CLOCK_BOOTTIME) >= slot->tokens[0].deadline)
            expired = slot;
    }
    /* After every refusal that is final, so that no client waits to be refused. */
    if (!expired)
        return 0;
    placeholders->name = expired->credential->name;
    return fail_expired(expired->credential);
}

static void swap(Placeholders *placeholders, Head *request, const Slot *slot, const Finding *finding) {
    if (finding->field)
        finding->field->value =
            swap_value(request, finding->field->value, slot->placeholder, slot->tokens[0].text);
    if (!finding->value)
        return;

    /* By position: a copy of the placeholder in another parameter must stay as it is. */
    AUTO_WIPE char *encoded = percent_encode(slot->tokens[0].text, "");
    size_t offset = (size_t)(finding->value - request->query), length = strlen(slot->placeholder);
    const char *query = swap_splice(request, request->query, finding->value, length, encoded);
    for (Finding *other = placeholders->findings; other < placeholders->findings + CREDENTIALS_MAX; other++)
        if (other->value && other != finding) {
            size_t at = (size_t)(other->value - request->query);
            other->value = query + (at > offset ? at + strlen(encoded) - length : at);
        }
    request->query = query;
}

ReplyFilter *credentials_inject(const Credentials *credentials, Placeholders *placeholders, Head *request,
                                const uint8_t *body, size_t size) {
    const Slot *slots = credentials->slots, *signer = NULL;
    ReplyFilter *filter = NULL;

    for (size_t i = 0; i < credentials->n_slots; i++)
        if (slots[i].credential->type != CREDENTIAL_AWS_STS)
            swap(placeholders, request, &slots[i], &placeholders->findings[i]);
        else if (placeholders->findings[i].field)
            signer = &slots[i];
    if (credentials->n_slots > 0 && placeholders->host.count > 0)
        filter = reply_filter_new(credentials->scrubber, request, &placeholders->host);
    /* A signature comes last, because it covers the rest. */
    if (signer) {
        const StoredToken *token = &signer->tokens[0];
        sigv4_sign(request, &(AwsKeys){token->key_id, token->text, token->session}, time(NULL), body, size);
    }
    return filter;
}
