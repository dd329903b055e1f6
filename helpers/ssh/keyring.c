#include "keyring.h"

#include <endian.h>
#include <openssl/evp.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/process.h"
#include "base/sha256.h"
#include "base/text.h"
#include "credentials/encoding.h"
#include "policy/ssh.h"
#include "run/secret.h"
#include "trust/pem.h"

/* In the unit's own /tmp. None holds a secret. */
#define AGENT_SOCKET "/tmp/agent"
#define TRIAL_SOCKET "/tmp/trial-agent"
#define KNOWN_HOSTS "/tmp/known_hosts"

#define KEY_WANTED "the secret '%s' must be a private key without a passphrase"

int ssh_message_send(int fd, Bytes message, int flags) {
    AUTO_FREE uint8_t *framed = xcalloc(SSH_HEADER_SIZE + message.size, 1);
    size_t size = SSH_HEADER_SIZE + message.size;

    memcpy(framed, &(uint32_t){htobe32((uint32_t)message.size)}, SSH_HEADER_SIZE);
    memcpy(framed + SSH_HEADER_SIZE, message.data, message.size);
    return TEMP_FAILURE_RETRY(send(fd, framed, size, flags | MSG_NOSIGNAL)) == (ssize_t)size ? 0 : -EPIPE;
}

char *ssh_fingerprint(Bytes key) {
    uint8_t digest[SHA256_SIZE];
    char encoded[2 * SHA256_SIZE];

    EVP_EncodeBlock((uint8_t *)encoded, sha256(key.data, key.size, digest), sizeof(digest));
    return xasprintf("SHA256:%.*s", (int)strcspn(encoded, "="), encoded);
}

static int connect_to(const char *agent) {
    struct sockaddr_un address = {AF_UNIX};

    snprintf(address.sun_path, sizeof(address.sun_path), "%s", agent);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, &address, sizeof(address)) < 0)
        return fail(errno, "cannot reach ssh-agent: %m");
    return take_fd(&fd);
}

int keyring_connect(void) {
    return connect_to(AGENT_SOCKET);
}

static bool receive(int fd, uint8_t *data, size_t size) {
    return size > 0 && size <= SSH_MESSAGE_MAX &&
           TEMP_FAILURE_RETRY(recv(fd, data, size, MSG_WAITALL)) == (ssize_t)size;
}

int keyring_ask(int fd, Bytes request, Bytes *ret) {
    static uint8_t answer[SSH_MESSAGE_MAX];
    uint8_t header[SSH_HEADER_SIZE];

    if (ssh_message_send(fd, request, 0) < 0 || !receive(fd, header, sizeof(header)) ||
        !receive(fd, answer, ssh_read_length(header)))
        return fail(EPIPE, "ssh-agent gave no answer");
    *ret = (Bytes){answer, ssh_read_length(header)};
    return 0;
}

static int run(const char *agent, const Strv *command, int input_fd) {
    CLEANUP(strv_clear) Strv environment = {0};
    AUTO_FREE char *output = NULL;

    strv_take(&environment, xasprintf("SSH_AUTH_SOCK=%s", agent));
    strv_add(&environment, "SSH_ASKPASS_REQUIRE=never");
    AUTO_CLOSE int output_fd = memfd_create("output", MFD_CLOEXEC);
    if (output_fd < 0)
        return fail(errno, "cannot make a file in memory: %m");
    int r = process_feed(command->items[0], command->items, environment.items, input_fd, output_fd);
    if (r == -ENOENT)
        return fail_context(r, "Type=ssh-key needs OpenSSH's client, 8.9 or newer, on this host");
    if (r <= 0)
        return r;

    r = fd_read_all(output_fd, MIB, &output, NULL);
    if (r < 0)
        return r;
    return fail(EIO, "%s failed%s%.*s", command->items[0], *output ? ": " : "", (int)strcspn(output, "\r\n"),
                output);
}

static int start_agent(const char *agent) {
    CLEANUP(strv_clear) Strv command = {0};

    /* It goes into the background once it listens. With -P it loads no library that a client names. */
    strv_split(&command, SSH_AGENT_PROGRAM " -s -P !* -a");
    strv_add(&command, agent);
    return run(agent, &command, -1);
}

/* OpenSSH reads a key only as it would have written it. */
static int open_key(const char *secret) {
    AUTO_WIPE char *text = NULL, *key = NULL;

    int r = secret_read(secret, &text);
    if (r < 0)
        return r;
    r = pem_find_private_key(text, &key);
    if (r == 0)
        r = fail(EINVAL, "it has none in OpenSSH's format or PEM");
    if (r < 0)
        return fail_context(r, KEY_WANTED, secret);

    AUTO_CLOSE int fd = memfd_from(key, strlen(key));
    if (fd < 0)
        return fd;
    if (lseek(fd, 0, SEEK_SET) < 0)
        return fail(errno, "cannot rewind a file in memory: %m");
    return take_fd(&fd);
}

/* `command` is ssh-add's. */
static int feed_key(const char *agent, const Strv *command, const char *secret) {
    AUTO_CLOSE int key_fd = open_key(secret);
    if (key_fd < 0)
        return key_fd;
    int r = run(agent, command, key_fd);
    return r == -EIO ? fail_context(r, KEY_WANTED, secret) : r;
}

/* `line` is one of known_hosts. */
static Bytes decode_key(const char *line) {
    const char *encoded = strrchr(line, ' ') + 1;
    size_t padding = strlen(encoded + strcspn(encoded, "="));
    uint8_t *data = xcalloc(strlen(encoded), 1);

    int size = EVP_DecodeBlock(data, (const uint8_t *)encoded, (int)strlen(encoded));
    return (Bytes){data, size > (int)padding ? (size_t)size - padding : 0};
}

static void add_destinations(Keyring *keyring, const Credential *credential, Strv *command, Strv *hosts) {
    for (const Rule *rule = credential->allow.items; rule < credential->allow.items + credential->allow.count;
         rule++) {
        size_t known = hosts->count;

        strv_take(command, xasprintf("-h%s@%s", credential->user, rule->host));
        ssh_known_hosts(credential, rule, rule->host, hosts);
        for (; known < hosts->count; known++)
            *ARRAY_APPEND(keyring->destinations, keyring->count) = (Destination){
                .credential = credential,
                .rule = rule,
                .host = rule->host,
                .host_key = decode_key(hosts->items[known]),
                .is_authority = text_after(hosts->items[known], SSH_AUTHORITY) != NULL,
            };
    }
}

static bool has_key(const Credential *credential, const char *secret) {
    return credential->type == CREDENTIAL_SSH_KEY && streq(credential->secret, secret);
}

/* ssh-agent holds a key once, so it gets the destinations of all credentials that share the secret. */
static int add_key(Keyring *keyring, const CredentialList *credentials, const char *secret) {
    CLEANUP(strv_clear) Strv command = {0}, hosts = {0};

    strv_split(&command, SSH_ADD_PROGRAM " -q -k -H " KNOWN_HOSTS);
    for (size_t i = 0; i < credentials->count; i++)
        if (has_key(&credentials->items[i], secret))
            add_destinations(keyring, &credentials->items[i], &command, &hosts);
    strv_add(&command, "-");
    strv_add(&hosts, "");

    AUTO_FREE char *text = strv_join(&hosts, "\n");
    int r = file_write(AT_FDCWD, KNOWN_HOSTS, 0600, text, strlen(text));
    if (r < 0)
        return r;
    return feed_key(AGENT_SOCKET, &command, secret);
}

/* The answer is valid until the next request. */
static int ask_once(const char *agent, Bytes request, Bytes *ret) {
    AUTO_CLOSE int fd = connect_to(agent);
    return fd < 0 ? fd : keyring_ask(fd, request, ret);
}

/* Asks for the public half of the key that was added last. */
static int identify_key(Keyring *keyring, Bytes *ret) {
    Bytes answer;

    int r = ask_once(AGENT_SOCKET, (Bytes){&(uint8_t){SSH_AGENTC_REQUEST_IDENTITIES}, 1}, &answer);
    if (r < 0)
        return r;
    if (ssh_answer_count_keys(answer, ret) != ++keyring->n_keys)
        return fail(EEXIST, "another credential has the same key in another secret; give both one Secret=");
    return 0;
}

static const Destination *find_first(const Keyring *keyring, const Credential *credential) {
    for (size_t i = 0; i < keyring->count; i++)
        if (keyring->destinations[i].credential == credential && !keyring->destinations[i].is_lost)
            return &keyring->destinations[i];
    return NULL;
}

static int digest_secret(const char *secret, uint8_t ret[SHA256_SIZE]) {
    AUTO_WIPE char *text = NULL;

    int r = secret_read(secret, &text);
    if (r >= 0)
        sha256(text, strlen(text), ret);
    return r;
}

static int load_key(Keyring *keyring, const CredentialList *credentials, const char *secret) {
    size_t first = keyring->count;
    uint8_t digest[SHA256_SIZE];
    Bytes key;

    int r = digest_secret(secret, digest);
    if (r < 0)
        return r;
    r = add_key(keyring, credentials, secret);
    if (r < 0)
        return r;
    r = identify_key(keyring, &key);
    if (r < 0)
        return r;
    for (size_t i = first; i < keyring->count; i++) {
        keyring->destinations[i].key = bytes_copy(key);
        memcpy(keyring->destinations[i].digest, digest, sizeof(digest));
    }
    return 0;
}

static int record_key(const Keyring *keyring, const Credential *credential, const char *result,
                      Audit *audit) {
    AUTO_FREE char *fingerprint = ssh_fingerprint(find_first(keyring, credential)->key);

    return audit_emit(audit, AUDIT_TOKEN_ISSUE,
                      AUDIT_FIELDS({"CREDENTIAL", credential->name},
                                   {"TYPE", credential_type_name(credential->type)}, {"RESULT", result},
                                   {"FINGERPRINT", fingerprint}),
                      "Gave ssh-agent the key of credential '%s'", credential->name);
}

static int load_credential(Keyring *keyring, const Policy *policy, const Credential *credential,
                           Audit *audit) {
    int r = find_first(keyring, credential) ? 0 : load_key(keyring, &policy->credentials, credential->secret);
    return r < 0 ? r : record_key(keyring, credential, "issued", audit);
}

static bool is_in_use(const Keyring *keyring, Bytes key) {
    for (size_t i = 0; i < keyring->count; i++)
        if (!keyring->destinations[i].is_lost && bytes_equal(keyring->destinations[i].key, key))
            return true;
    return false;
}

/* Takes a key out of ssh-agent, unless a destination still has it. */
static int release_key(Keyring *keyring, Bytes key) {
    const size_t head = 1 + sizeof(uint32_t);
    AUTO_FREE uint8_t *request = xcalloc(head + key.size, 1);
    Bytes answer;

    if (is_in_use(keyring, key))
        return 0;
    request[0] = SSH_AGENTC_REMOVE_IDENTITY;
    memcpy(request + 1, &(uint32_t){htobe32((uint32_t)key.size)}, sizeof(uint32_t));
    memcpy(request + head, key.data, key.size);

    int r = ask_once(AGENT_SOCKET, (Bytes){request, head + key.size}, &answer);
    if (r < 0)
        return r;
    if (*answer.data != SSH_AGENT_SUCCESS)
        return fail(EIO, "ssh-agent did not give up the old key");
    keyring->n_keys--;
    return 0;
}

static void lose_destinations(Keyring *keyring, const Credential *credential, const Rotation *rotation) {
    for (size_t i = 0; i < keyring->count; i++) {
        Destination *destination = &keyring->destinations[i];

        if (destination->credential == credential &&
            (rotation->removed || strv_contains(&rotation->lost_rules, destination->rule->text)))
            destination->is_lost = true;
    }
}

/* Adding a key that ssh-agent has would replace its constraints. So a second agent, which nothing else
 * reaches, first tells the public half. `ret` is owned. */
static int try_key(Keyring *keyring, const char *secret, Bytes *ret) {
    CLEANUP(strv_clear) Strv command = {0};
    Bytes answer, key;

    int r = keyring->has_trial_agent ? 0 : start_agent(TRIAL_SOCKET);
    if (r < 0)
        return r;
    keyring->has_trial_agent = true;
    strv_split(&command, SSH_ADD_PROGRAM " -q -k -");
    r = feed_key(TRIAL_SOCKET, &command, secret);
    if (r < 0)
        return r;
    r = ask_once(TRIAL_SOCKET, (Bytes){&(uint8_t){SSH_AGENTC_REQUEST_IDENTITIES}, 1}, &answer);
    if (r < 0)
        return r;
    if (ssh_answer_count_keys(answer, &key) == 0)
        return fail(EIO, "ssh-agent did not take the key");
    *ret = bytes_copy(key);
    return ask_once(TRIAL_SOCKET, (Bytes){&(uint8_t){SSH_AGENTC_REMOVE_ALL_IDENTITIES}, 1}, &answer);
}

/* A file that was only saved anew holds no new key. */
static int has_new_key(Keyring *keyring, const Credential *credential) {
    const Destination *first = find_first(keyring, credential);
    uint8_t digest[SHA256_SIZE];
    Bytes key = {0};

    int r = digest_secret(credential->secret, digest);
    if (r < 0 || memcmp(digest, first->digest, sizeof(digest)) == 0)
        return r;
    r = try_key(keyring, credential->secret, &key);
    if (r >= 0)
        r = !bytes_equal(key, first->key);
    if (r > 0 && is_in_use(keyring, key))
        r = fail(EEXIST, "its secret has changed, but holds the key of another credential");
    free(key.data);
    return r;
}

/* For all credentials that share the secret. Returns whether it has changed. */
static int replace_key(Keyring *keyring, const Policy *policy, const Credential *credential, Audit *audit) {
    CLEANUP(keyring_clear) Keyring fresh = {.n_keys = keyring->n_keys};

    int r = has_new_key(keyring, credential);
    if (r <= 0)
        return r;
    r = load_key(&fresh, &policy->credentials, credential->secret);
    if (r < 0)
        return r;

    keyring->n_keys = fresh.n_keys;
    for (Destination *old = keyring->destinations;
         fresh.destinations && old < keyring->destinations + keyring->count; old++)
        if (has_key(old->credential, credential->secret)) {
            free(old->key.data);
            old->key = bytes_copy(fresh.destinations->key);
            memcpy(old->digest, fresh.destinations->digest, sizeof(old->digest));
        }
    r = record_key(keyring, credential, "rotated", audit);
    return r < 0 ? r : 1;
}

int keyring_rotate(Keyring *keyring, const Policy *policy, const Rotation *rotation, Audit *audit) {
    const Credential *credential = policy_find_credential(policy, rotation->credential);
    const Destination *first = find_first(keyring, credential);
    int changed = 0;

    if (!first)
        return 0;
    Bytes old = bytes_copy(first->key);
    lose_destinations(keyring, credential, rotation);
    secrets_override(&rotation->secrets);
    if (!rotation->keeps_key && find_first(keyring, credential))
        changed = replace_key(keyring, policy, credential, audit);
    secrets_override(NULL);

    int r = release_key(keyring, old);
    free(old.data);
    return r < 0 ? r : changed;
}

int keyring_load(Keyring *keyring, const Policy *policy, Audit *audit) {
    int r = start_agent(AGENT_SOCKET);
    if (r < 0)
        return r;

    for (size_t i = 0; i < policy->credentials.count; i++) {
        const Credential *credential = &policy->credentials.items[i];

        r = credential->type == CREDENTIAL_SSH_KEY ? load_credential(keyring, policy, credential, audit) : 0;
        if (r < 0)
            return fail_context(r, "%s: cannot use [Credential %s]", credential->origin, credential->name);
    }
    return 0;
}

void keyring_clear(Keyring *keyring) {
    for (size_t i = 0; i < keyring->count; i++) {
        free(keyring->destinations[i].key.data);
        free(keyring->destinations[i].host_key.data);
    }
    free(keyring->destinations);
    *keyring = (Keyring){0};
}

/* A host's certificate holds the key of the authority that signed it, and the host's names. */
static bool is_server(const Destination *destination, Bytes host_key) {
    if (!destination->is_authority)
        return bytes_equal(host_key, destination->host_key);
    return memmem(host_key.data, host_key.size, destination->host_key.data, destination->host_key.size);
}

const Destination *keyring_find(const Keyring *keyring, Bytes host_key, const SshRequest *login) {
    const Destination *best = NULL;
    unsigned best_fit = 0;

    for (size_t i = 0; host_key.size > 0 && i < keyring->count; i++) {
        const Destination *destination = &keyring->destinations[i];
        const char *host = destination->host;
        unsigned fit = 1;

        fit += bytes_equal(login->key, destination->key) ? 4 : 0;
        fit += bytes_are(login->user, destination->credential->user) ? 2 : 0;
        fit += memmem(host_key.data, host_key.size, host, strlen(host)) ? 1 : 0;
        /* In doubt, it is the one that is lost. */
        fit = 2 * fit + destination->is_lost;
        if (is_server(destination, host_key) && fit > best_fit) {
            best = destination;
            best_fit = fit;
        }
    }
    return best;
}

bool keyring_allows(const Keyring *keyring, Bytes host_key, const SshRequest *login) {
    const Destination *best = keyring_find(keyring, host_key, login);

    return best && !best->is_lost && bytes_equal(login->key, best->key) &&
           bytes_are(login->user, best->credential->user);
}
