#include "run/manager.h"

#include "base/alloc.h"
#include "base/fail.h"
#include "base/text.h"

#define DESTINATION "org.freedesktop.systemd1"
#define OBJECT "/org/freedesktop/systemd1"
#define MANAGER DESTINATION ".Manager"
#define AUTO_ERROR CLEANUP(sd_bus_error_free)

static const char *explain(const sd_bus_error *error, int r) {
    return error->message ? error->message : strerror(-r);
}

int manager_connect(sd_bus **ret) {
    AUTO_BUS sd_bus *bus = NULL;

    int r = sd_bus_new(&bus);
    if (r < 0 || (r = sd_bus_set_address(bus, "unix:path=/run/systemd/private")) < 0 ||
        (r = sd_bus_start(bus)) < 0)
        return fail(r, "cannot reach systemd, which must be this host's init: %m");
    *ret = TAKE(bus);
    return 0;
}

int manager_get_version(sd_bus *bus, unsigned *ret) {
    AUTO_ERROR sd_bus_error error = SD_BUS_ERROR_NULL;
    AUTO_FREE char *version = NULL;

    int r = sd_bus_get_property_string(bus, DESTINATION, OBJECT, MANAGER, "Version", &error, &version);
    if (r < 0)
        return fail(r, "cannot ask systemd for its version: %s", explain(&error, r));
    *ret = (unsigned)strtoul(version + strcspn(version, ASCII_DIGITS), NULL, 10);
    return *ret < 252 ? fail(ENOTSUP, "systemd %s is too old; 252 or newer is needed", version) : 0;
}

/* The length of the first complete type in a signature. */
static size_t type_length(const char *signature) {
    size_t length = strspn(signature, "a");

    for (int depth = 0;;) {
        depth += (signature[length] == '(') - (signature[length] == ')');
        length++;
        if (depth == 0)
            return length;
    }
}

static int append_value(sd_bus_message *message, const char *type, const json_t *value) {
    json_int_t number = json_integer_value(value);

    switch (type[0]) {
    case 's':
        return sd_bus_message_append(message, "s", json_string_value(value));
    case 't':
        return sd_bus_message_append(message, "t", (uint64_t)number);
    case 'a':
    case '(':
        break;
    default:
        return sd_bus_message_append(message, (const char[]){type[0], 0}, (int)number);
    }

    bool array = type[0] == 'a';
    AUTO_FREE char *contents = xstrndup(type + 1, type_length(type) - (array ? 1 : 2));
    const char *member = contents;

    int r = sd_bus_message_open_container(message, array ? 'a' : 'r', contents);
    for (size_t i = 0; r >= 0 && i < json_array_size(value); i++) {
        r = append_value(message, member, json_array_get(value, i));
        member += array ? 0 : type_length(member);
    }
    return r < 0 ? r : sd_bus_message_close_container(message);
}

static int append_properties(sd_bus_message *message, const Unit *unit) {
    int r = sd_bus_message_open_container(message, 'a', "(sv)");

    for (size_t i = 0; r >= 0 && i < unit->count; i++) {
        const Property *property = &unit->properties[i];
        if ((r = sd_bus_message_open_container(message, 'r', "sv")) >= 0 &&
            (r = sd_bus_message_append(message, "s", property->name)) >= 0 &&
            (r = sd_bus_message_open_container(message, 'v', property->signature)) >= 0 &&
            (r = append_value(message, property->signature, property->value)) >= 0 &&
            (r = sd_bus_message_close_container(message)) >= 0)
            r = sd_bus_message_close_container(message);
    }
    return r < 0 ? r : sd_bus_message_close_container(message);
}

static int append_units(sd_bus_message *message, Unit *const *units, size_t count) {
    int r = sd_bus_message_append(message, "ss", units[0]->name, "fail");
    if (r < 0 || (r = append_properties(message, units[0])) < 0)
        return r;

    r = sd_bus_message_open_container(message, 'a', "(sa(sv))");
    for (size_t i = 1; r >= 0 && i < count; i++)
        if ((r = sd_bus_message_open_container(message, 'r', "sa(sv)")) >= 0 &&
            (r = sd_bus_message_append(message, "s", units[i]->name)) >= 0 &&
            (r = append_properties(message, units[i])) >= 0)
            r = sd_bus_message_close_container(message);
    return r < 0 ? r : sd_bus_message_close_container(message);
}

int manager_start(sd_bus *bus, Unit *const *units, size_t count) {
    CLEANUP(sd_bus_message_unrefp) sd_bus_message *message = NULL;
    AUTO_ERROR sd_bus_error error = SD_BUS_ERROR_NULL;

    int r = sd_bus_message_new_method_call(bus, &message, DESTINATION, OBJECT, MANAGER, "StartTransientUnit");
    if (r < 0 || (r = append_units(message, units, count)) < 0)
        return fail(r, "cannot build the request to systemd: %m");

    r = sd_bus_call(bus, message, 120 * USEC_PER_SEC, &error, NULL);
    if (r < 0)
        return fail(sd_bus_error_has_name(&error, DESTINATION ".UnitExists") ? EEXIST : EIO,
                    "systemd refused to start %s: %s", units[0]->name, explain(&error, r));
    return 0;
}

int manager_stop(sd_bus *bus, const char *unit) {
    AUTO_ERROR sd_bus_error error = SD_BUS_ERROR_NULL;

    int r = sd_bus_call_method(bus, DESTINATION, OBJECT, MANAGER, "StopUnit", &error, NULL, "ss", unit,
                               "replace");
    if (r < 0 && !sd_bus_error_has_name(&error, DESTINATION ".NoSuchUnit"))
        return fail(r, "cannot stop %s: %s", unit, explain(&error, r));
    return 0;
}

static int get_property(sd_bus *bus, const char *unit, const char *interface, const char *name,
                        uint64_t *ret_number, char **ret_string) {
    AUTO_FREE char *path = NULL, *full = xasprintf(DESTINATION ".%s", interface);
    AUTO_ERROR sd_bus_error error = SD_BUS_ERROR_NULL;

    int r = sd_bus_path_encode(OBJECT "/unit", unit, &path);
    if (r >= 0)
        r = ret_number
                ? sd_bus_get_property_trivial(bus, DESTINATION, path, full, name, &error, 't', ret_number)
                : sd_bus_get_property_string(bus, DESTINATION, path, full, name, &error, ret_string);
    return r < 0 ? fail(r, "cannot ask systemd for %s of %s: %s", name, unit, explain(&error, r)) : 0;
}

int manager_get_number(sd_bus *bus, const char *unit, const char *interface, const char *name,
                       uint64_t *ret) {
    return get_property(bus, unit, interface, name, ret, NULL);
}

int manager_get_string(sd_bus *bus, const char *unit, const char *interface, const char *name, char **ret) {
    return get_property(bus, unit, interface, name, NULL, ret);
}

int manager_find_run(sd_bus *bus, const json_t *record, char **ret_unit) {
    AUTO_FREE char *user = NULL, *wanted = plan_user_name("run", json_get_string(record, "invocation"));

    *ret_unit = plan_unit_name("run", json_get_string(record, "run"), "service");
    int r = manager_get_string(bus, *ret_unit, "Service", "User", &user);
    return r < 0 ? r : streq(user, wanted);
}
