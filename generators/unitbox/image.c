#include "image/image.h"

#include <spawn.h>
#include <sys/wait.h>

#include "api/api.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/quantity.h"
#include "base/resolve.h"
#include "base/text.h"
#include "report.h"
#include "table.h"
#include "verb.h"

#define USAGE "add NAME FILE | list | remove NAME|DIGEST"

static int open_source(const char *path) {
    CLEANUP(resolved_path_clear) ResolvedPath file = RESOLVED_PATH_INIT;

    int r = path_resolve(path, &file);
    return r < 0 ? r : resolved_path_open(&file);
}

/* Gives the helper's answer, which is the digest. */
static int run_helper(const char *name, int fd, bool replace, char **ret_digest) {
    CLEANUP(strv_clear) Strv arguments = {0};
    AUTO_CLOSE int reader = -1, writer = -1;
    posix_spawn_file_actions_t actions;
    int status;
    pid_t pid;

    strv_add(&arguments, HELPER_DIR "/unitbox-image");
    strv_add(&arguments, name);
    if (replace)
        strv_add(&arguments, "replace");
    int r = pipe_open(&reader, &writer);
    if (r < 0)
        return r;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, fd, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, writer, STDOUT_FILENO);
    r = posix_spawn(&pid, arguments.items[0], &actions, NULL, arguments.items, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (r != 0)
        return fail(r, "cannot run %s: %m", arguments.items[0]);

    closep(&writer);
    r = fd_read_rest(reader, MIB, ret_digest, NULL);
    if (r < 0)
        return r;
    if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return fail(errno, "cannot wait for unitbox-image: %m");
    return status == 0 ? 0 : fail(EIO, "%s", **ret_digest ? *ret_digest : "unitbox-image was killed");
}

static int add(const char *name, const char *path, bool replace, bool as_json) {
    AUTO_FREE char *digest = NULL;

    if (streq(path, "-") && isatty(STDIN_FILENO))
        return fail(EINVAL, "standard input is a terminal; pipe `podman save` into it, or name a file");
    AUTO_CLOSE int fd = streq(path, "-") ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3) : open_source(path);
    int r = fd < 0 ? fd : run_helper(name, fd, replace, &digest);
    if (r < 0)
        return fail_context(r, "cannot add %s", path);

    AUTO_JSON json_t *added = json_pack("{ss, ss}", "name", name, "digest", digest);
    if (as_json)
        report_json(added);
    else
        puts(digest);
    return EXIT_SUCCESS;
}

static int list(bool as_json) {
    CLEANUP(message_clear) Message reply = {0};
    json_t *image;
    size_t i;

    int r = api_ask("Images", json_object(), &reply);
    if (r < 0)
        return r;

    const json_t *images = json_object_get(reply.body, "images");
    if (as_json) {
        report_json(images);
        return EXIT_SUCCESS;
    }
    if (json_array_size(images) == 0) {
        puts("No images. `unitbox image add NAME FILE` adds one.");
        return EXIT_SUCCESS;
    }

    CLEANUP(scols_unref_tablep)
    struct libscols_table *table =
        table_new((const char *[]){"NAME", "TYPE", "SIZE", "DIGEST", "ADDED", NULL});
    json_array_foreach (images, i, image)
        table_add(table, (const char *[]){json_get_string(image, "name"), json_get_string(image, "type"),
                                          format_size(json_get_number(image, "bytes")).text,
                                          json_get_string(image, "digest"),
                                          format_timestamp(json_get_number(image, "added")).text});
    scols_print_table(table);
    return EXIT_SUCCESS;
}

static int run(Call *call) {
    bool as_json = false, replace = false;

    int r = call_parse(
        call, (const Option[]){
                  {"replace", 0, NULL, "With add: move the name from another image", .flag = &replace},
                  OPTION_JSON(&as_json),
                  {NULL},
              });
    if (r < 0)
        return r;

    char *const *words = call->arguments.items;
    if ((streq(words[0], "add") || streq(words[0], "remove")) && geteuid() != 0)
        return fail(EPERM, "`unitbox image %s` needs root", words[0]);
    if (streq(words[0], "add") && call->arguments.count == 3)
        return add(words[1], words[2], replace, as_json);
    if (streq(words[0], "list") && call->arguments.count == 1)
        return list(as_json);
    if (streq(words[0], "remove") && call->arguments.count == 2)
        return image_remove(words[1]);
    return fail(EINVAL, "usage: unitbox image " USAGE);
}

const Verb verb_image = {"image", USAGE, "Keep the images that Base= can name", 1, 3, .run = run};
