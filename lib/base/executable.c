#include "base/executable.h"

#include <libgen.h>
#include <limits.h>
#include <link.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/strv.h"
#include "base/text.h"

/* As much as the kernel reads. */
#define FIRST_LINE_MAX 256

bool path_is_in_system(const char *path) {
    static const char *const folders[] = {"/usr", "/bin", "/sbin", "/lib", "/lib64"};

    for (size_t i = 0; i < ELEMENTS(folders); i++)
        if (path_is_within(path, folders[i]))
            return true;
    return false;
}

char *path_folder(const char *path) {
    AUTO_FREE char *copy = xstrdup(path);
    return xstrdup(dirname(copy));
}

const char *environment_get(char *const *environment, const char *name) {
    const char *value = NULL;

    for (; environment && *environment; environment++) {
        const char *rest = text_after(*environment, name);

        if (rest && *rest == '=')
            value = rest + 1;
    }
    return value;
}

bool executable_exists(const char *path) {
    struct stat st;
    return stat(path, &st) == 0 && S_ISREG(st.st_mode) && faccessat(AT_FDCWD, path, X_OK, AT_EACCESS) == 0;
}

char *executable_find(const char *name, const char *folders) {
    AUTO_FREE char *copy = xstrdup(folders);

    if (strchr(name, '/'))
        return *name == '/' && executable_exists(name) ? xstrdup(name) : NULL;
    for (char *rest = copy, *folder; (folder = strsep(&rest, ":"));) {
        AUTO_FREE char *path = xasprintf("%s/%s", folder, name);

        if (*folder == '/' && executable_exists(path))
            return TAKE(path);
    }
    return NULL;
}

static int open_program(const char *path) {
    return open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
}

char *executable_read_interpreter(const char *path) {
    CLEANUP(strv_clear) Strv words = {0};
    AUTO_CLOSE int fd = open_program(path);
    char line[FIRST_LINE_MAX + 1] = "";

    if (fd < 0 || pread(fd, line, FIRST_LINE_MAX, 0) < 0 || !text_after(line, "#!"))
        return NULL;
    *strchrnul(line, '\n') = 0;
    strv_split(&words, line + 2);
    STRV_FOREACH (word, &words)
        if (!text_ends_with(word, "/env") && word[0] != '-' && !strchr(word, '='))
            return xstrdup(word);
    return NULL;
}

bool executable_is_compiled(const char *path) {
    AUTO_CLOSE int fd = open_program(path);
    char magic[SELFMAG];

    return fd >= 0 && pread(fd, magic, SELFMAG, 0) == SELFMAG && memcmp(magic, ELFMAG, SELFMAG) == 0;
}

char *executable_read_loader(const char *path) {
    AUTO_CLOSE int fd = open_program(path);
    char loader[PATH_MAX] = "";
    ElfW(Ehdr) file;
    ElfW(Phdr) segment;

    if (fd < 0 || pread(fd, &file, sizeof(file), 0) != sizeof(file) ||
        memcmp(file.e_ident, ELFMAG, SELFMAG) != 0 || file.e_phentsize != sizeof(segment))
        return NULL;
    for (size_t i = 0; i < file.e_phnum; i++) {
        if (pread(fd, &segment, sizeof(segment), (off_t)(file.e_phoff + i * sizeof(segment))) !=
            sizeof(segment))
            return NULL;
        if (segment.p_type == PT_INTERP && pread(fd, loader, sizeof(loader) - 1, (off_t)segment.p_offset) > 0)
            return xstrdup(loader);
    }
    return NULL;
}
