#include "run/stage.h"

#include <sched.h>
#include <sys/pidfd.h>
#include <sys/socket.h>

#include "base/fail.h"
#include "run/manager.h"

const HelperKind helper_kinds[] = {
    {"egress", "proxy", true},
    {"token", "token helper", false},
    {"cache", "cache helper", false},
    {NULL},
};

int stage_enter_host(const Stage *stage) {
    return setns(stage->host_fd, CLONE_NEWNS) < 0 ? fail(errno, "cannot enter the host's mount namespace: %m")
                                                  : 0;
}

int stage_shelve(const Stage *stage, const json_t *body, const NamedFd *fds) {
    return channel_send(stage->shelf_fd, body, fds, MSG_DONTWAIT);
}

int stage_start_proxy(const Stage *stage, int input_fd, int output_fd) {
    CLEANUP(unit_clear) Unit unit;
    AUTO_MANAGER manager = {0};

    unit_import(&unit, json_object_get(stage->live, "proxy"));
    unit_set_fd(&unit, "StandardInputFileDescriptor", input_fd);
    if (output_fd >= 0)
        unit_set_fd(&unit, "StandardOutputFileDescriptor", output_fd);
    int r = manager_start(&manager, (Unit *[]){&unit}, 1);
    return r == -EEXIST ? 0 : r;
}

int stage_reread(Stage *stage, const char *name) {
    json_decref(TAKE(stage->live));
    policy_free(TAKE(stage->policy));
    audit_free(TAKE(stage->audit));

    int r = json_read_fd(STDIN_FILENO, &stage->live);
    stage->record = json_object_get(stage->live, "record");
    if (r < 0 || (r = policy_import(json_object_get(stage->live, "settings"), &stage->policy)) < 0)
        return r;
    return audit_new(stage->record, name, &stage->audit);
}

int stage_init(Stage *stage, const char *name, int flags) {
    *stage = (Stage){.host_fd = -1, .shelf_fd = -1};

    if (channel_receive(STAGE_LINE_FD, &stage->parcel, flags | MSG_DONTWAIT) <= 0)
        return fail(ENOMSG, "no parcel on standard output; only `unitbox run` starts this program");

    stage->shelf_fd = message_take_fd(&stage->parcel, "shelf");
    stage->host_fd = pidfd_open(1, 0);
    if (stage->host_fd < 0)
        return fail(errno, "cannot open PID 1: %m");

    int r = stage_enter_host(stage);
    return r < 0 ? r : stage_reread(stage, name);
}

void stage_deinit(Stage *stage) {
    json_decref(stage->live);
    policy_free(stage->policy);
    message_clear(&stage->parcel);
    audit_free(stage->audit);
    closep(&stage->host_fd);
    closep(&stage->shelf_fd);
}
