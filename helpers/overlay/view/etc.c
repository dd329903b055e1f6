/* The run's /etc: made-up files, which view_make_root() lays over the copy of the host's packaged ones. */

#include <sys/stat.h>
#include <sys/utsname.h>
#include <systemd/sd-id128.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "mount/mount.h"
#include "plan/plan.h"
#include "run/etc-copy.h"
#include "view.h"

/* What packages compile from their files in /usr, and cannot work without. Keep docs/tools.md in step. */
static const char *const indexes[] = {"/var/lib/aspell", "/var/lib/ghc", "/var/lib/ghostscript",
                                      "/var/lib/texmf"};

static int add_indexes(View *view) {
    struct stat st;
    int r = 0;

    for (size_t i = 0; r >= 0 && i < ELEMENTS(indexes); i++)
        if (lstat(indexes[i], &st) == 0 && S_ISDIR(st.st_mode))
            r = view_add(view, mount_clone(AT_FDCWD, indexes[i], false, MOUNT_READ_ONLY), indexes[i]);
    return r;
}

static int write_text(View *view, const char *path, const char *text) {
    return view_write(view, path, text, strlen(text));
}

static int add_machine_id(View *view) {
    sd_id128_t id;

    int r = sd_id128_randomize(&id);
    if (r < 0)
        return fail(r, "cannot make a machine ID: %m");
    AUTO_FREE char *line = xasprintf("%s\n", SD_ID128_TO_STRING(id));
    return write_text(view, "/etc/machine-id", line);
}

int view_add_etc(View *view) {
    struct utsname host;

    uname(&host);
    AUTO_FREE char *hosts = xasprintf("127.0.0.1 localhost\n::1 localhost\n127.0.1.1 %s\n", host.nodename);

    view_add_link(view, "/etc/mtab", "../proc/self/mounts");
    int r = write_text(view, "/etc/hosts", hosts);
    if (r < 0 ||
        (r = write_text(view, "/etc/resolv.conf", "nameserver " EGRESS_ADDRESS "\nsearch .\n")) < 0 ||
        (r = write_text(view, "/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n")) < 0)
        return r;
    r = add_machine_id(view);
    if (r < 0 || !view_is_on_host(view))
        return r;
    view->etc_copy_fd = etc_copy_open();
    if (view->etc_copy_fd < 0)
        return view->etc_copy_fd;
    return add_indexes(view);
}

int view_add_accounts(View *view, const Agent *agent) {
    AUTO_FREE char *users =
        xasprintf("root:x:0:0::/:/usr/sbin/nologin\n" AGENT_USER ":x:%u:%u::" AGENT_HOME
                  ":%s\nnobody:x:65534:65534::/:/usr/sbin/nologin\n",
                  agent->uid, agent->gid,
                  view_is_on_host(view) && access("/bin/bash", X_OK) == 0 ? "/bin/bash" : "/bin/sh");
    AUTO_FREE char *groups = xasprintf("root:x:0:\n" AGENT_USER ":x:%u:\nnogroup:x:65534:\n", agent->gid);

    int r = write_text(view, "/etc/passwd", users);
    return r < 0 ? r : write_text(view, "/etc/group", groups);
}

static int write_hex(View *view, const char *path, const char *hex) {
    size_t size = strlen(hex) / 2;
    AUTO_FREE unsigned char *bytes = xcalloc(size, 1);

    for (size_t i = 0; i < 2 * size; i++)
        bytes[i / 2] =
            (unsigned char)(bytes[i / 2] << 4 | (hex[i] <= '9' ? hex[i] - '0' : hex[i] - 'a' + 10));
    return view_write(view, path, bytes, size);
}

int view_add_files(View *view, json_t *files) {
    const char *path;
    json_t *file;
    int r = 0;

    json_object_foreach (files, path, file) {
        if (json_get_string(file, "link"))
            view_add_link(view, path, json_get_string(file, "link"));
        else if (json_get_string(file, "hex"))
            r = write_hex(view, path, json_get_string(file, "hex"));
        else
            r = write_text(view, path, json_get_string(file, "text"));
        if (r < 0)
            break;
    }
    return r;
}
