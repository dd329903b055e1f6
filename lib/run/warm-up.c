#include "run/warm-up.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>

#include "base/alloc.h"
#include "base/file.h"
#include "run/cgroup.h"

#define MOVES 20
#define PAUSE_MSEC 4 /* less than any grace period worth avoiding */

static pthread_t thread;
static bool started;

static void *keep_moving(void *unused) {
    AUTO_FREE char *cgroup = NULL;

    if (cgroup_of("/proc/self", &cgroup) < 0)
        return NULL;

    AUTO_FREE char *path = xasprintf(CGROUP_ROOT "%s/cgroup.procs", cgroup);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);
    /* No process has this number, so nothing is moved; but the kernel takes its lock before it looks. */
    for (unsigned i = 0; fd >= 0 && i < MOVES && (write(fd, "2147483647", 10) >= 0 || errno == ESRCH); i++)
        poll(NULL, 0, PAUSE_MSEC);
    return NULL;
}

void warm_up_cgroups(unsigned systemd_version) {
    sigset_t all, before;

    if (systemd_version >= 256)
        return;
    warm_up_wait();
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    started = pthread_create(&thread, NULL, keep_moving, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void warm_up_wait(void) {
    if (started)
        pthread_join(thread, NULL);
    started = false;
}
