#include "run/pool.h"

#include <sys/socket.h>
#include <sys/un.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/sha256.h"
#include "base/text.h"

static void add_file(json_t *facts, const char *path) {
    struct stat st = {0};

    stat(path, &st);
    json_array_append_new(facts, json_pack("[IIII]", (json_int_t)st.st_dev, (json_int_t)st.st_ino,
                                           (json_int_t)st.st_ctim.tv_sec, (json_int_t)st.st_ctim.tv_nsec));
}

char *pool_fingerprint(const Launch *launch) {
    /* These change with the packages. */
    static const char *const host_files[] = {"/etc/ld.so.cache", "/usr/bin", HELPER_DIR};
    /* The settings as written, in which ${TENANT} still stands for any. */
    AUTO_JSON json_t *facts = must(json_pack("[O]", launch->policy->settings));

    for (size_t i = 0; i < ELEMENTS(host_files); i++)
        add_file(facts, host_files[i]);
    for (size_t i = 0; i < launch->secrets.count; i++)
        add_file(facts, launch->secrets.items[i].path);

    AUTO_FREE char *text = json_format(facts);
    return sha256_hex(text, strlen(text));
}

/* A sandbox is made before its workspace's disk is known. */
static bool suits_workspace(const Policy *policy) {
    return policy->limits.io_read_max == UNLIMITED && policy->limits.io_write_max == UNLIMITED;
}

bool pool_claim(const Launch *launch, Message *ret) {
    static const struct sockaddr_un address = {AF_UNIX, POOL_SOCKET};
    const RunRequest *request = launch->request;
    const char *workspace = json_get_string(launch->record, "workspace");
    const struct timeval patience = {.tv_sec = 1};

    if (launch->policy->pool == 0 || request->standby || request->name ||
        request->policy.properties.count > 0 || !policy_is_installed_name(request->policy.policy) ||
        (workspace && !suits_workspace(launch->policy)))
        return false;

    AUTO_FREE char *fingerprint = pool_fingerprint(launch);
    AUTO_JSON json_t *claim =
        must(json_pack("{ss, ss}", "policy", launch->policy->name, "fingerprint", fingerprint));
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    return setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) == 0 &&
           setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) == 0 &&
           connect(fd, &address, sizeof(address)) == 0 && channel_send(fd, claim, NULL, 0) >= 0 &&
           channel_receive(fd, ret, 0) > 0;
}
