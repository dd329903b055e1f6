/* The life of a credential's tokens:
 *
 *   1. The first token is minted, with retries. If that fails, the run does not start.
 *   2. At half its life it is extended if the issuer can do that, and else replaced. The one before stays
 * valid for requests under way; any older one is retired.
 *   3. When the run ends, every token that may be alive is revoked, or audited as not revoked.
 *
 * A reload that brings other secrets has the token replaced at once, as in step 2, and keeps the old secrets
 * if that fails. One that removes the credential brings step 3 forward.
 *
 * The helper may be killed at any point. So before it asks an issuer it notes that in the revocation list,
 * and it lists each token there before anyone else sees it. lifecycle_recover() does step 3 from that list.
 */

#include "lifecycle.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/sha256.h"
#include "base/text.h"
#include "certificate.h"
#include "credentials/encoding.h"
#include "http.h"
#include "revocation-list.h"
#include "run/secret.h"

#define TOKEN_LENGTH_MAX (16 * KIB)
#define ATTEMPTS_MAX 5
#define FIRST_PAUSE (200 * USEC_PER_MSEC)
#define LONGEST_PAUSE (30 * USEC_PER_SEC)
/* No attempt starts later than this after the first. */
#define RETRY_PERIOD (15 * USEC_PER_SEC)

typedef enum Action {
    MINT,
    EXTEND,
    REVOKE,
} Action;

static uint64_t now(void) {
    return now_usec(CLOCK_BOOTTIME);
}

/* A lifecycle's pages in the revocation list: one for each place in `held`, one that is filled while an
 * issuer is being asked for a token, then the secrets that revoking takes. */
enum {
    PAGE_INTENT = TOKENS_MAX,
    PAGE_SECRET,
    PAGE_PROXY_LOGIN,
    PAGE_CLIENT_CERTIFICATE,
    PAGE_CLIENT_KEY,
    PAGES,
};

static size_t page(const Lifecycle *lifecycle, size_t number) {
    return lifecycle->index * PAGES + number;
}

static size_t page_of(const Lifecycle *lifecycle, const HeldToken *held) {
    return page(lifecycle, (size_t)(held - lifecycle->held));
}

bool shared_state_send_tokens(SharedState *shared) {
    for (TokenUpdate *update = shared->unsent; update < shared->unsent + ELEMENTS(shared->unsent); update++) {
        if (!update->credential)
            continue;
        if (codec_send(shared->helper.setup.tokens_fd, &token_update_schema, update, MSG_DONTWAIT) == -EAGAIN)
            return false;
        token_update_clear(update);
    }
    return true;
}

int lifecycle_init(Lifecycle *lifecycle, SharedState *shared, size_t index) {
    const Policy *policy = shared->helper.policy;

    *lifecycle = (Lifecycle){
        shared, index, {&policy->credentials.items[index], policy, &shared->helper, shared->stop_fd}};
    return channel_pair(&shared->rotation_fds[index], &lifecycle->rotations_fd);
}

static const char *hide(Minter *minter, const char *secret) {
    minter_hide(minter, percent_encode(secret, ""));
    return minter_hide(minter, xstrdup(secret));
}

/* Read afresh for each call, so that it is in this process's memory no longer than that. */
static int load_secret(Lifecycle *lifecycle, const char *secret, size_t number, const char **ret) {
    AUTO_FREE char *text = NULL;

    if (!secret)
        return 0;
    if (lifecycle->recovering &&
        !(text = revocation_list_read(lifecycle->shared->revocations_fd, page(lifecycle, number))))
        return fail(ENOKEY, "the secret '%s' was lost with the token helper", secret);

    int r = text ? 0 : secret_read(secret, &text);
    if (r >= 0)
        *ret = hide(&lifecycle->minter, text);
    return r;
}

/* The latest time at which a token can expire whose `lifetime` began before now. */
static uint64_t latest_expiry(uint64_t lifetime) {
    return lifetime ? now_usec(CLOCK_REALTIME) + lifetime + USEC_PER_SEC : 0;
}

static void set_lifetime(HeldToken *held, uint64_t started, uint64_t lifetime) {
    held->deadline = lifetime ? started + lifetime : 0;
    held->expires = MAX(latest_expiry(lifetime), held->claimed);
}

/* An API that checks a JWT by itself goes by the expiry in it, whatever the issuer's reply says. */
static void read_claims(const Credential *credential, HeldToken *held) {
    uint64_t seconds, time = now_usec(CLOCK_REALTIME);

    held->is_jwt = jose_peek(held->token.text, &seconds);
    if (seconds * USEC_PER_SEC <= time)
        return;
    held->claimed = seconds * USEC_PER_SEC;
    if (!held->token.lifetime && !credential->lifetime)
        held->token.lifetime = held->claimed - time;
}

static int list_for_revocation(Lifecycle *lifecycle, const HeldToken *held) {
    int fd = lifecycle->shared->revocations_fd;
    const char *const secrets[PAGES] = {
        [PAGE_SECRET] = lifecycle->minter.secret,
        [PAGE_PROXY_LOGIN] = lifecycle->minter.proxy_login,
        [PAGE_CLIENT_CERTIFICATE] = lifecycle->minter.client_certificate,
        [PAGE_CLIENT_KEY] = lifecycle->minter.client_key,
    };
    AUTO_JSON json_t *entry = must(json_pack(
        "{ss?, ss, sI, sI, sb}", "handle", held->token.handle, "fingerprint", held->fingerprint, "expires",
        (json_int_t)held->expires, "lifetime", (json_int_t)held->token.lifetime, "jwt", held->is_jwt));
    AUTO_FREE char *text = json_format(entry);

    for (size_t number = PAGE_SECRET; held->token.handle && number < PAGES; number++) {
        int r = secrets[number] ? revocation_list_write(fd, page(lifecycle, number), secrets[number]) : 0;
        if (r < 0)
            return r;
    }
    return revocation_list_write(fd, page_of(lifecycle, held), text);
}

static int check_text(const char *text) {
    size_t length = strlen(text);

    if (length < TOKEN_LENGTH_MIN || length > TOKEN_LENGTH_MAX)
        return fail(EINVAL, "a token must have %d to %d bytes", TOKEN_LENGTH_MIN, (int)TOKEN_LENGTH_MAX);
    for (const char *c = text; *c; c++)
        if (*c < ' ' || *c > '~' || *text == ' ')
            return fail(EINVAL, "a token must be one line of printable ASCII");
    return 0;
}

static char *describe_life(AuditEvent event, const HeldToken *held, const char *result) {
    if (event == AUDIT_TOKEN_ISSUE)
        return held->expires ? xasprintf(", valid until %s", format_expiry(held->expires).text) : xstrdup("");
    if (streq(result, "revoked"))
        return xstrdup("");
    if (!held->expires)
        return xstrdup(", which may work for an unknown time");
    return xasprintf(", which may work until %s", format_expiry(held->expires).text);
}

/* Under the lock. The caller hears of a failed renewal, unless a later one makes up for it. */
static void note_issue(Lifecycle *lifecycle, bool failed, const char *line) {
    AUTO_FREE char *key = xasprintf("issue %s", lifecycle->minter.credential->name);

    if (failed && lifecycle->current)
        json_put_string(lifecycle->shared->notes, key, line);
    else
        json_object_del(lifecycle->shared->notes, key);
}

/* Under the lock. The caller hears of a revocation that failed or is likely to have had no effect: of each
 * kind, the one whose token lives longest. */
static void note_revocation(Lifecycle *lifecycle, const HeldToken *held, const char *result,
                            const char *line) {
    AUTO_FREE char *key = xasprintf("%s %s", result, lifecycle->minter.credential->name);
    uint64_t until = held->expires ? held->expires : UINT64_MAX;
    bool failed = streq(result, "failed"), doubtful = streq(result, "unconfirmed") && held->is_jwt;

    if ((failed || doubtful) && until >= lifecycle->noted_until[failed]) {
        lifecycle->noted_until[failed] = until;
        json_put_string(lifecycle->shared->notes, key, line);
    }
}

/* A result of "failed" has failure_message() as its reason. */
static int record(Lifecycle *lifecycle, AuditEvent event, const HeldToken *held, const char *result,
                  const char *what) {
    const Credential *credential = lifecycle->minter.credential;
    SharedState *shared = lifecycle->shared;
    Formatted expiry = format_expiry(held->expires);
    bool failed = streq(result, "failed");
    AUTO_FREE char *reason = failed ? xstrdup(failure_message()) : NULL,
                   *life = describe_life(event, held, result);
    AUTO_FREE char *message = xasprintf("%s credential '%s'%s%s%s", what, credential->name, life,
                                        failed ? ": " : "", failed ? reason : "");
    AUTO_FREE char *line = text_escape(message);

    pthread_mutex_lock(&shared->lock);
    int r =
        audit_emit(shared->helper.audit, event,
                   AUDIT_FIELDS({"CREDENTIAL", credential->name},
                                {"TYPE", credential_type_name(credential->type)}, {"RESULT", result},
                                {"SCOPE", held->token.scope}, {"EXPIRES", held->expires ? expiry.text : NULL},
                                {"FINGERPRINT", *held->fingerprint ? held->fingerprint : NULL},
                                {"EXPOSED", credential->expose ? "yes" : NULL}, {"REASON", reason}),
                   "%s", message);
    if (event == AUDIT_TOKEN_ISSUE)
        note_issue(lifecycle, failed, line);
    else
        note_revocation(lifecycle, held, result, line);
    pthread_mutex_unlock(&shared->lock);
    return r;
}

static int obtain(Lifecycle *lifecycle, HeldToken *held) {
    Token *token = &held->token;
    uint64_t started = now();

    token_clear(token);
    int r = issuer_of(lifecycle->minter.credential)->mint(&lifecycle->minter, token);
    if (r >= 0 && (r = check_text(token->text)) >= 0 && token->session &&
        (r = check_text(token->session)) >= 0)
        r = check_text(token->key_id);
    if (r < 0 && !token->handle && !token->text)
        return r;

    /* The hash of something short would let a reader of the journal guess it. */
    if (token->text && strlen(token->text) >= 16) {
        AUTO_FREE char *hex = sha256_hex(token->text, strlen(token->text));
        memcpy(held->fingerprint, hex, sizeof(held->fingerprint) - 1);
    }
    if (token->text && lifecycle->minter.credential->type != CREDENTIAL_STATIC)
        read_claims(lifecycle->minter.credential, held);
    held->serial = ++lifecycle->serial;
    set_lifetime(held, started, token->lifetime);
    int noted = list_for_revocation(lifecycle, held);
    return r < 0 ? r : noted;
}

/* The reason is failure_message(), which is kept. */
static void record_lost_token(Lifecycle *lifecycle) {
    AUTO_FREE char *reason = xstrdup(failure_message());

    fail(EIO, "a token may have been issued, but it never arrived: %s", reason);
    record(lifecycle, AUDIT_TOKEN_REVOKE, &(HeldToken){0}, "failed", "Could not revoke a token of");
    fail(EIO, "%s", reason);
}

/* Whenever this process dies, a token that may exist is in the revocation list or in the audit. */
static int mint(Lifecycle *lifecycle, HeldToken *held) {
    CredentialType type = lifecycle->minter.credential->type;
    int fd = lifecycle->shared->revocations_fd;

    if (type == CREDENTIAL_STATIC || type == CREDENTIAL_JWT)
        return obtain(lifecycle, held);

    int r = revocation_list_write(fd, page(lifecycle, PAGE_INTENT), "asking");
    if (r < 0)
        return r;
    /* If a kept connection closes without a reply, libcurl asks again and does not say so. */
    http_free(TAKE(lifecycle->minter.http));
    r = obtain(lifecycle, held);
    if (lifecycle->minter.may_have_acted && !held->serial)
        record_lost_token(lifecycle);
    revocation_list_erase(fd, page(lifecycle, PAGE_INTENT));
    return r;
}

static int extend(Lifecycle *lifecycle, HeldToken *held) {
    uint64_t started = now(), lifetime = held->token.lifetime;

    int r =
        issuer_of(lifecycle->minter.credential)->extend(&lifecycle->minter, held->token.handle, &lifetime);
    if (r >= 0)
        set_lifetime(held, started, lifetime);
    /* The issuer may have extended it despite the error, so it must not be taken for expired. */
    else if (lifecycle->minter.may_have_acted)
        held->expires = MAX(latest_expiry(held->token.lifetime), held->expires);
    return r;
}

static int attempt(Lifecycle *lifecycle, Action action, HeldToken *held) {
    Minter *minter = &lifecycle->minter;
    const Credential *credential = minter->credential;

    minter->retry_after = 0;
    minter->may_have_acted = false;
    int r = load_secret(lifecycle, credential->secret, PAGE_SECRET, &minter->secret);
    if (r >= 0)
        r = load_secret(lifecycle, minter->policy->network.proxy.secret, PAGE_PROXY_LOGIN,
                        &minter->proxy_login);
    if (r >= 0)
        r = load_secret(lifecycle, credential->client_certificate, PAGE_CLIENT_CERTIFICATE,
                        &minter->client_certificate);
    if (r >= 0)
        r = load_secret(lifecycle, credential->client_key, PAGE_CLIENT_KEY, &minter->client_key);
    if (r >= 0 && action == MINT)
        r = load_secret(lifecycle, credential->refresh_token, PAGES, &minter->refresh_token);
    if (r >= 0 && action == MINT)
        r = load_secret(lifecycle, credential->subject_token, PAGES, &minter->subject_token);
    if (action != MINT)
        hide(minter, held->token.handle);

    if (r >= 0)
        r = action == MINT     ? mint(lifecycle, held)
            : action == EXTEND ? extend(lifecycle, held)
                               : issuer_of(credential)->revoke(minter, held->token.handle);
    strv_clear(&minter->hidden);
    minter->secret = minter->subject_token = minter->refresh_token = minter->proxy_login = NULL;
    minter->client_certificate = minter->client_key = NULL;
    return r;
}

/* False if one of `fds` was ready first. 0 is never. */
static bool poll_until(struct pollfd *fds, size_t count, uint64_t time) {
    /* In steps, because poll()'s clock stands still while the host is suspended. */
    do {
        uint64_t left = time ? MIN(time - MIN(time, now()), LONGEST_PAUSE) : 0;
        if (poll(fds, count, time ? (int)howmany(left, USEC_PER_MSEC) : -1) > 0)
            return false;
    } while (!time || now() < time);
    return true;
}

/* False if the run ended first, which only `interruptible` waits notice. */
static bool wait_until(const Lifecycle *lifecycle, uint64_t time, bool interruptible) {
    return poll_until(&(struct pollfd){interruptible ? lifecycle->shared->stop_fd : -1, POLLIN}, 1, time);
}

/* Doubles each time, and is spread so that runs which failed together do not return together. */
static uint64_t pause_after(const Lifecycle *lifecycle, unsigned failures) {
    uint64_t pause = MIN(FIRST_PAUSE << MIN(failures - 1, 16), LONGEST_PAUSE);
    return MAX(pause / 2 + arc4random_uniform((uint32_t)pause / 2), lifecycle->minter.retry_after);
}

static int attempt_with_retries(Lifecycle *lifecycle, Action action, HeldToken *held, uint64_t give_up_at) {
    for (unsigned attempts = 1;; attempts++) {
        int r = attempt(lifecycle, action, held);
        if (r != -EAGAIN || (action == MINT && held->serial))
            return r;

        uint64_t next = now() + pause_after(lifecycle, attempts);
        if (attempts == ATTEMPTS_MAX || next > give_up_at || !wait_until(lifecycle, next, action != REVOKE))
            return attempts > 1 ? fail_context(r, "after %u attempts", attempts) : r;
    }
}

static void forget(Lifecycle *lifecycle, HeldToken *held) {
    revocation_list_erase(lifecycle->shared->revocations_fd, page_of(lifecycle, held));
    token_clear(&held->token);
    *held = (HeldToken){0};
}

static void revoke_held(Lifecycle *lifecycle, HeldToken *held, uint64_t give_up_at) {
    int r = attempt_with_retries(lifecycle, REVOKE, held, give_up_at);

    if (r < 0)
        record(lifecycle, AUDIT_TOKEN_REVOKE, held, "failed", "Could not revoke the token of");
    else if (r == REVOCATION_CONFIRMED)
        record(lifecycle, AUDIT_TOKEN_REVOKE, held, "revoked", "Revoked the token of");
    else
        record(lifecycle, AUDIT_TOKEN_REVOKE, held, "unconfirmed", "Asked the issuer to revoke the token of");
}

static void retire(Lifecycle *lifecycle, HeldToken *held, uint64_t give_up_at) {
    bool expired = held->expires && now_usec(CLOCK_REALTIME) > held->expires;

    if (!held->serial || expired || lifecycle->minter.credential->type == CREDENTIAL_STATIC)
        ;
    else if (!held->token.handle)
        record(lifecycle, AUDIT_TOKEN_REVOKE, held, "irrevocable", "Nothing can revoke the token of");
    else
        revoke_held(lifecycle, held, give_up_at);
    forget(lifecycle, held);
}

/* As long as the token, so that the proxy can put one in place of the other without moving a byte. */
static char *make_placeholder(size_t length, const char *suffix) {
    static const char prefix[] = "unitbox-", digits[] = ASCII_LETTERS ASCII_DIGITS;
    char *placeholder = xcalloc(length + 1, 1);

    arc4random_buf(placeholder, length);
    for (size_t i = 0; i < length; i++)
        placeholder[i] = digits[(uint8_t)placeholder[i] % strlen(digits)];
    /* Enough of it stays random to tell it from another credential's. */
    if (suffix && length >= 2 * strlen(prefix) + strlen(suffix))
        memcpy(placeholder + length - strlen(suffix), suffix, strlen(suffix) + 1);
    return length >= 3 * strlen(prefix) ? memcpy(placeholder, prefix, sizeof(prefix) - 1) : placeholder;
}

static void set_variables(const Lifecycle *lifecycle, json_t *environment) {
    const Credential *credential = lifecycle->minter.credential;
    const Token *token = &lifecycle->current->token;
    CLEANUP(strv_clear) Strv names = {0};

    credential_variables(credential, &names);
    STRV_FOREACH (name, &names)
        json_put_string(environment, name,
                        credential->region && text_ends_with(name, "_REGION") ? credential->region
                        : credential->expose                                  ? token->text
                                                                              : lifecycle->placeholder);
    if (token->variables)
        json_object_update(environment, token->variables);
}

/* Under the lock. Replaces an update that has not been sent yet. */
static void queue_update(const Lifecycle *lifecycle) {
    TokenUpdate *update = &lifecycle->shared->unsent[lifecycle->index];
    const Token *token = &lifecycle->current->token;

    token_update_clear(update);
    *update = (TokenUpdate){
        .credential = xstrdup(lifecycle->minter.credential->name),
        .placeholder = xstrdup(lifecycle->placeholder),
        .token = xstrdup(token->text),
        .deadline = lifecycle->current->deadline,
        .user = token->user ? xstrdup(token->user) : NULL,
    };
    if (token->session) {
        update->key_id = xstrdup(token->key_id);
        update->session = xstrdup(token->session);
    }
}

/* Under the lock. */
static void queue_certificate(Lifecycle *lifecycle) {
    TokenUpdate *update = &lifecycle->shared->unsent[CREDENTIALS_MAX + lifecycle->index];

    if (!lifecycle->certificate.credential)
        return;
    token_update_clear(update);
    *update = lifecycle->certificate;
    lifecycle->certificate = (TokenUpdate){0};
}

static void publish(Lifecycle *lifecycle) {
    const Credential *credential = lifecycle->minter.credential;
    const HeldToken *held = lifecycle->current;
    SharedState *shared = lifecycle->shared;

    pthread_mutex_lock(&shared->lock);
    if (!lifecycle->placeholder) {
        lifecycle->placeholder = make_placeholder(strlen(held->token.text), credential->placeholder_suffix);
        set_variables(lifecycle, shared->environment);
        shared->n_ready++;
    }
    if (!credential->expose)
        queue_update(lifecycle);
    queue_certificate(lifecycle);
    pthread_mutex_unlock(&shared->lock);
    eventfd_write(shared->wake_fd, 1);

    /* At half its life, which leaves the other half for an issuer that is down and for requests under way. */
    uint64_t left = held->deadline ? held->deadline - MIN(held->deadline, now()) : credential->lifetime;
    lifecycle->renew_at = held->deadline || left ? now() + MAX(left / 2, FIRST_PAUSE) : 0;
}

static HeldToken *oldest(Lifecycle *lifecycle) {
    HeldToken *found = lifecycle->held;

    for (HeldToken *held = lifecycle->held; held < lifecycle->held + TOKENS_MAX; held++)
        if (held->serial < found->serial)
            found = held;
    return found;
}

static const char *describe_issue(const Lifecycle *lifecycle) {
    if (lifecycle->rotating)
        return "Took up the rotated secret of";
    if (lifecycle->minter.credential->expose)
        return "Handed the agent the secret of";
    if (lifecycle->minter.credential->type == CREDENTIAL_STATIC)
        return "Gave the proxy the static key of";
    return lifecycle->current ? "Renewed the token of" : "Issued a token for";
}

/* One entry of `held` is free before this call, and one is free after it. */
static int issue(Lifecycle *lifecycle) {
    HeldToken *held = oldest(lifecycle), *before = lifecycle->current;

    int r = attempt_with_retries(lifecycle, MINT, held, now() + (before ? 0 : RETRY_PERIOD));
    const char *result = before ? "renewed" : "issued";
    if (r >= 0)
        r = record(lifecycle, AUDIT_TOKEN_ISSUE, held, lifecycle->rotating ? "rotated" : result,
                   describe_issue(lifecycle));
    if (r < 0) {
        AUTO_FREE char *reason = xstrdup(failure_message());
        record(lifecycle, AUDIT_TOKEN_ISSUE, held, "failed", "Could not get a token for");
        retire(lifecycle, held, now() + RETRY_PERIOD);
        return fail(r, "%s", reason);
    }

    /* An issuer may hand out the same token again. Revoking it as the old one would kill the new. */
    if (before && streq(before->token.text, held->token.text))
        forget(lifecycle, before);
    lifecycle->current = held;
    publish(lifecycle);
    /* One that cannot be revoked is about to expire, if it is known to expire at all. */
    if (oldest(lifecycle)->token.handle || !oldest(lifecycle)->expires)
        retire(lifecycle, oldest(lifecycle), MIN(lifecycle->renew_at, now() + RETRY_PERIOD));
    else
        forget(lifecycle, oldest(lifecycle));
    return 0;
}

/* Extending is better than minting where it can be done: what the agent made with the token lives on. */
static int renew(Lifecycle *lifecycle) {
    const Credential *credential = lifecycle->minter.credential;
    HeldToken *held = lifecycle->current;

    if (!issuer_of(credential)->extend)
        return issue(lifecycle);

    int r = attempt(lifecycle, EXTEND, held);
    if (r >= 0) {
        record(lifecycle, AUDIT_TOKEN_ISSUE, held, "extended", "Extended the token of");
        publish(lifecycle);
        if (held->deadline > now() + held->token.lifetime / 2)
            return 0;
        r = fail(ETIME, "the lease has reached its max_ttl");
    }
    if (r != -EAGAIN && !credential->expose)
        return issue(lifecycle);

    record(lifecycle, AUDIT_TOKEN_ISSUE, held, "failed", "Could not extend the token of");
    /* The agent's copy cannot be replaced. */
    lifecycle->renew_at = 0;
    return r == -EAGAIN ? r : 0;
}

static void *finish(Lifecycle *lifecycle) {
    uint64_t give_up_at = now() + RETRY_PERIOD;

    /* The current one has the longest to live. */
    if (lifecycle->current)
        retire(lifecycle, lifecycle->current, give_up_at);
    for (size_t i = 0; i < TOKENS_MAX; i++)
        retire(lifecycle, &lifecycle->held[i], give_up_at);
    for (size_t number = TOKENS_MAX; number < PAGES; number++)
        revocation_list_erase(lifecycle->shared->revocations_fd, page(lifecycle, number));
    http_free(lifecycle->minter.http);
    free(lifecycle->placeholder);
    token_update_clear(&lifecycle->certificate);
    secrets_override(NULL);
    keys_free(lifecycle->keys);
    closep(&lifecycle->rotations_fd);
    return NULL;
}

/* Gives the proxy what the present secrets yield. */
static int take_up_keys(Lifecycle *lifecycle) {
    const Credential *credential = lifecycle->minter.credential;
    SharedState *shared = lifecycle->shared;

    int r = credential->client_certificate
                ? certificate_load(shared, credential, lifecycle->rotating, &lifecycle->certificate)
                : 0;
    if (r < 0)
        return r;
    if (issuer_of(credential))
        return issue(lifecycle);

    pthread_mutex_lock(&shared->lock);
    queue_certificate(lifecycle);
    shared->n_ready += !lifecycle->rotating;
    pthread_mutex_unlock(&shared->lock);
    eventfd_write(shared->wake_fd, 1);
    return 0;
}

static void use_keys(Lifecycle *lifecycle, Keys *keys) {
    lifecycle->keys = keys;
    lifecycle->minter.credential = &keys->credential;
    secrets_override(&keys->rotation.secrets);
}

static int begin(Lifecycle *lifecycle) {
    use_keys(lifecycle, keys_new(lifecycle->minter.credential, NULL));
    return take_up_keys(lifecycle);
}

/* Returns whether the secrets have changed. */
static int rotate(Lifecycle *lifecycle, Rotation *rotation) {
    Keys *before = lifecycle->keys, *after = keys_new(&before->credential, rotation);
    bool changed = memcmp(before->digest, after->digest, sizeof(after->digest)) != 0;
    SharedState *shared = lifecycle->shared;

    use_keys(lifecycle, after);
    lifecycle->rotating = true;
    /* The agent's own copy cannot be replaced, but it is extended and revoked with the new secrets. */
    int r = changed && !after->credential.expose ? take_up_keys(lifecycle) : 0;
    lifecycle->rotating = false;
    if (r < 0) {
        token_update_clear(&lifecycle->certificate);
        use_keys(lifecycle, before);
        keys_free(after);
        return r;
    }
    keys_free(before);

    /* So that a request which follows the reload has the new token. */
    pthread_mutex_lock(&shared->lock);
    if (shared->asked)
        shared_state_send_tokens(shared);
    pthread_mutex_unlock(&shared->lock);
    return changed;
}

/* Until the run ends, or until `ret_removal` takes the credential away. */
static void keep_fresh(Lifecycle *lifecycle, Rotation *ret_removal) {
    struct pollfd fds[] = {{lifecycle->shared->stop_fd, POLLIN}, {lifecycle->rotations_fd, POLLIN}};

    for (unsigned failures = 0;;) {
        if (poll_until(fds, ELEMENTS(fds), lifecycle->renew_at)) {
            if (renew(lifecycle) >= 0)
                failures = 0;
            else
                lifecycle->renew_at = now() + pause_after(lifecycle, ++failures);
            continue;
        }
        if (fds[0].revents || rotation_receive(lifecycle->rotations_fd, ret_removal) < 0 ||
            ret_removal->removed)
            return;
        helper_answer_rotation(ret_removal, rotate(lifecycle, ret_removal));
        rotation_clear(ret_removal);
    }
}

void *lifecycle_run(void *userdata) {
    Lifecycle *lifecycle = userdata;
    SharedState *shared = lifecycle->shared;

    if (begin(lifecycle) < 0) {
        pthread_mutex_lock(&shared->lock);
        if (!shared->failure)
            shared->failure =
                xasprintf("%s: cannot %s [Credential %s]: %s", lifecycle->minter.credential->origin,
                          issuer_of(lifecycle->minter.credential) ? "get a token for" : "use",
                          lifecycle->minter.credential->name, failure_message());
        pthread_mutex_unlock(&shared->lock);
        eventfd_write(shared->wake_fd, 1);
    }

    CLEANUP(rotation_clear) Rotation removal = {0};
    keep_fresh(lifecycle, &removal);
    finish(lifecycle);
    if (removal.removed)
        helper_answer_rotation(&removal, true);
    return NULL;
}

void *lifecycle_recover(void *userdata) {
    Lifecycle *lifecycle = userdata;
    AUTO_FREE char *intent =
        revocation_list_read(lifecycle->shared->revocations_fd, page(lifecycle, PAGE_INTENT));

    lifecycle->recovering = true;
    if (intent) {
        fail(EIO, "the token helper died while it was asking the issuer");
        record_lost_token(lifecycle);
    }
    for (HeldToken *held = lifecycle->held; held < lifecycle->held + TOKENS_MAX; held++) {
        AUTO_FREE char *text =
            revocation_list_read(lifecycle->shared->revocations_fd, page_of(lifecycle, held));
        AUTO_JSON json_t *entry = NULL;

        if (!text || json_parse(text, strlen(text), &entry) < 0)
            continue;
        const char *handle = json_get_string(entry, "handle");
        held->serial = 1;
        held->token.handle = handle ? xstrdup(handle) : NULL;
        held->is_jwt = json_get_boolean(entry, "jwt");
        held->expires = json_get_number(entry, "expires");
        /* It may have been extended since it was noted. */
        if (issuer_of(lifecycle->minter.credential)->extend) {
            uint64_t latest = latest_expiry(json_get_number(entry, "lifetime"));
            held->expires = latest ? MAX(latest, held->expires) : 0;
        }
        snprintf(held->fingerprint, sizeof(held->fingerprint), "%s", json_get_string(entry, "fingerprint"));
    }
    return finish(lifecycle);
}
