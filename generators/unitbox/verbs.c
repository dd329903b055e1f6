/* unitbox-verbs: all of the command but `run` and `exec`. */

#include <stdio.h>

#include "api/api.h"
#include "base/fail.h"
#include "base/text.h"
#include "config.h"
#include "verb.h"

extern const Verb verb_run, verb_exec, verb_attach, verb_logs, verb_cp, verb_pause, verb_resume, verb_publish,
    verb_list, verb_status, verb_wait, verb_stop, verb_diff, verb_apply, verb_discard, verb_audit, verb_check,
    verb_why, verb_learn, verb_allow, verb_deny, verb_reload, verb_metrics, verb_jwks, verb_image, verb_cache,
    verb_home, verb_pool, verb_doctor, verb_pending, verb_approve, verb_reject, verb_secret;

static const Verb *const verbs[] = {
    &verb_run,     &verb_exec,    &verb_attach,  &verb_logs,    &verb_cp,     &verb_pause, &verb_resume,
    &verb_publish, &verb_list,    &verb_status,  &verb_wait,    &verb_stop,   &verb_diff,  &verb_apply,
    &verb_discard, &verb_audit,   &verb_check,   &verb_why,     &verb_learn,  &verb_allow, &verb_deny,
    &verb_reload,  &verb_pending, &verb_approve, &verb_reject,  &verb_secret, &verb_jwks,  &verb_image,
    &verb_cache,   &verb_home,    &verb_pool,    &verb_metrics, &verb_doctor, NULL,
};

static void print_help(FILE *stream) {
    fputs("unitbox VERB [OPTION...] [ARGUMENT...]\n\nRuns an agent in a sandbox, as a transient systemd "
          "unit.\n\n",
          stream);
    for (const Verb *const *verb = verbs; *verb; verb++)
        fprintf(stream, "  %-8s %s\n", (*verb)->name, (*verb)->summary);
    fputs("\n`unitbox VERB --help` shows a verb's options, `unitbox --version` the version.\n", stream);
}

static const Verb *find_verb(const char *name) {
    const Verb *const *verb = verbs;

    while (*verb && !streq((*verb)->name, name))
        verb++;
    return *verb;
}

static int dispatch(Call *call) {
    const char *name = call->argv[0];
    Nearest nearest = {.word = name};

    if (streq(name, "--help") || streq(name, "-h") || streq(name, "help")) {
        print_help(stdout);
        return EXIT_SUCCESS;
    }
    if (streq(name, "--version")) {
        puts("unitbox " UNITBOX_VERSION);
        return EXIT_SUCCESS;
    }

    call->verb = find_verb(name);
    if (call->verb)
        return call->verb->run(call);

    for (const Verb *const *verb = verbs; *verb; verb++)
        nearest_offer(&nearest, (*verb)->name);
    if (nearest_is_close(&nearest))
        return fail(EINVAL, "unknown verb '%s'; did you mean %s?", name, nearest.best);
    return fail(EINVAL, "unknown verb '%s'; see unitbox --help", name);
}

int call_about_run(const Call *call, const char *method, Message *ret) {
    return api_ask(method, json_pack("{ss}", "run", call->arguments.items[0]), ret);
}

int main(int argc, char **argv) {
    if (argc < 2) {
        print_help(stderr);
        return EXIT_FAILURE;
    }
    return verb_main(argc, argv, find_verb(argv[1]), dispatch);
}
