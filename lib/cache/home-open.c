/* What the overlay stage needs of a home. The rest writes to the audit, and would have it load libcrypto. */

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/quantity.h"
#include "base/text.h"
#include "cache/home.h"

char *home_path(const char *key) {
    return xasprintf(HOMES_DIR "/%s", key);
}

int home_lock(const char *key, bool create, Generations *ret) {
    AUTO_FREE char *path = home_path(key);
    return generations_lock(path, true, create, ret);
}

static int open_or_begin(const Run *run, char **ret_generation) {
    AUTO_GENERATIONS generations = {0};
    AUTO_FREE char *path = home_path(run->home);

    int fd = generation_open_current(path, ret_generation);
    if (fd != -ENOENT)
        return fd;
    int r = home_lock(run->home, true, &generations);
    if (r < 0)
        return r;
    AUTO_JSON json_t *state = must(json_pack("{ss?}", "workspace", run->workspace));
    r = generations_begin(&generations, state);
    if (r < 0)
        return r;
    r = file_sync(HOMES_DIR);
    if (r < 0)
        return r;
    return generation_open_current(path, ret_generation);
}

char *home_describe_excess(uint64_t bytes, uint64_t size_max, const json_t *state) {
    const char *largest = json_get_string(state, "largest");

    return xasprintf(
        "holds %s, more than HomeMax=%s%s%s. No run starts in it until you raise that, or make room "
        "with `unitbox home clear`",
        format_size(bytes).text, format_size(size_max).text, largest ? ", with " : "", largest ?: "");
}

int home_open(const Run *run, uint64_t size_max, char **ret_generation, json_t **ret_state) {
    AUTO_FREE char *path = home_path(run->home);

    AUTO_CLOSE int fd = open_or_begin(run, ret_generation);
    if (fd < 0)
        return fd;
    int r = generation_read_state(path, *ret_generation, ret_state);
    if (r < 0)
        return r;

    const uint64_t bytes = json_get_number(*ret_state, "bytes");
    if (bytes <= size_max)
        return take_fd(&fd);
    AUTO_FREE char *excess = home_describe_excess(bytes, size_max, *ret_state);
    return fail(EDQUOT, "it %s", excess);
}

int home_reopen(const Run *run, const char *generation) {
    AUTO_FREE char *path = home_path(run->home);
    return generation_open(path, generation);
}
