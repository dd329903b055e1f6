/* What the command reads from a run's output: gaps for a line of its own, and closed ports. */

#include "base/quantity.h"
#include "check.h"
#include "closed-ports.h"
#include "terminal-state.h"

static void test_gaps(void **state) {
    static const struct {
        const char *output;
        bool has_gap;
    } cases[] = {
        {"", true},
        {"a\r\n", true},
        {"a", false},
        {"50%\r", false},
        {"\033[31ma\n\033[0m\033(B\033]2;title\a\033]8;;\033\\", true},
        {"\033[?1049h\033[Ha\n", false},
        {"\033[?1049h\033[1;24r\033[Ha\033[?1049l", true},
        {"a\033[?1049h\n\033[?1049l", false},
        {"\033[?25la\n", false},
        {"\033[?25la\n\033[?12;25h", true},
        {"\033[?2004ha\n", false},
        {"\033[?2004h$ a\033[A\r\n\033[?2004l\r", true},
        {"a\n\033[A\033[Kb\n", false},
        {"\033[2;9ra\n", false},
        {"a\033[H\033[2J", true},
        {"\033[?u\033[>1ua\n", true},
        {"\033[?1000ha\033c", true},
    };

    for (size_t i = 0; i < ELEMENTS(cases); i++) {
        TerminalState screen = {0};

        terminal_state_add(&screen, cases[i].output, strlen(cases[i].output), 1, false);
        assert_string_equal(terminal_state_has_gap(&screen, 2) == cases[i].has_gap ? cases[i].output
                                                                                   : "wrong",
                            cases[i].output);
    }
}

static void test_a_program_that_no_longer_redraws_leaves_a_gap(void **state) {
    TerminalState screen = {0};

    terminal_state_add(&screen, "\033[Aa\n", 5, 1, false);
    assert_false(terminal_state_has_gap(&screen, 9 * USEC_PER_SEC));
    assert_true(terminal_state_has_gap(&screen, 11 * USEC_PER_SEC));
    assert_int_equal(terminal_state_add(&screen, "ab\ncd\n", 6, 11 * USEC_PER_SEC, true), 3);
}

static void test_closed_ports_however_split(void **state) {
    static const struct {
        const char *output;
        unsigned port;
    } cases[] = {
        {"Failed to connect to localhost port 3002 after 0 ms\n", 3002},
        {"Error: connect ECONNREFUSED ::1:3003\r\n", 3003},
        {"dial tcp [::1]:3004: connect: connection refused\n", 3004},
        {"server at \"localhost\" (::1), port 5432 failed: Connection refused\n", 5432},
        {"Pool(host='localhost', port=3005): Connection refused\n", 3005},
        {"12:30:22 refused by localhost\n", 0},
        {"listening on localhost:3006\nrefused\n", 0},
        {"refused by 127.0.0.1:99999\n", 0},
    };

    for (size_t i = 0; i < ELEMENTS(cases); i++) {
        ClosedPorts whole = {0}, split = {0};

        closed_ports_scan(&whole, cases[i].output, strlen(cases[i].output));
        for (const char *c = cases[i].output; *c; c++)
            closed_ports_scan(&split, c, 1);
        assert_int_equal(whole.ports[0], cases[i].port);
        assert_int_equal(split.ports[0], cases[i].port);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_gaps),
        cmocka_unit_test(test_a_program_that_no_longer_redraws_leaves_a_gap),
        cmocka_unit_test(test_closed_ports_however_split),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
