/* A read-only file or folder of the caller's. The agent reads in it what the caller may as its owner, so
 * unlike other ReadOnly= paths it is searched for secrets. */

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "changes/mask/secrets.h"
#include "changes/store/hide.h"
#include "layer.h"
#include "mount/mount.h"

bool view_hides_file(View *view, const char *named, int fd) {
    const FilesystemPolicy *policy = &view->stage->policy->filesystem;
    const Caller *caller = &view->stage->run->caller;
    AUTO_FREE char *real = realpath(fd_path(fd).text, NULL);

    if (hide_matches(&policy->hide, basename(named), false))
        return true;
    if (hide_matches(&policy->show, basename(named), false))
        return false;
    caller_enter(caller);
    AUTO_CLOSE int readable = open(fd_path(fd).text, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    caller_leave(caller);
    if (!secrets_match_file(named, readable) && !(real && secrets_match_file(real, readable)))
        return false;
    strv_add(&view->left_out, named);
    return true;
}

static int make_file(View *view, int fd, const Agent *owner) {
    int bind = layer_bind_groupless(view, fd, owner);
    return bind >= 0 ? bind : mount_clone(fd, "", false, MOUNT_READ_ONLY);
}

/* An installation is large and seldom changes, so it gets no snapshot. Hide= would only break it, and its
 * secrets, such as a library's test keys, are not worth a note. */
static int make_folder(View *view, const ViewPath *path, int fd, const char *real, const Agent *owner) {
    const FilesystemPolicy *policy = &view->stage->policy->filesystem;
    const bool is_program = path->use == PATH_PROGRAM;
    const Strv none = {0};
    CLEANUP(mask_clear)
    Mask mask = {is_program ? &none : &policy->hide, &view->stage->run->caller, -1, fd, real, ""};

    int r = secrets_find_all(&mask, &policy->show, basename(path->named));
    if (r < 0)
        return r;
    for (size_t i = 0; !is_program && i < mask.secrets.count; i++)
        strv_take(&view->left_out, xasprintf("%s/%s", real, mask.secrets.items[i]));
    for (size_t i = 0; !is_program && i < mask.settings.count; i++)
        strv_take(&view->left_out, xasprintf("the passwords in %s/%s", real, mask.settings.items[i]));

    if (!mask_is_empty(&mask))
        return layer_mount_masked(view, &mask, owner, !is_program);
    int bind = layer_bind_groupless(view, fd, owner);
    return bind >= 0 ? bind : layer_mount(view, -1, &fd, 1);
}

int view_add_callers_mount(View *view, const ViewPath *path, int fd, const char *real, const Agent *agent) {
    const Agent *owner = path->as_owner ? agent : NULL;
    struct stat st;

    if (fstat(fd, &st) < 0)
        return fail(errno, "cannot inspect %s: %m", real);
    if (S_ISDIR(st.st_mode))
        return view_add(view, make_folder(view, path, fd, real, owner), real);
    if (path->use != PATH_PROGRAM && view_hides_file(view, path->named, fd))
        return 0;
    return view_add(view, make_file(view, fd, owner), real);
}
