#include "audit/host-chain.h"

#include <signal.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/fail.h"
#include "base/file.h"
#include "base/lock.h"

#define HEAD_FILE RUNTIME_DIR "/audit-head"
#define STORED_FILE AUDIT_DIR "/head"
#define INDEX_OFFSET 4096
/* Longer than its holder waits for the journal. */
#define LOCK_SECONDS 40

typedef struct StoredHead {
    sd_id128_t machine;
    ChainHead head;
} StoredHead;

static int head_fd = -1;
static pid_t opener; /* a child would share its parent's lock */
static sigset_t mask_before;

int host_chain_open(void) {
    if (head_fd >= 0 && opener == getpid())
        return 0;

    /* libsystemd remembers it. */
    int r = sd_id128_get_machine(&(sd_id128_t){0});
    if (r < 0)
        return fail(r, "cannot read the machine ID: %m");
    /* Whatever the umask: the broker's socket is in there. */
    if (mkdir(RUNTIME_DIR, 0755) == 0)
        chmod(RUNTIME_DIR, 0755);
    opener = getpid();
    head_fd = open(HEAD_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    return head_fd < 0 ? fail(errno, "cannot open " HEAD_FILE ": %m") : 0;
}

static int lock_head(int fd) {
    sigset_t suspension;

    /* Ctrl-Z on a command that holds the lock would hold up every run. */
    sigemptyset(&suspension);
    sigaddset(&suspension, SIGTSTP);
    sigaddset(&suspension, SIGTTIN);
    sigaddset(&suspension, SIGTTOU);
    sigprocmask(SIG_BLOCK, &suspension, &mask_before);

    int r = flock(fd, LOCK_EX | LOCK_NB) == 0 ? 0 : fd_lock_within(fd, LOCK_SECONDS);
    if (r >= 0)
        return 0;
    sigprocmask(SIG_SETMASK, &mask_before, NULL);
    return fail_context(r, "cannot lock " HEAD_FILE " (lslocks shows who has it)");
}

static void unlock_head(int fd) {
    flock(fd, LOCK_UN);
    sigprocmask(SIG_SETMASK, &mask_before, NULL);
}

/* A clone starts a chain of its own. */
static ChainHead read_stored_head(void) {
    AUTO_CLOSE int fd = open(STORED_FILE, O_RDONLY | O_CLOEXEC);
    StoredHead stored;
    sd_id128_t machine;

    if (fd < 0 || read(fd, &stored, sizeof(stored)) != sizeof(stored) || sd_id128_get_machine(&machine) < 0 ||
        !sd_id128_equal(stored.machine, machine))
        return (ChainHead){0};
    return stored.head;
}

/* Returns whether it is an earlier boot's. */
static bool read_head(int fd, ChainHead *ret) {
    if (fd >= 0 && pread(fd, ret, sizeof(*ret), 0) == sizeof(*ret))
        return false;
    *ret = read_stored_head();
    return true;
}

int host_chain_lock(HostChain *ret) {
    int r = host_chain_open();
    if (r < 0)
        return r;
    r = lock_head(head_fd);
    if (r < 0)
        return r;
    ret->locked = true;
    ret->new_boot = read_head(head_fd, &ret->head);
    return host_key_load(&ret->key);
}

void host_chain_unlock(HostChain *chain) {
    host_key_wipe(&chain->key);
    if (chain->locked)
        unlock_head(head_fd);
    chain->locked = false;
}

int host_chain_prepare(void) {
    CLEANUP(host_chain_unlock) HostChain chain = {0};

    return host_chain_lock(&chain);
}

int host_chain_announce(HostChain *chain) {
    chain->head.unsure = true;
    if (pwrite(head_fd, &chain->head, sizeof(chain->head), 0) != sizeof(chain->head))
        return fail(errno, "cannot write " HEAD_FILE ": %m");
    return 0;
}

static off_t slot_offset(uint64_t number) {
    return (off_t)(INDEX_OFFSET + number % HOST_INDEX_SIZE * sizeof(HostIndexSlot));
}

/* The entry has been sent, and each of these only adds to what a verifier knows. So none can fail it. */
void host_chain_commit(HostChain *chain, const char *invocation, const char *event) {
    HostIndexSlot slot = {chain->head.count, chain->head.time};

    chain->head.unsure = false;
    memcpy(slot.invocation, invocation, strnlen(invocation, sizeof(slot.invocation)));
    memcpy(slot.event, event, strnlen(event, sizeof(slot.event) - 1));
    const StoredHead stored = {chain->key.machine, chain->head};

    if (pwrite(head_fd, &stored.head, sizeof(stored.head), 0) < 0)
        return;
    AUTO_CLOSE int fd = open(STORED_FILE, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0 || pwrite(fd, &stored, sizeof(stored), 0) < 0)
        return;
    if (pwrite(fd, &slot, sizeof(slot), slot_offset(slot.number)) < 0)
        return;
}

int host_chain_read_head(ChainHead *ret, bool *ret_new_boot) {
    AUTO_CLOSE int fd = open(HEAD_FILE, O_RDONLY | O_CLOEXEC);
    if (fd < 0 && errno != ENOENT)
        return fail(errno, "cannot open " HEAD_FILE ": %m");
    int r = fd < 0 ? 0 : lock_head(fd);
    if (r < 0)
        return r;
    *ret_new_boot = read_head(fd, ret);
    if (fd >= 0)
        unlock_head(fd);
    return 0;
}

int host_index_open(void) {
    return open(STORED_FILE, O_RDONLY | O_CLOEXEC);
}

bool host_index_read(int fd, uint64_t number, HostIndexSlot *ret) {
    if (fd < 0 || pread(fd, ret, sizeof(*ret), slot_offset(number)) != sizeof(*ret))
        return false;
    ret->event[sizeof(ret->event) - 1] = 0;
    return ret->number == number;
}
