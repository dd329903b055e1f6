/* A caller's own secrets. No method gives one back. */

#include "api/methods.h"
#include "launch/user-secrets.h"

int method_set_secret(MethodCall *call) {
    json_t *value = json_object_get(call->parameters, "value");

    int r =
        user_secret_set(call->caller, json_get_string(call->parameters, "name"), json_string_value(value));
    json_wipe_string(value);
    return r < 0 ? r : method_reply(call, json_object(), NULL);
}

int method_remove_secret(MethodCall *call) {
    int r = user_secret_remove(call->caller, json_get_string(call->parameters, "name"));
    return r < 0 ? r : method_reply(call, json_object(), NULL);
}

int method_secrets(MethodCall *call) {
    json_t *secrets;

    int r = user_secret_list(call->caller, &secrets);
    return r < 0 ? r : method_reply(call, json_pack("{so}", "secrets", secrets), NULL);
}
