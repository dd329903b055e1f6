#include "launch/project.h"

#include "base/alloc.h"
#include "base/executable.h"
#include "base/file.h"
#include "base/text.h"

static bool is_top(const char *folder) {
    static const char *const marks[] = {".git", ".hg", ".jj"};

    for (size_t i = 0; i < ELEMENTS(marks); i++) {
        AUTO_FREE char *path = xasprintf("%s/%s", folder, marks[i]);

        if (faccessat(AT_FDCWD, path, F_OK, AT_EACCESS) == 0)
            return true;
    }
    return false;
}

char *project_find(const char *folder, const char *home) {
    AUTO_FREE char *top = xstrdup(folder);

    for (; *top == '/' && !path_is_within(home, top); *strrchr(top, '/') = 0)
        if (is_top(top))
            return TAKE(top);
    return NULL;
}
