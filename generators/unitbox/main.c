#include <fcntl.h>
#include <stdio.h>

#include "base/fail.h"
#include "base/text.h"
#include "config.h"
#include "report.h"
#include "verb.h"

extern const Verb verb_run, verb_list, verb_status, verb_wait, verb_stop, verb_diff, verb_apply, verb_discard,
    verb_audit, verb_check, verb_why, verb_learn, verb_allow, verb_deny, verb_jwks, verb_image, verb_cache,
    verb_doctor;

static const Verb *const verbs[] = {
    &verb_run,     &verb_list,  &verb_status, &verb_wait,   &verb_stop,  &verb_diff,  &verb_apply,
    &verb_discard, &verb_audit, &verb_check,  &verb_why,    &verb_learn, &verb_allow, &verb_deny,
    &verb_jwks,    &verb_image, &verb_cache,  &verb_doctor, NULL,
};

static void print_help(FILE *stream) {
    fputs("unitbox VERB [OPTION...] [ARGUMENT...]\n\nRuns an agent in a sandbox, as a transient systemd "
          "unit.\n\n",
          stream);
    for (const Verb *const *verb = verbs; *verb; verb++)
        fprintf(stream, "  %-8s %s\n", (*verb)->name, (*verb)->summary);
    fputs("\n`unitbox VERB --help` shows a verb's options, `unitbox --version` the version.\n", stream);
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

    for (const Verb *const *verb = verbs; *verb; verb++) {
        if (streq((*verb)->name, name)) {
            call->verb = *verb;
            return call->verb->run(call);
        }
        nearest_offer(&nearest, (*verb)->name);
    }
    return fail(EINVAL, "unknown verb '%s'; did you mean %s?", name, nearest.best);
}

int main(int argc, char **argv) {
    Call call = {.argc = argc - 1, .argv = argv + 1};

    /* Otherwise the next descriptor opened would be taken for a closed standard stream. */
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            return EXIT_FAILURE;
    if (argc < 2) {
        print_help(stderr);
        return EXIT_FAILURE;
    }

    int r = dispatch(&call);
    strv_clear(&call.arguments);
    if (r >= 0 && (fflush(stdout) != 0 || ferror(stdout)))
        r = fail(errno, "cannot write to standard output: %m");
    if (r >= 0)
        return r;

    report_line("%s", failure_message());
    return call.verb && call.verb->failure_status ? call.verb->failure_status : EXIT_FAILURE;
}
