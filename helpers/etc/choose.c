/* Which of the host's files in /etc a run sees.
 *
 * A file is taken if anyone may read it and it is, byte for byte, a file that an installed package shipped.
 * That holds for a conffile that nobody has edited, and for what a maintainer script or ucf copied from /usr.
 * It does not hold for anything into which a person or a script has written, which is where a host's secrets
 * are. ucf's own record is of no use here, since it also lists generated files with passwords.
 *
 * A link is taken if it leads into /usr or to something that is taken. A few paths are taken as the host has
 * them, with or without dpkg. Whatever is taken is redacted, since a site may build packages of its own. */

#include "choose.h"

#include <fnmatch.h>
#include <limits.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/json.h"
#include "base/quantity.h"
#include "base/text.h"
#include "changes/mask/secrets.h"
#include "changes/store/tree.h"
#include "dpkg.h"
#include "redact.h"
#include "run/etc-copy.h"

#define FILE_SIZE_MAX (16 * MIB)

/* Indexes that the system makes from its packages, and settings without which nothing of a kind would start.
 * Keep docs/tools.md in step. */
static const char *const essential[] = {
    "/etc/alternatives",
    "/etc/crypto-policies",
    "/etc/debian_version",
    "/etc/fonts",
    "/etc/fpc*.cfg",
    "/etc/java",
    "/etc/java-*",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/maven/logging",
    "/etc/maven/m2.conf",
    "/etc/mime.types",
    "/etc/os-release",
    "/etc/papersize",
    "/etc/pki/tls/openssl.cnf",
    "/etc/protocols",
    "/etc/services",
    "/etc/ssl/openssl.cnf",
    "/etc/texmf/web2c",
    "/etc/timezone",
    "/etc/xml/*.xml",
    "/etc/xml/catalog",
    NULL,
};

/* A run has its own of these. Debian's profile would replace the PATH that the policy sets. */
static const char *const replaced[] = {
    "/etc/gitconfig", "/etc/mtab", "/etc/pki/nssdb", "/etc/profile", "/etc/ssl/certs", SITE_DIR, NULL};

typedef struct Choice {
    int root_fd;
    Strv files, links, *stamps, *left_out;
    json_t *folders; /* the stamp of each, from before it was read */
    json_t *digests; /* of the files; see dpkg_look_up() */
} Choice;

static void choice_clear(Choice *choice) {
    strv_clear(&choice->files);
    strv_clear(&choice->links);
    json_decref(choice->folders);
    json_decref(choice->digests);
}

static bool matches(const char *const *patterns, const char *path, int flags) {
    for (; *patterns; patterns++)
        if (fnmatch(*patterns, path, FNM_PATHNAME | flags) == 0)
            return true;
    return false;
}

static bool is_essential(const char *path) {
    return matches(essential, path, FNM_LEADING_DIR);
}

/* Returns false for a file that is not for anyone to read, or that cannot be read. */
static bool read_public(const char *path, char **ret, size_t *ret_size, mode_t *ret_mode) {
    struct stat st;

    AUTO_CLOSE int fd = open_resolved(AT_FDCWD, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, RESOLVE_NO_SYMLINKS);
    if (fd < 0 || fstat(fd, &st) < 0 || !S_ISREG(st.st_mode) || !(st.st_mode & S_IROTH))
        return false;
    *ret_mode = st.st_mode & S_IXOTH ? 0755 : 0644;
    return fd_read_all(fd, FILE_SIZE_MAX, ret, ret_size) >= 0;
}

static void find_candidates(Choice *choice, const char *folder) {
    CLEANUP(strv_clear) Strv names = {0};
    AUTO_FREE char *stamp = etc_copy_stamp(folder);
    struct stat st;

    json_put_string(choice->folders, folder, stamp);
    tree_list_path(folder, &names);
    STRV_FOREACH (name, &names) {
        AUTO_FREE char *path = xasprintf("%s/%s", folder, name);

        if (!text_is_printable(name) || matches(replaced, path, 0) || lstat(path, &st) < 0)
            continue;
        if (S_ISDIR(st.st_mode) && (st.st_mode & S_IROTH) && (st.st_mode & S_IXOTH))
            find_candidates(choice, path);
        else if (S_ISLNK(st.st_mode))
            strv_add(&choice->links, path);
        else if (S_ISREG(st.st_mode) && !secrets_match_name(path))
            strv_add(&choice->files, path);
    }
}

static int find_packaged(Choice *choice) {
    STRV_FOREACH (path, &choice->files) {
        AUTO_FREE char *data = NULL;
        size_t size;
        mode_t mode;

        if (read_public(path, &data, &size, &mode))
            dpkg_ask(choice->digests, path, data, size);
    }
    return dpkg_look_up(choice->digests);
}

/* The copy then depends on them, but not on /etc itself, in which something changes all day. */
static int make_folders_above(Choice *choice, const char *path) {
    AUTO_FREE char *folder = xstrndup(path, (size_t)(strrchr(path, '/') - path));

    int r = mkdir_parents(choice->root_fd, folder + 1, 0755);
    for (; !streq(folder, "/etc"); *strrchr(folder, '/') = 0) {
        const char *stamp = json_get_string(choice->folders, folder);

        if (stamp)
            strv_add(choice->stamps, stamp);
        json_object_del(choice->folders, folder);
    }
    return r;
}

static bool may_take_unpackaged(const char *path, const char *data, size_t size) {
    /* Key stores and JMX's passwords lie among Java's settings, and cannot be redacted. */
    bool opaque = memchr(data, 0, size) || strcasestr(path, "password");

    return matches(essential, path, opaque ? 0 : FNM_LEADING_DIR);
}

static int copy_file(Choice *choice, const char *path) {
    AUTO_FREE char *data = NULL, *stamp = etc_copy_stamp(path);
    size_t size;
    mode_t mode;

    if (is_essential(path))
        strv_add(choice->stamps, stamp);
    /* The bytes that are judged are the ones that are written. */
    if (!read_public(path, &data, &size, &mode))
        return 0;
    if (!dpkg_shipped(choice->digests, path, data, size) && !may_take_unpackaged(path, data, size)) {
        strv_add(choice->left_out, path);
        return 0;
    }
    if (!redact(data, &size))
        return 0;
    /* Closing a file is how a site takes a secret away from runs. */
    if (!is_essential(path))
        strv_add(choice->stamps, stamp);
    int r = make_folders_above(choice, path);
    if (r < 0)
        return r;
    return file_write(choice->root_fd, path + 1, mode, data, size);
}

static bool leads_inside(const Choice *choice, const char *path) {
    AUTO_FREE char *real = realpath(path, NULL);

    return real && (path_is_within(real, "/usr") ||
                    (path_is_within(real, "/etc") && faccessat(choice->root_fd, real + 1, F_OK, 0) == 0));
}

static int copy_link(Choice *choice, const char *path) {
    char target[PATH_MAX];

    ssize_t length = readlink(path, target, sizeof(target) - 1);
    if (length <= 0 || (!is_essential(path) && !leads_inside(choice, path)))
        return 0;
    target[length] = 0;
    int r = make_folders_above(choice, path);
    if (r < 0)
        return r;
    if (symlinkat(target, choice->root_fd, path + 1) < 0)
        return fail(errno, "cannot copy the link %s: %m", path);
    return 0;
}

int copy_chosen_files(int root_fd, Strv *stamps, Strv *left_out) {
    CLEANUP(choice_clear)
    Choice choice = {root_fd, .stamps = stamps, .left_out = left_out, .folders = must(json_object()),
                     .digests = must(json_object())};

    /* The second changes with the packages where there is no dpkg. */
    strv_take(stamps, etc_copy_stamp(DPKG_STATUS));
    strv_take(stamps, etc_copy_stamp("/usr/bin"));
    for (const char *const *path = essential; *path; path++)
        strv_take(stamps, etc_copy_stamp(*path));

    find_candidates(&choice, "/etc");
    int r = find_packaged(&choice);
    for (size_t i = 0; r >= 0 && i < choice.files.count; i++)
        r = copy_file(&choice, choice.files.items[i]);
    for (size_t i = 0; r >= 0 && i < choice.links.count; i++)
        r = copy_link(&choice, choice.links.items[i]);
    return r;
}
