/*
 * Linked into every program of a sanitizer build. The settings are compiled in because the
 * sanitizers read their variables from /proc, which some of our programs do not have.
 */

#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

const char *__asan_default_options(void);
const char *__ubsan_default_options(void);
int __lsan_is_turned_off(void);

/* With syslog, a report reaches the journal even if no test reads the program's standard error. */
const char *__asan_default_options(void) {
    return "log_to_syslog=1:exitcode=99";
}

const char *__ubsan_default_options(void) {
    return "log_to_syslog=1:exitcode=99:halt_on_error=1:print_stacktrace=1";
}

/* The leak check needs /proc and ptrace(). sanitize.conf allows that call and sets the variable. */
int __lsan_is_turned_off(void) {
    if (access("/proc/self/task", R_OK) < 0)
        return 1;
    return prctl(PR_GET_SECCOMP) != 0 && !getenv("TEST_PTRACE_ALLOWED");
}
