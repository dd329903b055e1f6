#include "saved.h"

#include <sys/utsname.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/sha256.h"
#include "base/text.h"
#include "policy/filesystem.h"

#define MEMBERS_MAX 16384
#define DOCUMENT_MAX (8 * MIB)
#define HOPS_MAX 4 /* links between members, and indexes within indexes */
#define NOT_AN_IMAGE                                                                                         \
    "it is neither a squashfs nor an erofs image, nor what `docker save` or `podman save` writes"

typedef struct Contents {
    Blob archive;
    json_t *members; /* by name: [offset, size], or the name of another */
} Contents;

static void contents_clear(Contents *contents) {
    json_decref(contents->members);
}

static const char *plain_name(const char *name) {
    return text_after(name, "./") ?: name;
}

/* Docker writes a layer that occurs twice as a link, "../OTHER/layer.tar". */
static json_t *describe_member(const Layer *layer, struct archive_entry *entry) {
    const char *target = archive_entry_hardlink(entry) ?: archive_entry_symlink(entry);

    if (target)
        return json_text(text_after(target, "../") ?: plain_name(target));
    return json_pack("[II]", (json_int_t)archive_filter_bytes(layer->tar, 0),
                     (json_int_t)archive_entry_size(entry));
}

static int list_members(Contents *contents) {
    CLEANUP(layer_close) Layer layer = {0};
    struct archive_entry *entry;

    if (layer_open_tar(&layer, contents->archive, UNPACKED_MAX, false) < 0)
        return fail(EMEDIUMTYPE, NOT_AN_IMAGE);
    for (size_t count = 0; count < MEMBERS_MAX; count++) {
        int r = layer_next(&layer, &entry);
        if (r <= 0)
            return r;
        json_object_set_new(contents->members, plain_name(archive_entry_pathname(entry)),
                            describe_member(&layer, entry));
    }
    /* So many are a root file system's. */
    json_object_clear(contents->members);
    return 0;
}

static int find_member(const Contents *contents, const char *name, Blob *ret) {
    json_t *member = json_object_get(contents->members, plain_name(name));
    json_int_t offset, size;

    for (int hops = 0; json_is_string(member) && hops < HOPS_MAX; hops++)
        member = json_object_get(contents->members, json_string_value(member));
    if (json_unpack(member, "[II]", &offset, &size) < 0)
        return fail(ENOENT, "the archive lacks %s", name);
    *ret = (Blob){contents->archive.fd, contents->archive.offset + (uint64_t)offset, (uint64_t)size};
    return 0;
}

/* All but the two lists are named for their digest. */
static int check_digest(const char *name, const char *text, size_t size) {
    const char *base = strrchr(name, '/') ? strrchr(name, '/') + 1 : name;
    AUTO_FREE char *digits = sha256_hex(text, size);

    if (strspn(base, ASCII_DIGITS "abcdef") == strlen(digits) && !text_after(base, digits))
        return fail(EBADMSG, "%s is damaged: it does not match its digest", name);
    return 0;
}

static int read_document(const Contents *contents, const char *name, json_t **ret) {
    Blob blob;

    int r = find_member(contents, name, &blob);
    if (r < 0)
        return r;
    if (blob.size > DOCUMENT_MAX)
        return fail(EFBIG, "%s is larger than %s", name, format_size(DOCUMENT_MAX).text);

    AUTO_FREE char *text = xcalloc(blob.size + 1, 1);
    if (pread(blob.fd, text, blob.size, (off_t)blob.offset) != (ssize_t)blob.size)
        return fail(EIO, "cannot read %s", name);
    r = check_digest(name, text, blob.size);
    if (r < 0)
        return r;
    *ret = json_loadb(text, blob.size, 0, NULL);
    return *ret ? 0 : fail(EBADMSG, "%s is not JSON", name);
}

static int add_layer(const Contents *contents, const char *name, Saved *saved) {
    if (saved->n_layers == LAYERS_MAX)
        return fail(E2BIG, "the image has more than %d layers", LAYERS_MAX);
    return find_member(contents, name, &saved->layers[saved->n_layers++]);
}

static int refuse_count(size_t count) {
    return fail(EINVAL, "the archive holds %zu images for this processor; save exactly one", count);
}

static int read_docker(const Contents *contents, Saved *ret) {
    AUTO_JSON json_t *images = NULL;
    json_t *layer;
    size_t i;

    int r = read_document(contents, "manifest.json", &images);
    if (r < 0)
        return r;
    if (json_array_size(images) != 1)
        return refuse_count(json_array_size(images));

    const json_t *image = json_array_get(images, 0);
    json_array_foreach (json_object_get(image, "Layers"), i, layer)
        if ((r = add_layer(contents, json_string_value(layer) ?: "a layer", ret)) < 0)
            return r;
    return read_document(contents, json_get_string(image, "Config") ?: "a configuration", &ret->config);
}

/* In Go's words, which images use. */
static const char *own_architecture(void) {
    static struct utsname host;

    uname(&host);
    if (streq(host.machine, "x86_64"))
        return "amd64";
    return streq(host.machine, "aarch64") ? "arm64" : host.machine;
}

static bool is_own_platform(const json_t *platform) {
    return streq(json_get_string(platform, "os") ?: "linux", "linux") &&
           streq(json_get_string(platform, "architecture") ?: own_architecture(), own_architecture());
}

static char *blob_name(const json_t *descriptor) {
    const char *digest = json_get_string(descriptor, "digest") ?: "";

    return xasprintf("blobs/sha256/%s", text_after(digest, DIGEST_PREFIX) ?: digest);
}

/* Replaces an index with the one manifest, or further index, that it lists for this host. */
static int follow_index(const Contents *contents, json_t **document) {
    AUTO_JSON json_t *found = must(json_object()), *index = TAKE(*document);
    json_t *descriptor;
    size_t i;

    /* An image is listed once for each of its tags. */
    json_array_foreach (json_object_get(index, "manifests"), i, descriptor) {
        AUTO_FREE char *name = blob_name(descriptor);

        if (is_own_platform(json_object_get(descriptor, "platform")))
            json_object_set_new(found, name, json_null());
    }
    if (json_object_size(found) != 1)
        return refuse_count(json_object_size(found));
    return read_document(contents, json_object_iter_key(json_object_iter(found)), document);
}

static int read_oci(const Contents *contents, Saved *ret) {
    AUTO_JSON json_t *document = NULL;
    json_t *layer;
    size_t i;

    int r = read_document(contents, "index.json", &document);
    for (int hops = 0; r >= 0 && json_object_get(document, "manifests") && hops < HOPS_MAX; hops++)
        r = follow_index(contents, &document);
    if (r < 0)
        return r;
    json_array_foreach (json_object_get(document, "layers"), i, layer) {
        AUTO_FREE char *name = blob_name(layer);

        if ((r = add_layer(contents, name, ret)) < 0)
            return r;
    }

    AUTO_FREE char *config = blob_name(json_object_get(document, "config"));
    return read_document(contents, config, &ret->config);
}

static const json_t *layer_digests(const Saved *saved) {
    return json_object_get(json_object_get(saved->config, "rootfs"), "diff_ids");
}

int saved_read(Blob archive, Saved *ret) {
    CLEANUP(contents_clear) Contents contents = {archive, must(json_object())};

    int r = list_members(&contents);
    if (r < 0)
        return r;
    if (json_object_get(contents.members, "manifest.json"))
        r = read_docker(&contents, ret);
    else if (json_object_get(contents.members, "index.json"))
        r = read_oci(&contents, ret);
    else
        r = fail(EMEDIUMTYPE, NOT_AN_IMAGE "; sqfstar makes an image of a plain tar file");
    if (r < 0)
        return r;

    if (!is_own_platform(ret->config))
        return fail(EINVAL, "the image is for %s/%s; build or pull it with --platform linux/%s",
                    json_get_string(ret->config, "os") ?: "linux",
                    json_get_string(ret->config, "architecture") ?: own_architecture(), own_architecture());
    if (json_array_size(layer_digests(ret)) != ret->n_layers)
        return fail(EBADMSG, "its manifest and its configuration list different numbers of layers");
    return 0;
}

void saved_clear(Saved *saved) {
    json_decref(saved->config);
}

const char *saved_layer_digest(const Saved *saved, size_t index) {
    return json_string_value(json_array_get(layer_digests(saved), index)) ?: "";
}
