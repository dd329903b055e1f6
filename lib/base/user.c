#include "base/user.h"

#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/quantity.h"
#include "base/text.h"

int caller_from_socket(int fd, Caller *ret) {
    struct ucred peer;
    socklen_t size = sizeof(peer), groups_size = 0;

    *ret = (Caller){.uid = (uid_t)-1};
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0 ||
        (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &groups_size) < 0 && errno != ERANGE))
        return fail(errno, "cannot tell who is calling: %m");

    AUTO_FREE gid_t *groups = xcalloc(groups_size, 1);
    if (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, groups, &groups_size) < 0)
        return fail(errno, "cannot tell the caller's groups: %m");
    *ret = (Caller){peer.uid, peer.gid, TAKE(groups), groups_size / sizeof(gid_t)};
    return 0;
}

Caller caller_self(void) {
    int count = getgroups(0, NULL);
    gid_t *groups = xcalloc((size_t)count + 1, sizeof(gid_t));

    count = getgroups(count, groups);
    return (Caller){geteuid(), getegid(), groups, count < 0 ? 0 : (size_t)count, .is_self = true};
}

bool caller_is_in_group(const Caller *caller, gid_t gid) {
    for (size_t i = 0; i < caller->n_groups; i++)
        if (caller->groups[i] == gid)
            return true;
    return caller->gid == gid;
}

void caller_clear(Caller *caller) {
    free(TAKE(caller->groups));
    caller->n_groups = 0;
}

Caller caller_copy(const Caller *caller) {
    Caller copy = {caller->uid, caller->gid};

    for (size_t i = 0; i < caller->n_groups; i++)
        *ARRAY_APPEND(copy.groups, copy.n_groups) = caller->groups[i];
    return copy;
}

static void insist(bool done) {
    if (!done) {
        perror("unitbox: cannot change user");
        abort();
    }
}

/* For this thread alone. libc's wrappers change every thread, and so wait for the one that warms cgroups up.
 */
#ifdef SYS_setresuid32
#define ID_CALL(name, ...) (syscall(SYS_##name##32, __VA_ARGS__) == 0)
#else
#define ID_CALL(name, ...) (syscall(SYS_##name, __VA_ARGS__) == 0)
#endif

void caller_enter(const Caller *caller) {
    if (caller->uid != 0 && !caller->is_self)
        insist(ID_CALL(setgroups, caller->n_groups, caller->groups) &&
               ID_CALL(setresgid, -1, caller->gid, -1) && ID_CALL(setresuid, -1, caller->uid, -1));
}

void caller_leave(const Caller *caller) {
    int saved = errno;

    if (caller->uid != 0 && !caller->is_self)
        insist(ID_CALL(setresuid, -1, 0, -1) && ID_CALL(setresgid, -1, 0, -1) && ID_CALL(setgroups, 0, NULL));
    errno = saved;
}

bool account_find_id(const char *word, bool is_group, uint64_t *ret) {
    if (text_only(word, ASCII_DIGITS))
        return parse_number(word, 0, UINT32_MAX, ret) >= 0;

    const struct group *group = is_group ? getgrnam(word) : NULL;
    const struct passwd *user = is_group ? NULL : getpwnam(word);
    *ret = group ? group->gr_gid : user ? user->pw_uid : 0;
    return group || user;
}
