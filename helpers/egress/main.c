/* unitbox-egress: a run's name server and proxy. It runs as a user of its own, on the host's network, in one
 * thread.
 *
 * The folders are layers, and each uses only those above it in this list:
 *
 *   io       the event loop, buffers, and TCP and TLS streams
 *   tls      certificates, and the parser of a ClientHello
 *   names    the made-up addresses, and the resolver
 *   message  an HTTP head in either version, and the syntax of HTTP/1.1
 *   replies  finds in a reply a model's usage, and an MCP server's tools
 *   swap     puts tokens into requests and takes them out of replies
 *   proxy    the state that all connections share: the audit, budgets and questions
 *   dial     opens connections to servers
 *   dns      the run's name server
 *   http     transactions, the sessions of both HTTP versions, and the pool of upstream connections
 *   postgres logins to PostgreSQL, and the relay that judges each statement
 *
 * The files of this folder accept connections and hand them to those layers, by the table in protocols.c. */

#include <malloc.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "control.h"
#include "http/upstream.h"
#include "listener.h"
#include "protocols.h"
#include "published.h"
#include "run/helper.h"

typedef struct Egress {
    Helper helper;
    Authority authority;
    ProxySockets sockets;
    Proxy proxy;
    Control control;
    Published published;
    Listener listeners[2 + N_LOOPBACKS * PORTS_MAX];
    size_t n_listeners;
    Task on_signal, on_tokens, on_trim;
    IoSource signals, status, tokens;
    Timer drain, trim;
    bool trimmed; /* in this turn */
    uint64_t stop_at;
    unsigned drain_turns;
} Egress;

/* Ends the proxy, after it has sent on what the run wrote and closed just before its end. A program relies on
 * the kernel to deliver that. */
static void on_signal(Task *task) {
    Egress *egress = CONTAINER(task, Egress, on_signal);
    const Proxy *proxy = &egress->proxy;

    if (!egress->signals.readable && !egress->status.readable)
        return;
    if (egress->stop_at == 0)
        egress->stop_at = loop_now() + DRAIN_TIMEOUT;

    /* A connection that is still in a listener's backlog needs two turns to be accepted and read. */
    if (++egress->drain_turns < 3)
        task_yield(task);
    else if (loop_now() < egress->stop_at && protocols_are_draining(proxy))
        timer_set(&egress->drain, loop_now() + USEC_PER_MSEC, task);
    else
        loop_exit(0);
}

/* If the token helper has gone, the supervisor ends the run, so the proxy need not. */
static void on_tokens(Task *task) {
    Egress *egress = CONTAINER(task, Egress, on_tokens);
    int r;

    do
        r = credentials_receive(egress->proxy.credentials, egress->tokens.fd, MSG_DONTWAIT);
    while (r >= 0);
    if (r != -EAGAIN && r != -EPIPE && r != -ECONNRESET)
        loop_exit(r);
}

static void on_trim(Task *task) {
    malloc_trim(0);
    CONTAINER(task, Egress, on_trim)->trimmed = true;
}

/* Runs once in each turn of the loop. It commits the audit, and has freed memory returned to the kernel
 * within a second. An idle proxy never wakes. */
static int on_barrier(void *userdata) {
    Egress *egress = userdata;

    if (!egress->trimmed && !egress->trim.task)
        timer_set(&egress->trim, loop_now() + USEC_PER_SEC, &egress->on_trim);
    egress->trimmed = false;
    return audit_queue_commit(egress->proxy.audit_queue, false);
}

static int watch_signals(Egress *egress) {
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    signal(SIGPIPE, SIG_IGN);

    int fd = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
    if (fd < 0)
        return fail(errno, "cannot watch for signals: %m");
    egress->on_signal.run = on_signal;
    int r = io_source_start(&egress->signals, fd, &egress->on_signal);
    /* Nothing more is sent on it, so it becomes readable only when the run has ended. */
    return r < 0 ? r : io_source_start(&egress->status, HELPER_CHANNEL_FD, &egress->on_signal);
}

static int watch_tokens(Egress *egress) {
    Helper *helper = &egress->helper;

    int r = credentials_fetch(egress->proxy.credentials, helper->setup.tokens_fd);
    if (r < 0 || helper->setup.tokens_fd < 0)
        return r;
    egress->on_tokens.run = on_tokens;
    return io_source_start(&egress->tokens, take_fd(&helper->setup.tokens_fd), &egress->on_tokens);
}

/* The supervisor has sent these sockets in ProxySockets. */
static int start_listeners(Egress *egress) {
    ProxySockets *sockets = &egress->sockets;
    Proxy *proxy = &egress->proxy;

    proxy->questions.invocation = egress->helper.setup.invocation;
    proxy->questions.supervisor_fd = sockets->questions_fd;
    proxy->notices.fd = sockets->refusals_fd;
    int r = budgets_start(proxy->budgets, take_fd(&sockets->budgets_fd));
    for (size_t i = 0; r >= 0 && i < sockets->listeners.count && i < ELEMENTS(egress->listeners); i++)
        r = listener_start(&egress->listeners[egress->n_listeners++], proxy,
                           take_fd(&sockets->listeners.items[i]));
    if (r >= 0 && sockets->publish_fd >= 0)
        r = published_start(&egress->published, proxy, take_fd(&sockets->publish_fd));
    return r < 0 ? r : control_start(&egress->control, take_fd(&sockets->control_fd));
}

static int serve(Egress *egress) {
    Proxy *proxy = &egress->proxy;
    int r;

    if ((proxy->policy->network.proxy.secret &&
         (r = proxy_read_login(proxy->policy->network.proxy.secret, &proxy->upstream_login)) < 0) ||
        (r = watch_tokens(egress)) < 0 || (r = start_listeners(egress)) < 0 ||
        (r = helper_report_ready(NULL)) < 0)
        return r;
    egress->on_trim.run = on_trim;
    return loop_run(on_barrier, egress);
}

static int run(Egress *egress) {
    Helper *helper = &egress->helper;
    Proxy *proxy = &egress->proxy;

    control_prepare(&egress->control, proxy, helper->policy);
    proxy_init(
        proxy, helper->policy, audit_queue_new(helper->audit, network_audit_max(&helper->policy->network)),
        tls_new(egress->authority.key, egress->authority.certificate, helper->trust_ca), upstream_dispatch);
    int r = serve(egress);
    AUTO_FREE char *reason = xstrdup(failure_message());

    /* Closing adds the last entries, and sends nothing. */
    control_stop(&egress->control);
    published_stop(&egress->published);
    protocols_close(proxy);
    budgets_stop(proxy->budgets);
    for (size_t i = 0; i < egress->n_listeners; i++)
        listener_stop(&egress->listeners[i]);

    int written = audit_queue_commit(proxy->audit_queue, true);
    AUTO_JSON json_t *lines = audit_queue_notes(proxy->audit_queue);
    CLEANUP(strv_clear) Strv notes = {0};
    for (size_t i = 0; i < json_array_size(lines); i++)
        strv_add(&notes, json_string_value(json_array_get(lines, i)));
    r = r < 0 ? fail(r, "%s", reason) : written < 0 ? written : helper_report_done(&notes);
    proxy_deinit(proxy);
    return r;
}

static void tune_process(void) {
    struct rlimit files;

    prctl(PR_SET_DUMPABLE, 0);
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    /* Buffers come and go with every read; that must not cost a system call and fresh pages each time. */
    mallopt(M_MMAP_THRESHOLD, 8 * MIB);
    mallopt(M_TRIM_THRESHOLD, 8 * MIB);
}

static int take_setup(Egress *egress) {
    CLEANUP(message_clear) Message message = {0};

    helper_await(&message, 0);
    int r = authority_decode(&message, &egress->authority);
    if (r < 0)
        return r;
    r = helper_init(&egress->helper, "egress", 0);
    if (r < 0)
        return r;
    return proxy_sockets_receive(HELPER_CHANNEL_FD, &egress->sockets);
}

int main(void) {
    static Egress egress;

    tune_process();
    int r = take_setup(&egress);
    if (r < 0 || (r = loop_init()) < 0 || (r = watch_signals(&egress)) < 0 || (r = run(&egress)) < 0)
        helper_report_failure();
    helper_deinit(&egress.helper);
    return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
