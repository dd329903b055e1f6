/* The walk takes one name at a time, following no link but by hand. It collects the writers of the folders
 * that it has passed, and holds every later step to what all of them could do themselves. */

#include "base/resolve.h"

#include <endian.h>
#include <grp.h>
#include <limits.h>
#include <linux/magic.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <pwd.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"

#define ACL_ATTRIBUTE "system.posix_acl_access"
#define LINKS_MAX 40
#define GROUPS_MAX 1024

typedef enum WriterKind {
    WRITER_USER,
    WRITER_GROUP,
    WRITER_ANYONE,
} WriterKind;

/* Someone untrusted who can change where the path leads. */
typedef struct Writer {
    WriterKind kind;
    unsigned id;
    char *folder;
} Writer;

typedef struct Walk {
    uid_t opener;
    int fd; /* where it stands */
    struct stat st;
    Writer *writers;
    size_t n_writers;
    char *link; /* the last one that a writer could have made */
    unsigned n_links;
} Walk;

static void walk_clear(Walk *walk) {
    closep(&walk->fd);
    for (size_t i = 0; i < walk->n_writers; i++)
        free(walk->writers[i].folder);
    free(walk->writers);
    free(walk->link);
}

static char *path_of(int fd) {
    char path[PATH_MAX + 1] = "";

    if (readlink(fd_path(fd).text, path, PATH_MAX) < 0)
        return xstrdup("?");
    return xstrdup(path);
}

static bool is_trusted(const Walk *walk, uid_t uid) {
    return uid == 0 || uid == walk->opener;
}

static void add_writer(Walk *walk, WriterKind kind, unsigned id, int fd) {
    for (size_t i = 0; i < walk->n_writers; i++)
        if (walk->writers[i].kind == kind && walk->writers[i].id == id)
            return;
    *ARRAY_APPEND(walk->writers, walk->n_writers) = (Writer){kind, id, path_of(fd)};
}

/* A group's list of members leaves those out. */
static bool is_anothers_primary_group(gid_t gid, uid_t uid) {
    const struct passwd *user;

    setpwent();
    while ((user = getpwent()) && (user->pw_gid != gid || user->pw_uid == uid))
        ;
    endpwent();
    return user;
}

/* Under a umask of 002, a user's files are writable by a group that has only that user. */
static bool is_private_group(gid_t gid, uid_t uid) {
    if (gid == 0)
        return true;

    const struct passwd *user = getpwuid(uid);
    if (!user || user->pw_gid != gid)
        return false;
    const struct group *group = getgrgid(gid);
    if (!group || !streq(group->gr_name, user->pw_name))
        return false;
    for (char *const *member = group->gr_mem; *member; member++)
        if (!streq(*member, user->pw_name))
            return false;
    return !is_anothers_primary_group(gid, uid);
}

/* With an ACL, the group's bits are the most that any user or group in it may do. */
static bool has_acl(int fd) {
    return getxattr(fd_path(fd).text, ACL_ATTRIBUTE, NULL, 0) > 0;
}

static void add_writers_of(Walk *walk, int fd, const struct stat *st) {
    if (!is_trusted(walk, st->st_uid))
        add_writer(walk, WRITER_USER, st->st_uid, fd);
    if (S_ISDIR(st->st_mode) && (st->st_mode & S_ISVTX))
        return;
    if ((st->st_mode & S_IWOTH) || ((st->st_mode & S_IWGRP) && has_acl(fd)))
        add_writer(walk, WRITER_ANYONE, 0, fd);
    else if ((st->st_mode & S_IWGRP) && !is_private_group(st->st_gid, st->st_uid))
        add_writer(walk, WRITER_GROUP, st->st_gid, fd);
}

/* In a sticky folder only an entry's owner can replace it, but anyone may have made a hard link. */
static void add_writers_of_entry(Walk *walk, const struct stat *entry) {
    add_writers_of(walk, walk->fd, &walk->st);
    if (!(walk->st.st_mode & S_ISVTX) || !(walk->st.st_mode & (S_IWGRP | S_IWOTH)))
        return;
    if (!is_trusted(walk, entry->st_uid))
        add_writer(walk, WRITER_USER, entry->st_uid, walk->fd);
    if (!S_ISDIR(entry->st_mode) && entry->st_nlink > 1)
        add_writer(walk, WRITER_ANYONE, 0, walk->fd);
}

static bool user_is_in_group(uid_t uid, gid_t gid) {
    gid_t groups[GROUPS_MAX];
    int count = GROUPS_MAX;

    const struct passwd *user = getpwuid(uid);
    if (!user || getgrouplist(user->pw_name, user->pw_gid, groups, &count) < 0)
        return false;
    for (int i = 0; i < count; i++)
        if (groups[i] == gid)
            return true;
    return false;
}

static bool writer_is_in_group(const Writer *writer, gid_t gid) {
    if (writer->kind == WRITER_USER)
        return user_is_in_group(writer->id, gid);
    return writer->kind == WRITER_GROUP && writer->id == gid;
}

/* Whether an entry of the file's ACL may withhold `wanted` from the writer. */
static bool acl_denies(const Writer *writer, int fd, const struct stat *st, mode_t wanted) {
    AUTO_FREE char *value = xcalloc(XATTR_SIZE_MAX, 1);
    const struct posix_acl_xattr_entry *entries = (void *)(value + sizeof(struct posix_acl_xattr_header));

    ssize_t size = getxattr(fd_path(fd).text, ACL_ATTRIBUTE, value, XATTR_SIZE_MAX);
    for (size_t i = 0; size > 0 && i < (size_t)size / sizeof(*entries); i++) {
        unsigned tag = le16toh(entries[i].e_tag), id = le32toh(entries[i].e_id);
        bool is_group = tag == ACL_GROUP || tag == ACL_GROUP_OBJ;

        if ((le16toh(entries[i].e_perm) & wanted) == wanted || (!is_group && tag != ACL_USER))
            continue;
        /* Of a group's members, any one may be meant. */
        if (writer->kind != WRITER_USER)
            return true;
        if (is_group ? user_is_in_group(writer->id, tag == ACL_GROUP ? id : st->st_gid) : id == writer->id)
            return true;
    }
    return false;
}

/* `wanted` is S_IROTH or S_IXOTH. */
static bool writer_may(const Writer *writer, int fd, const struct stat *st, mode_t wanted) {
    bool others = st->st_mode & wanted, group = st->st_mode >> 3 & wanted;

    if (writer->kind == WRITER_USER && writer->id == st->st_uid)
        return true;
    if (has_acl(fd) && acl_denies(writer, fd, st, wanted))
        return false;
    if (others == group)
        return others;
    return writer_is_in_group(writer, st->st_gid) ? group : others && writer->kind != WRITER_ANYONE;
}

static char *writer_name(const Writer *writer) {
    if (writer->kind == WRITER_ANYONE)
        return xstrdup("any user");
    if (writer->kind == WRITER_GROUP) {
        const struct group *group = getgrgid(writer->id);
        return group ? xasprintf("group %s", group->gr_name) : xasprintf("group %u", writer->id);
    }
    const struct passwd *user = getpwuid(writer->id);
    return user ? xasprintf("user %s", user->pw_name) : xasprintf("user %u", writer->id);
}

static int check_place(const Walk *walk, mode_t wanted) {
    /* A user's own folder within a shared one. Others could only swap it for another of that user's there. */
    if (!walk->link && walk->opener != 0 && walk->st.st_uid == walk->opener)
        return 0;

    for (const Writer *writer = walk->writers; writer < walk->writers + walk->n_writers; writer++) {
        if (writer_may(writer, walk->fd, &walk->st, wanted))
            continue;

        AUTO_FREE char *who = writer_name(writer), *place = path_of(walk->fd);
        if (walk->link)
            return fail(EPERM,
                        "%s can change the link %s, and it leads to %s, which is closed to them; if that is "
                        "meant, write the path without the link",
                        who, walk->link, place);
        return fail(EPERM,
                    "%s can rename what is in %s, and so choose %s, which is closed to them; move it out of "
                    "that folder, or change the folder's owner or mode",
                    who, writer->folder, place);
    }
    return 0;
}

/* Takes `fd`, which may be -1 with errno set. */
static int move_to(Walk *walk, int fd) {
    if (fd < 0)
        return fail(errno, "%m");
    closep(&walk->fd);
    walk->fd = fd;
    if (fstat(fd, &walk->st) < 0)
        return fail(errno, "%m");
    return 0;
}

static int walk_path(Walk *walk, const char *path);

static int follow_link(Walk *walk, int link_fd, const char *name) {
    char target[PATH_MAX + 1] = "";
    struct statfs fs;

    if (++walk->n_links > LINKS_MAX)
        return fail(ELOOP, "%m");
    if (fstatfs(link_fd, &fs) < 0)
        return fail(errno, "%m");
    /* Such as /dev/stdin, whose target may have no name. */
    if (fs.f_type == PROC_SUPER_MAGIC && walk->n_writers == 0)
        return move_to(walk, openat(walk->fd, name, O_PATH | O_CLOEXEC));

    if (readlinkat(link_fd, "", target, PATH_MAX) < 0)
        return fail(errno, "%m");
    if (walk->n_writers > 0 && !walk->link)
        walk->link = path_of(link_fd);
    return walk_path(walk, target);
}

static int step(Walk *walk, const char *name) {
    struct stat entry;

    AUTO_CLOSE int fd = openat(walk->fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    int error = errno;

    /* Before the outcome, which would tell what a closed folder holds. */
    int r = S_ISDIR(walk->st.st_mode) ? check_place(walk, S_IXOTH) : 0;
    if (r < 0)
        return r;
    if (fd < 0)
        return fail(error, "%m");
    if (fstat(fd, &entry) < 0)
        return fail(errno, "%m");

    if (!streq(name, ".."))
        add_writers_of_entry(walk, &entry);
    if (S_ISLNK(entry.st_mode))
        return follow_link(walk, fd, name);
    return move_to(walk, take_fd(&fd));
}

static int walk_path(Walk *walk, const char *path) {
    AUTO_FREE char *names = xstrdup(path);
    char *state;
    int r = 0;

    if (path[0] == '/')
        r = move_to(walk, open("/", O_PATH | O_CLOEXEC));
    else if (walk->fd < 0)
        r = move_to(walk, open(".", O_PATH | O_CLOEXEC));
    for (char *name = strtok_r(names, "/", &state); r >= 0 && name; name = strtok_r(NULL, "/", &state))
        if (!streq(name, "."))
            r = step(walk, name);
    return r;
}

static int check_fixed(Walk *walk) {
    add_writers_of(walk, walk->fd, &walk->st);
    if (walk->n_writers == 0)
        return 0;

    AUTO_FREE char *who = writer_name(walk->writers);
    return fail(EPERM, "%s can change %s; only %s may be able to", who, walk->writers->folder,
                walk->opener == 0 ? "root" : "its user and root");
}

static int resolve(const char *path, bool fixed, ResolvedPath *ret) {
    CLEANUP(walk_clear) Walk walk = {.opener = geteuid(), .fd = -1};

    int r = *path ? walk_path(&walk, path) : fail(ENOENT, "%m");
    if (r >= 0)
        r = check_place(&walk, S_ISDIR(walk.st.st_mode) ? S_IXOTH : S_IROTH);
    if (r >= 0 && fixed)
        r = check_fixed(&walk);
    if (r < 0)
        return fail_context(r, "cannot open %s", path);

    ret->path = path_of(walk.fd);
    ret->fd = take_fd(&walk.fd);
    ret->st = walk.st;
    ret->has_other_writers = walk.n_writers > 0 || !is_trusted(&walk, walk.st.st_uid);
    return 0;
}

int path_resolve(const char *path, ResolvedPath *ret) {
    return resolve(path, false, ret);
}

int path_resolve_fixed(const char *path, ResolvedPath *ret) {
    return resolve(path, true, ret);
}

int resolved_path_check_reachable(const ResolvedPath *resolved) {
    struct statfs fs;

    if (fstatfs(resolved->fd, &fs) < 0)
        return fail(errno, "cannot inspect %s: %m", resolved->path);
    if (faccessat(resolved->fd, "", S_ISDIR(resolved->st.st_mode) ? R_OK | X_OK : R_OK,
                  AT_EMPTY_PATH | AT_EACCESS) < 0)
        return fail(errno, "%m");
    AUTO_CLOSE int again =
        fs.f_type == PROC_SUPER_MAGIC ? -1 : path_reopen_here(resolved->fd, resolved->path);
    return again < 0 ? fail(EPERM, "it is in /proc, or can be reached only through /proc") : 0;
}

int resolved_path_open(const ResolvedPath *resolved) {
    /* A file's owner can take a lease on it, for which each open would wait 45 s. */
    const int no_wait = S_ISREG(resolved->st.st_mode) && resolved->st.st_uid != 0 ? O_NONBLOCK : 0;

    int fd = open(fd_path(resolved->fd).text, O_RDONLY | O_NOCTTY | O_CLOEXEC | no_wait);
    return fd < 0 ? fail(errno, "cannot open %s: %m", resolved->path) : fd;
}

int resolved_path_read(const ResolvedPath *resolved, size_t limit, char **ret_data, size_t *ret_size) {
    AUTO_CLOSE int fd = resolved_path_open(resolved);
    if (fd < 0)
        return fd;

    int r = fd_read_rest(fd, limit, ret_data, ret_size);
    return r < 0 ? fail_context(r, "cannot read %s", resolved->path) : 0;
}

void resolved_path_clear(ResolvedPath *resolved) {
    closep(&resolved->fd);
    free(TAKE(resolved->path));
}

int path_reopen_here(int fd, const char *path) {
    struct stat theirs, ours;

    AUTO_CLOSE int here = open_resolved(AT_FDCWD, path, O_PATH, RESOLVE_NO_SYMLINKS);
    if (here < 0)
        return here;
    if (fstat(fd, &theirs) < 0 || fstat(here, &ours) < 0)
        return fail(errno, "cannot inspect %s: %m", path);
    if (theirs.st_dev != ours.st_dev || theirs.st_ino != ours.st_ino)
        return fail(ESTALE,
                    "%s was replaced, or is another in systemd's mount namespace than in the caller's", path);
    return take_fd(&here);
}
