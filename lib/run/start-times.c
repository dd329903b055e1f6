#include "run/start-times.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "base/fail.h"
#include "base/file.h"
#include "base/quantity.h"
#include "run/live.h"

/* That is the only folder under /run which a supervisor has. Another layout needs another name. */
#define START_TIMES_PATH LIVE_DIR "/.start-times"

const uint64_t start_bounds[START_BOUNDS] = {2500,   5000,   10000,   25000,   50000,   100000,
                                             250000, 500000, 1000000, 5000000, 30000000};

void start_times_add(const Run *run) {
    struct stat st;
    size_t bucket = 0;

    AUTO_CLOSE int fd = open(START_TIMES_PATH, O_RDWR | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &st) < 0 || st.st_size != sizeof(StartTimes))
        return;
    StartTimes *times = mmap(NULL, sizeof(*times), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (times == MAP_FAILED)
        return;

    uint64_t now = now_usec(CLOCK_REALTIME), usec = now > run->started ? now - run->started : 0;
    while (bucket < START_BOUNDS && usec > start_bounds[bucket])
        bucket++;
    __atomic_add_fetch(&times->by_warmth[run->warm].counts[bucket], 1, __ATOMIC_RELAXED);
    __atomic_add_fetch(&times->by_warmth[run->warm].usec, usec, __ATOMIC_RELAXED);
    munmap(times, sizeof(*times));
}

int start_times_read(StartTimes *ret) {
    *ret = (StartTimes){0};

    AUTO_CLOSE int fd = open(START_TIMES_PATH, O_RDONLY | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT)
        return file_replace(START_TIMES_PATH, 0600, ret, sizeof(*ret), false);
    if (fd < 0)
        return fail(errno, "cannot open " START_TIMES_PATH ": %m");
    if (read(fd, ret, sizeof(*ret)) != sizeof(*ret))
        return fail(EBADMSG, START_TIMES_PATH " is damaged; remove it");
    return 0;
}
