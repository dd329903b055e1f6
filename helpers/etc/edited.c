#include "edited.h"

#include "base/alloc.h"
#include "base/file.h"
#include "base/text.h"
#include "dpkg.h"
#include "run/etc-copy.h"

static int note_for_programs(int folder_fd, const char *package, const char *paths) {
    CLEANUP(strv_clear) Strv files = {0};

    int r = dpkg_list(package, ".list", &files);
    for (size_t i = 0; r >= 0 && i < files.count; i++) {
        const char *name = strrchr(files.items[i], '/');

        if (name && name - files.items[i] >= 3 && strncmp(name - 3, "bin", 3) == 0)
            r = file_write(folder_fd, name + 1, 0644, paths, strlen(paths));
    }
    return r;
}

static int note_package(int folder_fd, const char *package, const Strv *left_out) {
    CLEANUP(strv_clear) Strv conffiles = {0}, edited = {0};

    int r = dpkg_list(package, ".conffiles", &conffiles);
    if (r < 0)
        return r;
    STRV_FOREACH (path, &conffiles)
        if (strv_contains(left_out, path))
            strv_add(&edited, path);
    if (edited.count == 0)
        return 0;
    AUTO_FREE char *paths = strv_join(&edited, "\n");
    return note_for_programs(folder_fd, package, paths);
}

int note_edited_conffiles(int copy_fd, const Strv *left_out) {
    CLEANUP(strv_clear) Strv packages = {0};

    int r = mkdir_parents(copy_fd, ETC_COPY_EDITED, 0755);
    if (r < 0)
        return r;
    AUTO_CLOSE int folder_fd = open_resolved(copy_fd, ETC_COPY_EDITED, O_PATH, 0);
    if (folder_fd < 0)
        return folder_fd;
    r = dpkg_list_packages(".conffiles", &packages);
    for (size_t i = 0; r >= 0 && i < packages.count; i++)
        r = note_package(folder_fd, packages.items[i], left_out);
    return r;
}
