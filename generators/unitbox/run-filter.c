/* Each run gets a process of its own, since a method may wait, and for root it runs in the caller. */

#include "run-filter.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/wait.h>

#include "api/api.h"
#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "report.h"

/* Half of the connections that the broker allows a user. */
#define JOBS_MAX 128

typedef struct Job {
    const char *run, *invocation;
    pid_t pid;
    int outcome_fd;
    json_t *outcome; /* has "reply" or "failure", or neither if the run had ended */
} Job;

static bool has_ended(const char *invocation) {
    CLEANUP(message_clear) Message reply = {0};

    return api_ask("Status", json_pack("{ss}", "run", invocation), &reply) >= 0 &&
           json_object_get(json_object_get(reply.body, "run"), "ended");
}

static json_t *call_method(const Job *job, const char *method, const json_t *parameters) {
    CLEANUP(message_clear) Message reply = {0};
    json_t *own = must(parameters ? json_deep_copy(parameters) : json_object());

    json_put_string(own, "run", job->invocation);
    if (api_ask(method, own, &reply) >= 0)
        return json_pack("{sO}", "reply", reply.body);
    AUTO_FREE char *failure = text_escape(failure_message());
    return has_ended(job->invocation) ? json_object() : json_pack("{ss}", "failure", failure);
}

static int start_job(Job *job, const char *method, const json_t *parameters) {
    job->outcome_fd = memfd_create("outcome", MFD_CLOEXEC);
    if (job->outcome_fd < 0)
        return fail(errno, "cannot make a file in memory: %m");
    job->pid = fork();
    if (job->pid < 0) {
        closep(&job->outcome_fd);
        return fail(errno, "cannot start a process: %m");
    }
    if (job->pid > 0)
        return 0;

    char *text = json_format(call_method(job, method, parameters));
    _exit(fd_write_all(job->outcome_fd, text, strlen(text)) < 0);
}

/* Returns false if none is under way. */
static bool finish_any(Job *jobs, size_t count) {
    pid_t pid = wait(NULL);

    for (Job *job = jobs; pid > 0 && job < jobs + count; job++) {
        if (job->pid != pid)
            continue;
        if (json_read_fd(job->outcome_fd, &job->outcome) < 0)
            job->outcome = json_pack("{ss}", "failure", "the process that acted on it was killed");
        closep(&job->outcome_fd);
        job->pid = 0;
    }
    return pid > 0;
}

static void run_jobs(Job *jobs, size_t count, const char *method, const json_t *parameters) {
    size_t running = 0;

    signal(SIGCHLD, SIG_DFL);
    for (Job *job = jobs; job < jobs + count; job++) {
        if (running == JOBS_MAX)
            running -= finish_any(jobs, count);
        if (start_job(job, method, parameters) >= 0)
            running++;
        else
            job->outcome = json_pack("{so}", "failure", json_text(failure_message()));
    }
    while (finish_any(jobs, count))
        ;
}

static int show_outcome(const Job *job, ShowReply show, void *userdata) {
    const json_t *reply = json_object_get(job->outcome, "reply");
    const char *failure = json_get_string(job->outcome, "failure");

    if (failure) {
        report_line("run %s: %s", job->run, failure);
        return EXIT_FAILURE;
    }
    return reply ? show(job->run, reply, userdata) : EXIT_SUCCESS;
}

int run_filter_call(const RunFilter *filter, const char *method, const json_t *parameters, ShowReply show,
                    void *userdata) {
    CLEANUP(message_clear) Message listed = {0};
    AUTO_FREE Job *jobs = NULL;
    int status = EXIT_SUCCESS;
    size_t count = 0, i;
    json_t *run;

    int r =
        api_ask("List", json_pack("{ss*, ss*}", "policy", filter->policy, "tenant", filter->tenant), &listed);
    if (r < 0)
        return r;
    json_array_foreach (json_object_get(listed.body, "runs"), i, run)
        if (!json_object_get(run, "ended"))
            *ARRAY_APPEND(jobs, count) =
                (Job){json_get_string(run, "run"), json_get_string(run, "invocation")};
    if (count == 0) {
        report_line("no %srun is alive", run_filter_is_given(filter) ? "such " : "");
        return EXIT_SUCCESS;
    }

    run_jobs(jobs, count, method, parameters);
    for (i = 0; i < count; i++) {
        int own = show_outcome(&jobs[i], show, userdata);

        status = MAX(status, own);
        json_decref(jobs[i].outcome);
    }
    return status;
}

static int show_done(const char *run, const json_t *reply, void *done) {
    report_line("run %s is %s", run, *(const char **)done);
    return EXIT_SUCCESS;
}

int run_filter_verb(Call *call, const char *method, const char *done) {
    RunFilter filter = {0};

    int r = call_parse(call, (const Option[]){OPTIONS_RUN_FILTER(&filter), {NULL}});
    if (r < 0)
        return r;
    if (run_filter_is_given(&filter) == (call->arguments.count > 0))
        return fail(EINVAL, "usage: unitbox %s RUN, or unitbox %s with --policy or --tenant",
                    call->verb->name, call->verb->name);
    if (call->arguments.count > 0)
        return call_about_run(call, method, NULL);
    return run_filter_call(&filter, method, NULL, show_done, (void *)&done);
}
