#pragma once

/* Follows what a command has written to the terminal, to tell when a line of unitbox's own would spoil
 * nothing. Pure. */

#include <stdbool.h>

#include "terminal-filter.h"

/* All zeroes is a terminal at the start of a line. */
typedef struct TerminalState {
    bool within_line;
    unsigned modes;               /* a bit for each mode that only a program which draws turns on */
    uint64_t drawn_until;         /* it has moved the cursor up, and is taken to redraw until then */
    bool left_prompt;             /* a line editor has finished, and no text has come since */
    bool title_set;               /* for the user of this to clear */
    char title[SEQUENCE_MAX + 2]; /* the last sequence that set the title */
} TerminalState;

/* Takes the output of terminal_filter(). With `to_gap` it stops after the first part that leaves room for a
 * line. Returns how much it took. `now` is in microseconds. */
size_t terminal_state_add(TerminalState *state, const char *output, size_t size, uint64_t now, bool to_gap);

bool terminal_state_has_gap(const TerminalState *state, uint64_t now);
