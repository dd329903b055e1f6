#include <sys/prctl.h>

#include "api/api.h"
#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "launch/user-secrets.h"
#include "prompt.h"
#include "report.h"
#include "run/secret.h"
#include "table.h"
#include "verb.h"

#define USAGE "set SECRET | list | remove SECRET"
/* Room for what is dropped from the largest secret. */
#define INPUT_MAX (2 * SECRET_SIZE_MAX)

static int read_input(const char *name, char *buffer) {
    if (isatty(STDIN_FILENO)) {
        AUTO_FREE char *question = xasprintf("Paste or type %s, then press Enter. It is not shown: ", name);
        return prompt_read_secret(question, buffer, INPUT_MAX + 1);
    }

    size_t length = fread(buffer, 1, INPUT_MAX, stdin);
    return ferror(stdin) ? fail(errno, "cannot read standard input: %m") : (int)length;
}

static int send_secret(const char *name, char *buffer) {
    int length = read_input(name, buffer);
    if (length < 0)
        return length;
    if (length == INPUT_MAX)
        return fail(EINVAL, "the secret is larger than %s", format_size(SECRET_SIZE_MAX).text);

    AUTO_JSON json_t *value = json_string(buffer);
    if (!value || strlen(buffer) != (size_t)length)
        return fail(EINVAL,
                    "the secret is not text in UTF-8; convert UTF-16 with iconv, and bytes with base64");
    int r = api_ask("SetSecret", json_pack("{ss, sO}", "name", name, "value", value), NULL);
    json_wipe_string(value);
    return r;
}

static int set(const char *name) {
    static char buffer[INPUT_MAX + 1];

    int r = user_secret_check_name(name);
    if (r < 0)
        return r;
    prctl(PR_SET_DUMPABLE, 0);
    setvbuf(stdin, NULL, _IONBF, 0);
    r = send_secret(name, buffer);
    explicit_bzero(buffer, sizeof(buffer));
    if (r >= 0 && isatty(STDIN_FILENO))
        fprintf(stderr, "Stored. A policy names it as user:%s.\n", name);
    return r;
}

static int list(bool as_json) {
    CLEANUP(scols_unref_tablep)
    struct libscols_table *table = table_new((const char *[]){"SECRET", "WRITTEN", NULL});
    CLEANUP(message_clear) Message reply = {0};
    json_t *secret;
    size_t i;

    int r = api_ask("Secrets", json_object(), &reply);
    if (r < 0)
        return r;

    const json_t *secrets = json_object_get(reply.body, "secrets");
    json_array_foreach (secrets, i, secret)
        table_add(table, (const char *[]){json_get_string(secret, "name"),
                                          format_timestamp(json_get_number(secret, "written")).text});
    if (as_json)
        report_json(secrets);
    else if (json_array_size(secrets) == 0)
        puts("No secrets.");
    else
        scols_print_table(table);
    return EXIT_SUCCESS;
}

static int run(Call *call) {
    bool as_json = false;

    int r = call_parse(call, (const Option[]){OPTION_JSON(&as_json), {NULL}});
    if (r < 0)
        return r;

    const char *action = call->arguments.items[0], *name = call->arguments.items[1];
    size_t count = call->arguments.count;
    if (streq(action, "list") && count == 1)
        return list(as_json);
    if (streq(action, "remove") && count == 2)
        return api_ask("RemoveSecret", json_pack("{ss}", "name", name), NULL);
    if (streq(action, "set") && (count > 2 || (name && strchr(name, '='))))
        return fail(EINVAL,
                    "other users can see arguments, so give only the name; the secret is asked for, or "
                    "read from standard input");
    if (streq(action, "set") && count == 2)
        return set(name);
    return fail(EINVAL, "usage: unitbox secret " USAGE);
}

const Verb verb_secret = {"secret", USAGE,      "Store, list or remove your own secrets",
                          1,        ANY_NUMBER, .run = run};
