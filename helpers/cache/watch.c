#include "watch.h"

#include <limits.h>
#include <sys/fanotify.h>
#include <sys/stat.h>

#include "base/fail.h"
#include "base/file.h"
#include "base/quantity.h"
#include "base/text.h"
#include "cache/merge.h"

/* A file that is new and still empty holds nothing of an earlier run's. Every other counts as cached, under
 * whatever name the run has given it. */
static bool is_runs_own(const WatchedCache *watch, const struct statx *file) {
    return file->stx_size == 0 && (file->stx_mask & STATX_BTIME) &&
           (uint64_t)file->stx_btime.tv_sec * USEC_PER_SEC + file->stx_btime.tv_nsec / 1000 >=
               watch->since_usec;
}

/* Returns whether the open may go ahead. */
static int record_open(WatchedCache *watch, Audit *audit, int fd) {
    char link[32], path[PATH_MAX + 1] = "";
    struct statx file;

    if (statx(fd, "", AT_EMPTY_PATH, STATX_SIZE | STATX_BTIME, &file) < 0)
        return 0;
    if (is_runs_own(watch, &file))
        return 1;

    snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    if (readlink(link, path, PATH_MAX) < 0)
        return 0;

    const char *inside = path_is_within(path, watch->path) ? path + strlen(watch->path) + 1 : path;
    if ((watch->audit_cost += cache_audit_cost(strlen(inside))) > CACHE_AUDIT_MAX)
        return fail(E2BIG, "the run opened more files in the cache %s than may be put in the journal",
                    watch->name);

    int r = audit_emit(
        audit, AUDIT_CACHE_READ,
        AUDIT_FIELDS({"CACHE", watch->name}, {"PATH", inside}, {"BYTES", format_number(file.stx_size).text}),
        "Cache %s: read %s", watch->name, inside);
    if (r < 0 || (r = fd_write_all(watch->reads_fd, inside, strlen(inside) + 1)) < 0)
        return r;
    return 1;
}

static int answer(WatchedCache *watch, Audit *audit, int event_fd) {
    AUTO_CLOSE int fd = event_fd;

    int r = record_open(watch, audit, fd);
    struct fanotify_response response = {.fd = fd, .response = r > 0 ? FAN_ALLOW : FAN_DENY};

    /* Once is enough. Should the kernel refuse the mark, it only asks again. */
    if (r > 0)
        fanotify_mark(watch->fanotify_fd, FAN_MARK_ADD | FAN_MARK_IGNORED_MASK | FAN_MARK_IGNORED_SURV_MODIFY,
                      FAN_OPEN_PERM, fd, NULL);
    /* ENOENT: the process was killed while it waited. */
    if (write(watch->fanotify_fd, &response, sizeof(response)) < 0 && errno != ENOENT && r >= 0)
        return fail(errno, "cannot answer the kernel: %m");
    return r;
}

int watch_serve(WatchedCache *watch, Audit *audit) {
    struct fanotify_event_metadata events[64];
    int r = 0;

    /* If the kernel cannot open a file for us, it refuses that open and gives us the error. */
    ssize_t size = read(watch->fanotify_fd, events, sizeof(events));
    for (struct fanotify_event_metadata *event = events; r >= 0 && FAN_EVENT_OK(event, size);
         event = FAN_EVENT_NEXT(event, size))
        r = event->fd < 0 ? fail(EOVERFLOW, "the kernel lost count of the opens")
                          : answer(watch, audit, event->fd);
    return r;
}

void watch_clear(WatchedCache *watch) {
    free(watch->name);
    free(watch->path);
    closep(&watch->fanotify_fd);
    closep(&watch->reads_fd);
}
