#include "filter.h"

#include <linux/netlink.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "base/fail.h"

DEFINE_CLEANUP(scmp_filter_ctx, seccomp_release)

int filter_verify(bool nested_sandbox) {
    /* The kernel's own answers would be EPERM, EPERM and EINVAL. */
    if (syscall(SYS_reboot, 0, 0, 0, 0) == 0 || errno != ENOSYS)
        return fail(ENOTSUP, "SystemCallFilter= is not in force; the kernel and systemd need seccomp");

    AUTO_CLOSE int fd = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0);
    if (fd >= 0 || errno != EAFNOSUPPORT)
        return fail(ENOTSUP, "RestrictAddressFamilies= is not in force");

    if (!nested_sandbox && (unshare(CLONE_NEWUSER | CLONE_PTRACE) == 0 || errno != EPERM))
        return fail(ENOTSUP, "RestrictNamespaces= is not in force");
    return 0;
}

/* The kernel reads these arguments as 32 bits, so the upper half must not get a call past the rule. */
static struct scmp_arg_cmp equals(unsigned argument, uint32_t value) {
    return SCMP_CMP(argument, SCMP_CMP_MASKED_EQ, UINT32_MAX, value);
}

/* A process that its tracer holds at its exit takes no SIGKILL, so two that held each other would never end.
 */
static int refuse_exit_stops(scmp_filter_ctx filter, uint32_t request) {
    return seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(ptrace), 2, equals(0, request),
                            SCMP_CMP(3, SCMP_CMP_MASKED_EQ, PTRACE_O_TRACEEXIT, PTRACE_O_TRACEEXIT));
}

int filter_extend(bool full_ptrace) {
    /* Typing into a terminal. */
    static const uint32_t requests[] = {TIOCSTI, TIOCLINUX};
    /* Large parts of the kernel that an agent has no use for. */
    static const uint32_t protocols[] = {NETLINK_NETFILTER, NETLINK_XFRM, NETLINK_GENERIC,
                                         NETLINK_KOBJECT_UEVENT};
    /* Those that take options. Some processors also have the last, an older number for the first. */
    static const uint32_t tracings[] = {PTRACE_SETOPTIONS, PTRACE_SEIZE, 21};
    int r = 0;

    CLEANUP(seccomp_releasep) scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    if (!filter)
        return fail(ENOMEM, "cannot make a system call filter");

    for (size_t i = 0; r >= 0 && i < ELEMENTS(requests); i++)
        r = seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(ioctl), 1, equals(1, requests[i]));
    for (size_t i = 0; r >= 0 && i < ELEMENTS(protocols); i++)
        r = seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPROTONOSUPPORT), SCMP_SYS(socket), 2,
                             equals(0, AF_NETLINK), equals(2, protocols[i]));
    for (size_t i = 0; r >= 0 && !full_ptrace && i < ELEMENTS(tracings); i++)
        r = refuse_exit_stops(filter, tracings[i]);
    if (r < 0 || (r = seccomp_load(filter)) < 0)
        return fail(r, "cannot load the system call filter: %m");
    return 0;
}
