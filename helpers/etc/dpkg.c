#include "dpkg.h"

#include <openssl/evp.h>
#include <openssl/md5.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "changes/store/tree.h"

#define HEX_LENGTH ((size_t)2 * MD5_DIGEST_LENGTH)
/* A shorter file may equal some package's by chance, as a weak password would. */
#define DISTINCT_SIZE 32

/* The digest. For a short file, "PATH DIGEST", which only that very conffile has. */
static char *make_key(const char *path, const char *data, size_t size) {
    unsigned char digest[MD5_DIGEST_LENGTH];

    /* It does not stand against an attacker here: only root writes what dpkg knows. */
    if (!EVP_Q_digest(NULL, "MD5", "-fips", data, size, digest, NULL))
        return NULL;
    AUTO_FREE char *hex = hex_encode(digest, sizeof(digest));
    return size < DISTINCT_SIZE ? xasprintf("%s %s", path, hex) : TAKE(hex);
}

void dpkg_ask(json_t *digests, const char *path, const char *data, size_t size) {
    AUTO_FREE char *key = make_key(path, data, size);

    if (key)
        json_object_set_new(digests, key, json_false());
}

bool dpkg_shipped(const json_t *digests, const char *path, const char *data, size_t size) {
    AUTO_FREE char *key = make_key(path, data, size);
    return key && json_is_true(json_object_get(digests, key));
}

static void confirm(json_t *digests, const char *key, size_t length) {
    if (json_object_getn(digests, key, length))
        json_object_setn_new(digests, key, length, json_true());
}

/* " PATH DIGEST", and perhaps a flag. Nothing else in the status file has a digest after a path. */
static void read_conffile(void *digests, const char *line) {
    if (!text_after(line, " /etc/"))
        return;
    for (const char *blank = line; (blank = strchr(blank + 1, ' '));)
        if (strspn(blank + 1, "0123456789abcdef") == HEX_LENGTH) {
            confirm(digests, blank + 1, HEX_LENGTH);
            confirm(digests, line + 1, (size_t)(blank - line) + HEX_LENGTH);
        }
}

/* "DIGEST  PATH" */
static void read_sum(void *digests, const char *line) {
    confirm(digests, line, strnlen(line, HEX_LENGTH));
}

static void add_line(void *lines, const char *line) {
    strv_take(lines, xstrndup(line, strcspn(line, "\n")));
}

typedef void (*LineReader)(void *context, const char *line);

static int read_lines(const char *path, LineReader read_line, void *context) {
    AUTO_FREE char *line = NULL;
    size_t room = 0;

    CLEANUP(fclosep) FILE *file = fopen(path, "re");
    if (!file)
        return errno == ENOENT ? 0 : fail(errno, "cannot open %s: %m", path);
    while (getline(&line, &room, file) > 0)
        read_line(context, line);
    return ferror(file) ? fail(EIO, "cannot read %s", path) : 0;
}

static int read_info(const char *package, const char *suffix, LineReader read_line, void *context) {
    AUTO_FREE char *path = xasprintf(DPKG_DIR "/info/%s%s", package, suffix);
    return read_lines(path, read_line, context);
}

int dpkg_list(const char *package, const char *suffix, Strv *ret) {
    return read_info(package, suffix, add_line, ret);
}

int dpkg_list_packages(const char *suffix, Strv *ret) {
    CLEANUP(strv_clear) Strv names = {0};

    int r = tree_list_path(DPKG_DIR "/info", &names);
    STRV_FOREACH (name, &names)
        if (text_ends_with(name, suffix))
            strv_take(ret, xstrndup(name, strlen(name) - strlen(suffix)));
    return r;
}

int dpkg_look_up(json_t *digests) {
    CLEANUP(strv_clear) Strv packages = {0};

    int r = read_lines(DPKG_STATUS, read_conffile, digests);
    if (r < 0)
        return r;
    r = dpkg_list_packages(".md5sums", &packages);
    for (size_t i = 0; r >= 0 && i < packages.count; i++)
        r = read_info(packages.items[i], ".md5sums", read_sum, digests);
    return r;
}
