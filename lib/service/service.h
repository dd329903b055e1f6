#pragma once

/* Everything that the verbs ask of the host is a method, with JSON going in and out;
 * io.unitbox.Broker.varlink describes them. For root the command calls a method itself. For anyone else the
 * broker does, and the method holds the caller to its own runs and rights. So each is written once. */

#include "base/channel.h"
#include "base/user.h"
#include "config.h"

#define SERVICE_INTERFACE "io.unitbox.Broker"
#define SERVICE_SOCKET RUNTIME_DIR "/" SERVICE_INTERFACE

/* One call of a method. */
typedef struct Exchange Exchange;
struct Exchange {
    const Caller *caller;
    json_t *parameters;
    bool remote; /* through the broker, where the caller's current folder and files mean nothing */
    /* A method that streams replies any number of times with `continues`. Each method's last reply is
     * without. */
    int (*reply)(Exchange *exchange, json_t *body, const NamedFd *fds, bool continues);
    void *userdata;
    char *invalid_parameter; /* set with the error */
};

typedef struct Method {
    const char *name;
    int (*run)(Exchange *exchange);
    /* "name:type" for each, where the type is s, b, i, or l for a list of strings; in capitals if required.
     */
    const char *parameters;
    bool streams;
    bool waits; /* it may take any time, and can be abandoned at any point */
} Method;

const Method *method_find(const char *name);
/* Checks the parameters and runs it. */
int method_run(const Method *method, Exchange *exchange);

/* For the verbs. They take `parameters`; members that are null count as absent. `ret` may be NULL. */
int service_ask(const char *method, json_t *parameters, Message *ret);

/* `local` skips the broker, and so works with the process's own rights. */
typedef int (*ReplyHandler)(Message *reply, void *userdata);
int service_stream(const char *method, json_t *parameters, bool local, ReplyHandler handler, void *userdata);

/* Adds a list of strings that may hold any bytes, for a call with "hex" set. */
void parameters_put_hex_list(json_t *parameters, const char *name, char *const *items);
