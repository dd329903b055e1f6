#include "launch/view-paths.h"

#include "base/alloc.h"
#include "ipc/messages.h"

ViewPath *view_paths_add(ViewPaths *paths, PathUse use, const char *named, ResolvedPath *resolved) {
    ViewPath *path = ARRAY_APPEND(paths->others, paths->n_others);

    *path = (ViewPath){use, xstrdup(named), *resolved};
    *resolved = RESOLVED_PATH_INIT;
    return path;
}

int view_paths_send(const ViewPaths *paths, int fd) {
    for (size_t i = 0; i < paths->n_others; i++) {
        const ViewPath *path = &paths->others[i];

        int r = host_path_send(fd, &(HostPath){path->use, path->named, path->resolved.path, path->resolved.fd,
                                               path->in_home, path->as_owner, path->optional,
                                               i + 1 == paths->n_others});
        if (r < 0)
            return r;
    }
    return 0;
}

int view_paths_receive(int fd, ViewPaths *ret) {
    for (bool done = fd < 0; !done;) {
        CLEANUP(host_path_clear) HostPath sent = {0};

        int r = host_path_receive(fd, &sent);
        if (r < 0)
            return r;
        ResolvedPath resolved = {take_fd(&sent.fd), TAKE(sent.path)};
        ViewPath *path = view_paths_add(ret, sent.use, sent.named, &resolved);
        path->in_home = TAKE(sent.in_home);
        path->as_owner = sent.as_owner;
        path->optional = sent.optional;
        done = sent.is_last;
    }
    return 0;
}

void view_paths_clear(ViewPaths *paths) {
    resolved_path_clear(&paths->workspace);
    resolved_path_clear(&paths->base);
    for (size_t i = 0; i < paths->n_others; i++) {
        resolved_path_clear(&paths->others[i].resolved);
        free(paths->others[i].named);
        free(paths->others[i].in_home);
    }
    free(TAKE(paths->others));
    paths->n_others = 0;
}
