#include <sys/socket.h>

#include "api/methods.h"
#include "api/request.h"
#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"
#include "launch/launch.h"
#include "launch/pool.h"
#include "run/places.h"
#include "run/record.h"

static json_t *show_plan(const Plan *plan) {
    json_t *units = must(json_object());

    for (size_t i = 0; i < plan->count; i++) {
        CLEANUP(strv_clear) Strv lines = {0};

        for (size_t j = 0; j < plan->units[i]->count; j++)
            strv_take(&lines, text_escape(plan->units[i]->properties[j].line));
        describe_words(units, plan->units[i]->name, &lines);
    }
    return units;
}

/* Nobody follows a detached run, so the reply waits for the command's start, or says why there was none. */
static int reply_detached(MethodCall *call, Launch *launch) {
    CLEANUP(message_clear) Message first = {0};

    int r = channel_receive(launch->ends.control_fd, &first, 0);
    if (r >= 0 && (!json_get_boolean(first.body, "started") || read(launch->ends.exec_fd, &(char){0}, 1) > 0))
        r = record_wait(&launch->run);
    return r < 0 ? r : method_reply(call, json_pack("{so}", "run", run_show(launch->run)), NULL);
}

static int launch_request(MethodCall *call, const RunRequest *request) {
    CLEANUP(launch_deinit) Launch launch;

    int r = launch_prepare(&launch, request);
    if (r < 0)
        return r;
    if (json_get_boolean(call->parameters, "dryRun")) {
        r = launch_plan(&launch);
        return r < 0 ? r : method_reply(call, json_pack("{so}", "units", show_plan(&launch.plan)), NULL);
    }

    if ((r = launch_start(&launch)) < 0)
        return r;
    if (streams_are_detached(request->streams))
        return reply_detached(call, &launch);
    return method_reply_with_ends(call, json_pack("{so}", "run", run_show(launch.run)), &launch.ends);
}

int method_start(MethodCall *call) {
    CLEANUP(call_request_clear) CallRequest start = {0};

    int r = call_request_read(call, &start);
    if (r < 0)
        return r;
    const char *folder = start.request.policy.folder = json_get_string(call->parameters, "folder");
    if (folder && (*folder != '/' || !text_is_printable(folder)))
        return fail(EINVAL, "the folder must be an absolute path, without control characters");
    /* Before any path in its properties is opened, from the wrong folder. */
    if (start.request.warm_only && !pool_suits(&start.request))
        return fail(EAGAIN, "no pool serves such a request");

    r = launch_request(call, &start.request);
    if (r != -ESTALE)
        return r;
    start.request.cold_only = true;
    return launch_request(call, &start.request);
}

int method_home(MethodCall *call) {
    return method_reply(call, json_pack("{ss}", "path", AGENT_HOME), NULL);
}
