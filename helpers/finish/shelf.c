#include <sys/socket.h>

#include "base/alloc.h"
#include "finish.h"

void shelf_collect(Shelf *shelf) {
    Message message;

    *shelf = (Shelf){.notes = must(json_object())};
    while (channel_receive(STAGE_LINE_FD, &message, MSG_DONTWAIT) > 0) {
        json_object_update_missing(shelf->notes, message.body);
        *ARRAY_APPEND(shelf->messages, shelf->count) = message;
    }
}

int shelf_take_fd(Shelf *shelf, const char *name) {
    int fd = -1;
    for (size_t i = 0; i < shelf->count && fd < 0; i++)
        fd = message_take_fd(&shelf->messages[i], name);
    return fd;
}

void shelf_clear(Shelf *shelf) {
    for (size_t i = 0; i < shelf->count; i++)
        message_clear(&shelf->messages[i]);
    free(shelf->messages);
    json_decref(shelf->notes);
}
