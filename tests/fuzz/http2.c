/* A conversation with HTTP/2 on one side or both. Besides raw bytes, a step can be a whole frame: 'H' is
 * headers as text, and 'F' any frame. Both start with the stream and the flags, and 'F' then with the type.
 */

#include "frames.h"
#include "fuzz.h"

static void perform(Peer *peer, const Step *step) {
    CLEANUP(buffer_clear) Buffer frame = {0};
    const uint8_t *data = step->data;

    if ((step->action | 0x20) == 'h' && step->size >= 2)
        frame_append_headers(&frame, data[1] & 1, data[0] % 16, (const char *)data + 2, step->size - 2);
    else if ((step->action | 0x20) == 'f' && step->size >= 3)
        frame_append(&frame, data[2] % 16, data[1] % 16, data[0] % 16, data + 3, step->size - 3);
    else
        step_perform(peer, step);
    peer_send(peer, frame.data, frame.size);
}

static void greet(Peer *peer, bool client) {
    CLEANUP(buffer_clear) Buffer greeting = {0};

    peer_say(peer, "");
    frame_append_greeting(&greeting, client);
    peer_send(peer, greeting.data, greeting.size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    unsigned mode = size > 0 ? data[0] : 0;
    bool http2_agent = mode % 3 != 0, http2_servers = mode % 3 != 1;
    CLEANUP(rig_freep)
    Rig *rig = rig_new(mode & 8 ? RIG_POLICY RIG_CREDENTIAL : RIG_POLICY, http2_agent, http2_servers);
    size_t greeted = 0;
    Step step;

    if (http2_agent)
        greet(&rig->agent, true);
    for (const uint8_t *at = data; next_step(&at, data + size, &step);) {
        perform(step_peer(rig, &step), &step);
        while (http2_servers && greeted < rig->n_servers)
            greet(&rig->servers[greeted++], false);
    }
    for (size_t i = 0; !http2_servers && i < rig->n_servers; i++)
        require_allowed_requests(&rig->servers[i]);
    return 0;
}
