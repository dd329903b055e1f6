#include "cache/writes.h"

#include "base/alloc.h"
#include "base/quantity.h"
#include "base/worker.h"

int writes_list(const Edit *edit, const Strv *paths, json_t *result) {
    json_t *sizes = must(json_array());

    json_object_set_new(result, "sizes", sizes);
    STRV_FOREACH (path, paths) {
        struct stat before, after;

        int r = edit_compare(edit, path, &before, &after);
        if (r < 0)
            return r;

        const bool is_file = after.st_mode && !S_ISDIR(after.st_mode);
        if (before.st_ino == after.st_ino || (!is_file && (!before.st_mode || S_ISDIR(before.st_mode))))
            continue;
        worker_add_name(result, "paths", path);
        json_array_append_new(sizes, is_file ? json_integer(after.st_size) : json_null());
    }
    return 0;
}

int writes_audit(const WritesAudit *request, const json_t *result) {
    CLEANUP(strv_clear) Strv paths = {0};

    int r = worker_get_names(result, "paths", &paths);
    for (size_t i = 0; r >= 0 && i < paths.count; i++) {
        const json_t *size = json_array_get(json_object_get(result, "sizes"), i);
        const char *what = json_is_integer(size) ? request->verb : "deleted";

        r = audit_emit(request->audit, request->event,
                       AUDIT_FIELDS({request->field, request->name}, {"PATH", paths.items[i]},
                                    {"BYTES", format_number((uint64_t)json_integer_value(size)).text},
                                    {"RESULT", what}),
                       "%s: %s %s", request->title, what, paths.items[i]);
    }
    return r;
}
