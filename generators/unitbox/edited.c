#include "edited.h"

#include "base/alloc.h"
#include "base/file.h"
#include "base/quantity.h"
#include "base/text.h"
#include "report.h"
#include "run/etc-copy.h"

static bool is_shown(const Run *run, const char *path) {
    STRV_FOREACH (shown, &run->read_only)
        if (path_is_within(path, shown))
            return true;
    return false;
}

void report_edited_settings(const Run *run) {
    AUTO_FREE char *note = xasprintf(ETC_COPY_CURRENT "/" ETC_COPY_EDITED "/%s", basename(run->program));
    AUTO_FREE char *paths = NULL;

    if (run->base || file_read(AT_FDCWD, note, MIB, &paths, NULL) < 0)
        return;
    for (char *state, *path = strtok_r(paths, "\n", &state); path; path = strtok_r(NULL, "\n", &state)) {
        const char *quote = strchr(path, ' ') ? "\"" : "";

        if (!is_shown(run, path))
            report_line(
                "run %s lacked a file of %s's that was edited on this host; if it holds no secret, add "
                "ReadOnly=%s%s%s to [Filesystem]",
                run->name, run->program, quote, path, quote);
    }
}
