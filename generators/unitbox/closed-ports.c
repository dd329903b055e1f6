#include "closed-ports.h"

#include <stdio.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/text.h"

#define PIECE_SIZE_MAX 4096
#define PORT_DISTANCE_MAX 32 /* from the host's name */

static bool has_port(const ClosedPorts *closed, unsigned long port) {
    for (size_t i = 0; i < MIN(closed->count, CLOSED_PORTS_MAX); i++)
        if (closed->ports[i] == port)
            return true;
    return false;
}

/* As in "localhost:80", "localhost port 80" and "host='localhost', port=80". */
static void take_port(ClosedPorts *closed, const char *after_host) {
    for (const char *at = after_host; *at && at < after_host + PORT_DISTANCE_MAX; at++) {
        const char *digits = text_after(at, ":") ?: text_after(at, "port ") ?: text_after(at, "port=");
        size_t length = digits ? strspn(digits, ASCII_DIGITS) : 0;

        if (length < 2)
            continue;
        unsigned long port = strtoul(digits, NULL, 10);
        if (port <= UINT16_MAX && !has_port(closed, port))
            closed->ports[closed->count++ % CLOSED_PORTS_MAX] = (uint16_t)port;
        return;
    }
}

static void scan_line(ClosedPorts *closed, const char *line) {
    static const char *const hosts[] = {"localhost", "127.0.0.1", "::1"};

    if (!strstr(line, "refused") && !strstr(line, "REFUSED") && !strstr(line, "to connect"))
        return;
    for (size_t i = 0; i < ELEMENTS(hosts); i++)
        if (strstr(line, hosts[i]))
            take_port(closed, strstr(line, hosts[i]) + strlen(hosts[i]));
}

void closed_ports_scan(ClosedPorts *closed, const char *output, size_t size) {
    char text[COMPLAINT_SIZE_MAX + PIECE_SIZE_MAX + 1];

    if (size > PIECE_SIZE_MAX) {
        closed->tail[0] = 0;
        return;
    }
    *(char *)mempcpy(stpcpy(text, closed->tail), output, size) = 0;

    char *line = text;
    for (char *end; (end = strchr(line, '\n')); line = end + 1) {
        *end = 0;
        scan_line(closed, line);
    }
    size_t length = strlen(line), kept = MIN(length, COMPLAINT_SIZE_MAX);
    memcpy(closed->tail, line + length - kept, kept + 1);
}

static unsigned find_listener(const ClosedPorts *closed, const char *table) {
    FILE *file = fopen(table, "re");
    unsigned found = 0;
    char line[256];

    /* "NUMBER: ADDRESS:PORT PEER:0000 0A …" in hexadecimal, where 0A is the state of a listener. */
    while (file && !found && fgets(line, sizeof(line), file)) {
        const char *colon = strstr(line, ":0000 0A ") ? strchr(strchr(line, ':') + 1, ':') : NULL;
        unsigned long port = colon ? strtoul(colon + 1, NULL, 16) : 0;

        if (has_port(closed, port))
            found = (unsigned)port;
    }
    if (file)
        fclose(file);
    return found;
}

unsigned closed_ports_find_on_host(const ClosedPorts *closed) {
    if (closed->count == 0)
        return 0;
    return find_listener(closed, "/proc/net/tcp") ?: find_listener(closed, "/proc/net/tcp6");
}
