#include "run/cgroup.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/quantity.h"
#include "base/text.h"

int cgroup_of(const char *process, char **ret_path) {
    AUTO_FREE char *file = xasprintf("%s/cgroup", process), *text = NULL;

    int r = file_read(AT_FDCWD, file, MIB, &text, NULL);
    if (r < 0)
        return r;
    const char *path = text_find_line(text, "0::");
    if (!path)
        return fail(ENOTSUP, "this host does not use cgroup v2");
    *ret_path = xstrndup(path, strcspn(path, "\n"));
    return 0;
}

int cgroup_read(const char *path, const char *file, char **ret) {
    AUTO_FREE char *whole = xasprintf(CGROUP_ROOT "%s/%s", path, file);
    size_t size;

    int r = file_read(AT_FDCWD, whole, MIB, ret, &size);
    if (r >= 0 && size > 0 && (*ret)[size - 1] == '\n')
        (*ret)[size - 1] = 0;
    return r;
}

int cgroup_read_number(const char *path, const char *file, const char *key, uint64_t *ret) {
    AUTO_FREE char *text = NULL, *start = xasprintf("%s%s", key ? key : "", key ? " " : "");

    int r = cgroup_read(path, file, &text);
    if (r < 0)
        return r;
    const char *value = text_find_line(text, start);
    if (!value)
        return fail(ENODATA, "%s has no %s", file, start);
    *ret = strspn(value, ASCII_DIGITS) > 0 ? strtoull(value, NULL, 10) : UNLIMITED;
    return 0;
}

void cgroup_read_usage(const char *path, bool alive, json_t *record) {
    static const struct {
        const char *member, *file, *key;
        bool only_alive;
    } figures[] = {
        {"memory", "memory.current", NULL, true}, {"tasks", "pids.current", NULL, true},
        {"memory_peak", "memory.peak"},           {"oom_kills", "memory.events", "oom_kill"},
        {"tasks_refused", "pids.events", "max"},  {"cpu_usec", "cpu.stat", "usage_usec"},
    };
    uint64_t value;

    for (size_t i = 0; i < ELEMENTS(figures); i++)
        if ((alive || !figures[i].only_alive) &&
            cgroup_read_number(path, figures[i].file, figures[i].key, &value) >= 0)
            json_put_number(record, figures[i].member, value);
}
