#include "reload/rotation.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "launch/refresh-tokens.h"
#include "launch/secrets.h"
#include "reload/difference.h"
#include "rules/set.h"

/* Longer than a renewal that is under way, a new token and a revocation. */
#define PATIENCE_MSEC (90 * 1000)

/* The wanted policy's secrets, by their names in it. */
typedef struct Opened {
    SecretList files;
    Secrets stores;
} Opened;

static void opened_clear(Opened *opened) {
    secret_list_clear(&opened->files);
    secrets_clear(&opened->stores);
}

static int open_all(const RotationInput *input, Opened *ret) {
    int r = secrets_locate(input->wanted, input->caller, &ret->files);

    for (size_t i = 0; r >= 0 && i < ret->files.count; i++)
        r = secret_decrypt(&ret->files.items[i]);
    return r < 0 ? r : refresh_tokens_open(input->wanted, input->caller, &ret->stores);
}

static int find_file(const Opened *opened, const char *secret) {
    AUTO_FREE char *id = secret_id(secret);

    for (size_t i = 0; i < opened->files.count; i++)
        if (streq(opened->files.items[i].id, id))
            return opened->files.items[i].fd;
    return -1;
}

static int find_store(const Opened *opened, const char *secret) {
    AUTO_FREE char *id = secret_store_id(secret);

    for (size_t i = 0; i < opened->stores.ids.count; i++)
        if (streq(opened->stores.ids.items[i], id))
            return opened->stores.fds.items[i];
    return -1;
}

static int copy_fd(int fd) {
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 3);
    return copy < 0 ? fail(errno, "cannot pass on a secret: %m") : copy;
}

/* Takes `id`. */
static int add_fd(Secrets *secrets, char *id, int fd) {
    strv_take(&secrets->ids, id);
    int copy = copy_fd(fd);
    if (copy < 0)
        return copy;
    fd_list_add(&secrets->fds, copy);
    return 0;
}

#define N_SECRETS 5
#define SECRETS_OF(credential)                                                                               \
    {                                                                                                        \
        (credential)->secret, (credential)->subject_token, (credential)->refresh_token,                      \
            (credential)->client_certificate, (credential)->client_key                                       \
    }

static bool can_replace(const RotationInput *input, const char *old, const char *name) {
    if (streq(old, name))
        return true;
    /* A caller's secret comes only with a start. */
    if (text_after(old, SECRET_OF_CALLER) || text_after(name, SECRET_OF_CALLER))
        return false;
    /* A user has more say over a credential with a secret of its own. */
    if (!text_after(old, SECRET_OF_USER) != !text_after(name, SECRET_OF_USER))
        return false;
    /* Whoever can change the file by now could name any secret of the host's. And another secret may be worth
     * more, so it does not come without its budgets. */
    return input->wanted->is_fixed && budgets_are_in_force(input->in_force, input->wanted_description);
}

static bool secrets_fit(const RotationInput *input, const Credential *old, const Credential *wanted) {
    const char *const old_names[N_SECRETS] = SECRETS_OF(old), *const names[N_SECRETS] = SECRETS_OF(wanted);

    for (size_t i = 0; i < N_SECRETS; i++)
        if (names[i] && !can_replace(input, old_names[i], names[i]))
            return false;
    /* ssh-agent holds one key for the credentials that share a secret. */
    for (size_t i = 0; old->type == CREDENTIAL_SSH_KEY && i < input->started->credentials.count; i++) {
        const Credential *other = &input->started->credentials.items[i];
        const Credential *other_now = policy_find_credential(input->wanted, other->name);

        if (other->type == old->type && streq(other->secret, old->secret) && other_now &&
            !streq(other_now->secret ?: "", wanted->secret))
            return false;
    }
    return true;
}

static char *copy_or_null(const char *text) {
    return text ? xstrdup(text) : NULL;
}

static int fill(Rotation *rotation, const Opened *opened, const Credential *old, const Credential *wanted) {
    const char *const old_names[N_SECRETS] = SECRETS_OF(old), *const names[N_SECRETS] = SECRETS_OF(wanted);
    int r = 0;

    rotation->key_id = copy_or_null(wanted->key_id);
    rotation->access_key_id = copy_or_null(wanted->access_key_id);
    rotation->algorithm = copy_or_null(wanted->algorithm);
    for (size_t i = 0; r >= 0 && i < N_SECRETS; i++)
        if (names[i] && !text_after(names[i], SECRET_OF_CALLER))
            r = add_fd(&rotation->secrets, secret_id(old_names[i]), find_file(opened, names[i]));
    if (r < 0 || !wanted->refresh_token)
        return r;
    return add_fd(&rotation->secrets, secret_store_id(old->refresh_token),
                  find_store(opened, wanted->refresh_token));
}

static bool trusts_more(const Policy *started, const Policy *wanted) {
    STRV_FOREACH (path, &started->network.trust_ca)
        if (!strv_contains(&wanted->network.trust_ca, path))
            return true;
    return false;
}

/* Why a new secret could go where the wanted policy does not send it, or NULL. */
static const char *find_obstacle(const RotationInput *input, const Credential *old,
                                 const Credential *wanted) {
    if (!credential_can_rotate(input->in_force, input->wanted_description, old->name))
        return "has other settings now";
    if (!secrets_fit(input, old, wanted))
        return "names a secret that only a new run can take";
    if (old->type != CREDENTIAL_SSH_KEY && trusts_more(input->started, input->wanted))
        return "would still trust a TrustCA= that is removed";
    return NULL;
}

/* The proxy cannot see a login, so the SSH helper must learn of these. */
static void add_lost_rules(Rotation *rotation, const Credential *old, const Credential *wanted) {
    for (size_t i = 0; i < old->allow.count; i++)
        if (!rule_list_has_server(&wanted->allow, &old->allow.items[i]))
            strv_add(&rotation->lost_rules, old->allow.items[i].text);
}

static int prepare_one(Rotations *rotations, const RotationInput *input, const Opened *opened,
                       const Credential *old, Strv *unapplied) {
    AUTO_FREE char *section = xasprintf("Credential %s", old->name);
    bool in_force = json_object_get(input->in_force, section), is_ssh = old->type == CREDENTIAL_SSH_KEY;
    const Credential *wanted =
        in_force && input->wanted ? policy_find_credential(input->wanted, old->name) : NULL;
    const char *obstacle = wanted ? find_obstacle(input, old, wanted) : NULL;

    if (obstacle)
        strv_take(unapplied, xasprintf("[%s] %s, so the run keeps its old secrets", section, obstacle));
    /* The SSH helper is told each time what the run has lost, in case an earlier reload did not reach it. */
    if (!is_ssh && (!in_force || obstacle))
        return 0;

    Rotation *rotation = &rotations->items[rotations->count];
    rotations->credentials[rotations->count++] = old;
    *rotation = (Rotation){xstrdup(old->name), .removed = !wanted, .keeps_key = obstacle};
    if (is_ssh && wanted)
        add_lost_rules(rotation, old, wanted);
    int r = wanted && !obstacle ? fill(rotation, opened, old, wanted) : 0;
    if (r < 0 || rotations->login_fd <= 0 || is_ssh)
        return r;
    return add_fd(&rotation->secrets, secret_id(input->started->network.proxy.secret), rotations->login_fd);
}

static int prepare_login(Rotations *rotations, const RotationInput *input, const Opened *opened,
                         Strv *unapplied) {
    const UpstreamProxy *old = &input->started->network.proxy, *wanted = &input->wanted->network.proxy;

    if (!old->secret || !wanted->secret || !streq(old->host, wanted->host) || old->port != wanted->port)
        return 0;
    if (!can_replace(input, old->secret, wanted->secret)) {
        strv_add(unapplied, "UpstreamProxySecret= names a secret that only a new run can take");
        return 0;
    }
    int fd = copy_fd(find_file(opened, wanted->secret));
    if (fd < 0)
        return fd;
    rotations->login_fd = fd;
    return 0;
}

int rotations_prepare(Rotations *rotations, const RotationInput *input, Strv *unapplied) {
    const CredentialList *credentials = &input->started->credentials;
    CLEANUP(opened_clear) Opened opened = {0};

    int r = input->wanted ? open_all(input, &opened) : 0;
    if (r >= 0 && input->wanted)
        r = prepare_login(rotations, input, &opened, unapplied);
    for (size_t i = 0; r >= 0 && i < credentials->count; i++)
        r = prepare_one(rotations, input, &opened, &credentials->items[i], unapplied);
    return r;
}

/* Returns the channel for its result. */
static int send_rotation(Rotation *rotation, int helper_fd) {
    AUTO_CLOSE int fd = -1;

    int r = channel_pair(&fd, &rotation->reply_fd);
    if (r < 0)
        return r;
    /* If the helper is gone, the channel's end says so. */
    codec_send(helper_fd, &rotation_schema, rotation, MSG_DONTWAIT);
    closep(&rotation->reply_fd);
    return take_fd(&fd);
}

/* Returns whether anything has changed. */
static int await_result(int fd) {
    CLEANUP(rotation_result_clear) RotationResult result = {0};

    if (fd < 0)
        return fail(fd, "cannot reach its helper: %m");
    if (TEMP_FAILURE_RETRY(poll(&(struct pollfd){fd, POLLIN}, 1, PATIENCE_MSEC)) <= 0 ||
        rotation_result_receive(fd, &result) < 0)
        return fail(EPIPE, "its helper did not answer");
    return result.failure ? fail(EIO, "%s", result.failure) : result.changed;
}

void rotations_deliver(Rotations *rotations, const ReloadChannels *channels, Strv *applied, Strv *unapplied,
                       Strv *failures) {
    const size_t count = rotations->count;
    int fds[CREDENTIALS_MAX];

    for (size_t i = 0; i < count; i++)
        fds[i] = send_rotation(&rotations->items[i], rotations->credentials[i]->type == CREDENTIAL_SSH_KEY
                                                         ? channels->ssh_fd
                                                         : channels->token_fd);
    for (size_t i = 0; i < count; i++) {
        const Credential *credential = rotations->credentials[i];
        bool removed = rotations->items[i].removed;

        int r = await_result(fds[i]);
        closep(&fds[i]);
        if (r < 0)
            strv_take(failures, xasprintf("[Credential %s] %s: %s", credential->name,
                                          removed ? "may not be revoked yet" : "keeps its old secrets",
                                          failure_message()));
        else if (r > 0 && !removed)
            strv_take(applied, xasprintf("[Credential %s] has its new secrets", credential->name));
        if (r > 0 && credential->expose)
            strv_take(unapplied,
                      xasprintf("[Credential %s] is exposed, so the agent keeps its copy%s", credential->name,
                                removed ? "; the audit says whether that is revoked" : ""));
    }
}

void rotations_clear(Rotations *rotations) {
    while (rotations->count > 0)
        rotation_clear(&rotations->items[--rotations->count]);
    if (rotations->login_fd > 0)
        closep(&rotations->login_fd);
}
