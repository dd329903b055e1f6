/* Whatever a command prints, and however it is split, a terminal gets only whole and harmless sequences. */

#include "closed-ports.h"
#include "fuzz.h"
#include "terminal-oracle.h"
#include "terminal-state.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    REQUIRE(!find_broken_property((const char *)data, size, 1 + size % 7));

    AUTO_FREE char *passed = xcalloc(TERMINAL_FILTER_ROOM(size), 1);
    size_t length = terminal_filter(&(TerminalFilter){0}, (const char *)data, size, passed);
    REQUIRE(terminal_state_add(&(TerminalState){0}, passed, length, 1, false) == length);

    ClosedPorts closed = {0};
    closed_ports_scan(&closed, (const char *)data, size / 2);
    closed_ports_scan(&closed, (const char *)data + size / 2, size - size / 2);
    return 0;
}
