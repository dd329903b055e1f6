#include "reload/reload.h"

#include <sys/file.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/file.h"
#include "base/text.h"
#include "launch/launch.h"
#include "launch/source.h"
#include "policy/own.h"
#include "reload/difference.h"
#include "reload/rotation.h"
#include "run/ending.h"
#include "run/live.h"
#include "run/proxy.h"

#define HASH_WITHDRAWN "none"
/* So that the audit's entry fits. */
#define AUDITED_LINES_MAX ((size_t)40)
#define AUDITED_LINE_SIZE 300

typedef struct Reload {
    const Run *run;
    uid_t caller;
    ReloadReport *report;
    int state_fd;  /* locked */
    json_t *state; /* "hash" of the policy last taken, whether that was "partial", and what is "in_force" */
    ReloadChannels channels;
    Policy *started, *wanted; /* the second is NULL if the run has lost its policy */
    char *hash;
    Rotations rotations;
} Reload;

static void reload_clear(Reload *reload) {
    rotations_clear(&reload->rotations);
    reload_channels_clear(&reload->channels);
    policy_free(reload->started);
    policy_free(reload->wanted);
    json_decref(reload->state);
    free(reload->hash);
    closep(&reload->state_fd);
}

void reload_report_clear(ReloadReport *report) {
    strv_clear(&report->applied);
    strv_clear(&report->unapplied);
    strv_clear(&report->failures);
}

static char *state_path(const Run *run) {
    return xasprintf(LIVE_DIR "/%s" LIVE_RELOAD_SUFFIX, run->invocation);
}

static json_t *read_state(const Run *run, int fd) {
    json_t *state = NULL;

    if (fd >= 0 && json_read_fd(fd, &state) >= 0)
        return state;
    return must(json_pack("{ss}", "hash", run->policy_hash));
}

static int lock_state(Reload *reload) {
    AUTO_FREE char *path = state_path(reload->run);

    reload->state_fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (reload->state_fd < 0)
        return fail(errno, "cannot open %s: %m", path);
    /* The run's end may have cleared its files just before. */
    if (access(live_supervisor_address(reload->run->invocation).sun_path, F_OK) < 0) {
        unlink(path);
        return fail(ESRCH, "run %s has ended", reload->run->name);
    }
    if (TEMP_FAILURE_RETRY(flock(reload->state_fd, LOCK_EX)) < 0)
        return fail(errno, "cannot lock %s: %m", path);
    reload->state = read_state(reload->run, reload->state_fd);
    return 0;
}

static int write_state(const Reload *reload) {
    const ReloadReport *report = reload->report;

    /* So the run stays marked until a reload has gone through. */
    json_put_string(reload->state, "hash", report->failures.count > 0 ? "" : reload->hash);
    json_object_set_new(reload->state, "partial", json_boolean(report->unapplied.count > 0));

    AUTO_FREE char *text = json_format(reload->state);
    if (ftruncate(reload->state_fd, 0) < 0)
        return fail(errno, "cannot note the reload: %m");
    return fd_write_all(reload->state_fd, text, strlen(text));
}

static int borrow_channels(Reload *reload) {
    CLEANUP(reload_request_clear) ReloadRequest request = {0};
    AUTO_CLOSE int fd = -1;

    int r = channel_pair(&fd, &request.reply_fd);
    if (r < 0)
        return r;
    r = live_ask_supervisor(reload->run, &reload_request_schema, &request);
    if (r < 0)
        return r;
    r = codec_receive(fd, &reload_channels_schema, &reload->channels, MSG_DONTWAIT);
    if (r < 0)
        return r;
    return policy_read_fd(reload->channels.settings_fd, &reload->started);
}

/* Else a caller could keep a credential that the site has taken back, by giving one of its own that name. */
static int check_not_shadowed(const Policy *started, const Policy *wanted) {
    for (size_t i = 0; started->owner && i < started->credentials.count; i++) {
        const Credential *old = &started->credentials.items[i],
                         *now = policy_find_credential(wanted, old->name);

        if (now && !credential_is_callers(old) && credential_is_callers(now))
            return fail(EKEYREVOKED, "[Credential %s] is no longer the site's", old->name);
    }
    return 0;
}

static int load_wanted(Reload *reload) {
    CLEANUP(policy_freep) Policy *policy = NULL;

    int r = source_load(reload->run, &policy);
    if (r >= 0)
        r = check_not_shadowed(reload->started, policy);
    if (r >= 0)
        reload->wanted = TAKE(policy);
    if (r < 0 && r != -EKEYREVOKED)
        return r;
    reload->hash = r < 0 ? xstrdup(HASH_WITHDRAWN) : launch_hash_policy(reload->wanted);
    if (r < 0) {
        strv_take(&reload->report->applied,
                  xasprintf("%s, so the run loses its network and credentials", failure_message()));
        strv_add(&reload->report->unapplied, "it goes on running, with its files, until it is stopped");
    }
    return 0;
}

static int prepare(Reload *reload) {
    ReloadReport *report = reload->report;

    int r = load_wanted(reload);
    if (r < 0)
        return r;
    if (!json_object_get(reload->state, "in_force"))
        json_object_set_new(reload->state, "in_force", policy_describe(reload->started));

    json_t *in_force = json_object_get(reload->state, "in_force");
    AUTO_JSON json_t *wanted =
        reload->wanted ? policy_describe(reload->wanted) : description_without_grants(in_force);
    r = rotations_prepare(
        &reload->rotations,
        &(RotationInput){reload->started, reload->wanted, in_force, wanted, &reload->run->caller},
        &report->unapplied);
    if (r < 0)
        return r;
    difference_apply(in_force, wanted, &report->applied, &report->unapplied);
    if (reload->wanted)
        difference_in_secret_paths(reload->started, reload->wanted, &report->unapplied);
    return 0;
}

static AuditField *add_lines(AuditField *field, const char *name, const Strv *lines, Strv *owned) {
    for (size_t i = 0; i < lines->count && i < AUDITED_LINES_MAX; i++) {
        bool stands_for_rest = i + 1 == AUDITED_LINES_MAX && lines->count > AUDITED_LINES_MAX;

        strv_take(owned, stands_for_rest ? xasprintf("and %zu more", lines->count - i)
                                         : xstrndup(lines->items[i], AUDITED_LINE_SIZE));
        *field++ = (AuditField){name, owned->items[owned->count - 1]};
    }
    return field;
}

static int announce(const Reload *reload, Audit *audit, bool failed) {
    const ReloadReport *report = reload->report;
    Formatted by = format_number(reload->caller);
    AuditField fields[4 + 2 * AUDITED_LINES_MAX + 1] = {{"KEY", "Reload"},
                                                        {"POLICY_HASH", reload->hash},
                                                        {"CALLER", by.text},
                                                        {"RESULT", failed ? "failed" : "reloaded"}};
    CLEANUP(strv_clear) Strv owned = {0};

    add_lines(add_lines(fields + 4, "APPLIED", &report->applied, &owned), "UNAPPLIED", &report->unapplied,
              &owned);
    AUTO_FREE char *summary = strv_join(&report->applied, "; ");
    return audit_emit(audit, AUDIT_POLICY_CHANGE, fields, "User %s reloads the policy%s%s%.1000s", by.text,
                      failed ? ", but the proxy did not confirm it" : "", *summary ? ": " : "", summary);
}

/* Returns the connection, on which the change waits to be confirmed. */
static int propose(const Reload *reload) {
    static const char *const sections[] = {"Policy", "Network", "Credential", NULL};
    CLEANUP(rotation_result_clear) RotationResult result = {0};

    AUTO_CLOSE int settings = reload->wanted ? policy_to_memfd(reload->wanted, sections) : -1;
    if (reload->wanted && settings < 0)
        return settings;
    AUTO_CLOSE int fd = proxy_connect(reload->run, 60);
    if (fd < 0)
        return fd;
    if (policy_proposal_send(fd, &(PolicyProposal){settings, reload->rotations.login_fd}) < 0 ||
        rotation_result_receive(fd, &result) < 0)
        return proxy_fail_unanswered();
    if (result.failure)
        return fail(EINVAL, "%s", result.failure);
    /* One of them may allow just what the policy has given up. */
    if (reload->wanted && result.has_live_allows && reload->report->applied.count > 0)
        strv_add(&reload->report->unapplied,
                 "the rules of `unitbox allow` stay; only a denial overrides them");
    if (result.changed)
        strv_add(&reload->report->applied, "UpstreamProxySecret= has its new secret");
    return take_fd(&fd);
}

/* So that no proxy is started for nothing. One with credentials must know a key before that is rotated, to
 * scrub it. */
static bool concerns_proxy(const Reload *reload) {
    return policy_has_network(reload->started) ||
           !streq(reload->hash, json_get_string(reload->state, "hash") ?: "");
}

static int amend_proxy(const Reload *reload) {
    CLEANUP(rule_answer_clear) RuleAnswer answer = {0};
    CLEANUP(audit_freep) Audit *audit = NULL;

    AUTO_CLOSE int fd = propose(reload);
    if (fd < 0)
        return fail_context(fd, "nothing has changed");
    int r = run_open_audit(reload->run, "operator", &audit);
    if (r < 0)
        return r;
    r = announce(reload, audit, false);
    if (r < 0)
        return r;
    r = proxy_confirm(fd, &answer);
    if (r < 0) {
        announce(reload, audit, true);
        return r;
    }
    reload->report->n_cut = answer.cut;
    return 0;
}

int reload_run(const Run *run, uid_t caller, ReloadReport *ret) {
    CLEANUP(reload_clear) Reload reload = {run, caller, ret, .state_fd = -1};

    int r = borrow_channels(&reload);
    if (r < 0)
        return fail_context(r, "nothing has changed");
    r = lock_state(&reload);
    if (r < 0)
        return r;
    r = prepare(&reload);
    if (r < 0)
        return fail_context(r, "nothing has changed");
    r = concerns_proxy(&reload) ? amend_proxy(&reload) : 0;
    if (r < 0)
        return r;
    rotations_deliver(&reload.rotations, &reload.channels, &ret->applied, &ret->unapplied, &ret->failures);
    return write_state(&reload);
}

const char *reload_policy_state(const Run *run) {
    CLEANUP(policy_freep) Policy *policy = NULL;
    AUTO_FREE char *path = state_path(run);

    /* It has only just begun, or an earlier unitbox started it and did not note its policy's source. */
    if (access(live_supervisor_address(run->invocation).sun_path, F_OK) < 0)
        return NULL;
    int r = source_load(run, &policy);
    if (r == -ESPIPE)
        return NULL;
    if (r < 0 && r != -EKEYREVOKED)
        return "changed";

    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    AUTO_JSON json_t *state = read_state(run, fd);
    AUTO_FREE char *hash = r < 0 ? xstrdup(HASH_WITHDRAWN) : launch_hash_policy(policy);
    if (!streq(hash, json_get_string(state, "hash") ?: ""))
        return "changed";
    return json_get_boolean(state, "partial") ? "partly-reloaded" : NULL;
}
