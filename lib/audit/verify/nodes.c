/* A list of public keys has a line of "HOSTNAME KEY" for each. Lines that share either are one node's: it was
 * renamed, or its key was replaced. */

#include <ctype.h>

#include "audit/verify/verifier.h"
#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"

#define BLANKS " \t\r"

static Node *look_up(const Nodes *nodes, const json_t *indexes, const char *text) {
    const json_t *index = text ? json_object_get(indexes, text) : NULL;
    return index ? nodes->items[json_integer_value(index)] : NULL;
}

Node *nodes_by_key(const Nodes *nodes, const char *key) {
    return look_up(nodes, nodes->by_key, key);
}

Node *nodes_by_name(const Nodes *nodes, const char *name) {
    return nodes->is_own ? nodes->items[0] : look_up(nodes, nodes->by_name, name);
}

bool node_has_name(const Node *node, const char *name) {
    return name && strv_contains(&node->names, name);
}

static void set_index(json_t *indexes, const char *text, json_int_t index) {
    json_object_set_new_nocheck(indexes, text, json_integer(index));
}

Node *nodes_add(Nodes *nodes, const char *name) {
    Node *node = xcalloc(1, sizeof(*node));

    strv_add(&node->names, name);
    set_index(nodes->by_name, name, (json_int_t)nodes->count);
    *ARRAY_APPEND(nodes->items, nodes->count) = node;
    return node;
}

/* The first is left without a name or a key. */
static void merge(Nodes *nodes, json_int_t from, json_int_t into) {
    const char *key;
    json_t *index;

    json_object_foreach (nodes->by_key, key, index)
        if (json_integer_value(index) == from)
            json_integer_set(index, into);
    STRV_FOREACH (name, &nodes->items[from]->names) {
        strv_add(&nodes->items[into]->names, name);
        set_index(nodes->by_name, name, into);
    }
    strv_clear(&nodes->items[from]->names);
}

static void add_line(Nodes *nodes, const char *name, const char *key) {
    if (!json_object_get(nodes->by_name, name))
        nodes_add(nodes, name);

    json_int_t named = json_integer_value(json_object_get(nodes->by_name, name));
    json_int_t owner = nodes->is_own ? 0 : named;
    if (json_object_get(nodes->by_key, key))
        owner = json_integer_value(json_object_get(nodes->by_key, key));
    set_index(nodes->by_key, key, owner);
    if (owner != named)
        merge(nodes, named, owner);
}

static int parse_list(Nodes *nodes, const char *text) {
    AUTO_FREE char *copy = xstrdup(text);
    char *rest = copy;

    for (size_t number = 1; rest; number++) {
        char *line = strsep(&rest, "\n"), *state;

        /* Files that were joined may each have begun with a byte order mark. */
        line += text_after(line, "\xef\xbb\xbf") ? 3 : 0;
        line[strcspn(line, "#")] = 0;
        char *name = strtok_r(line, BLANKS, &state);
        if (!name)
            continue;
        char *key = strtok_r(NULL, BLANKS, &state);
        for (char *digit = key; digit && *digit; digit++)
            *digit = (char)tolower((unsigned char)*digit);
        const char *end = key ? hex_read(key, &(PublicKey){0}, sizeof(PublicKey)) : NULL;
        if (!end || *end || strtok_r(NULL, BLANKS, &state))
            return fail(EINVAL,
                        "line %zu is not a host name and a key, as `unitbox audit --public-key` prints them",
                        number);
        add_line(nodes, name, key);
    }
    return nodes->count > 0 ? 0 : fail(EINVAL, "it holds no key");
}

int nodes_load(Nodes *nodes, const VerifyRequest *request) {
    AUTO_FREE char *own = NULL, *name = host_name();

    nodes->by_key = must(json_object());
    nodes->by_name = must(json_object());
    if (request->keys) {
        int r = parse_list(nodes, request->keys);
        return r < 0 ? fail_context(r, "--keys") : 0;
    }
    if (request->counts_only && request->directory)
        return 0;

    nodes->is_own = true;
    nodes_add(nodes, name);
    int r =
        request->counts_only ? -ENOENT : file_read(AT_FDCWD, PUBLIC_KEYS_FILE, PUBLIC_KEYS_MAX, &own, NULL);
    if (r == -EACCES)
        return fail(r, "only root can read this host's own keys; give those of the nodes with --keys");
    if (r < 0)
        return r == -ENOENT ? 0 : r;
    r = parse_list(nodes, own);
    return r < 0 ? fail_context(r, PUBLIC_KEYS_FILE) : 0;
}

void nodes_clear(Nodes *nodes) {
    for (size_t i = 0; i < nodes->count; i++) {
        strv_clear(&nodes->items[i]->names);
        free(nodes->items[i]);
    }
    free(nodes->items);
    json_decref(nodes->by_key);
    json_decref(nodes->by_name);
}

int audit_public_keys(char **ret) {
    CLEANUP(host_chain_unlock) HostChain chain = {0};
    AUTO_FREE char *known = NULL, *name = host_name();

    int r = host_chain_lock(&chain);
    if (r < 0)
        return r;
    r = file_read(AT_FDCWD, PUBLIC_KEYS_FILE, PUBLIC_KEYS_MAX, &known, NULL);
    if (r < 0)
        return r;

    /* The host may have been renamed since its key was made. */
    AUTO_FREE char *key = hex_encode(&chain.key.public, sizeof(PublicKey));
    AUTO_FREE char *line = xasprintf("%s %s\n", name, key);
    *ret = xasprintf("%s%s", known, text_find_line(known, line) ? "" : line);
    return 0;
}
