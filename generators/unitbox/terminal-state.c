#include "terminal-state.h"

#include <stdlib.h>

#include "base/cleanup.h"
#include "base/quantity.h"
#include "base/text.h"

#define ESC '\033'
#define REDRAW_USEC (10 * USEC_PER_SEC)

enum {
    MODE_OTHER_SCREEN = 1 << 0,
    MODE_NO_CURSOR = 1 << 1,
    MODE_PASTE = 1 << 2, /* every line editor has it on while it reads */
    MODE_MOUSE = 1 << 3,
    MODE_FRAME = 1 << 4,
    MODE_MARGINS = 1 << 5,
};

static const struct {
    unsigned number, bit;
} private_modes[] = {
    {25, MODE_NO_CURSOR},      {47, MODE_OTHER_SCREEN}, {1047, MODE_OTHER_SCREEN},
    {1049, MODE_OTHER_SCREEN}, {1000, MODE_MOUSE},      {1002, MODE_MOUSE},
    {1003, MODE_MOUSE},        {2004, MODE_PASTE},      {2026, MODE_FRAME},
};

static void set_mode(TerminalState *state, unsigned bit, bool on) {
    if (on) {
        state->modes |= bit;
        return;
    }
    if (state->modes & bit & MODE_PASTE)
        state->left_prompt = true;
    if (state->modes & bit & (MODE_PASTE | MODE_OTHER_SCREEN))
        state->drawn_until = 0;
    /* Programs that leave it often set margins round the whole screen, rather than none. */
    if (state->modes & bit & MODE_OTHER_SCREEN)
        state->modes &= ~(unsigned)MODE_MARGINS;
    state->modes &= ~bit;
}

static void set_private_modes(TerminalState *state, const char *numbers, const char *final) {
    for (char *next; numbers < final; numbers = next + 1) {
        unsigned long number = strtoul(numbers, &next, 10);

        for (size_t i = 0; i < ELEMENTS(private_modes); i++)
            if (private_modes[i].number == number)
                set_mode(state, private_modes[i].bit,
                         (*final == 'h') != (private_modes[i].bit == MODE_NO_CURSOR));
    }
}

/* `at` follows ESC [. These three return what follows the sequence. */
static const char *add_control(TerminalState *state, const char *at, const char *end, uint64_t now) {
    const char *final = at;

    while (final < end && *final < '@')
        final++;
    if (final == end)
        return end;
    if (*at == '?' && (*final == 'h' || *final == 'l'))
        set_private_modes(state, at + 1, final);
    if (*at >= '<' && *at <= '?')
        return final + 1;

    if (strchr("AFHfdu", *final))
        state->drawn_until = now + REDRAW_USEC;
    if (*final == 'r')
        set_mode(state, MODE_MARGINS, final > at && *at != ';');
    if (*final == 'J' && *at == '2' && !(state->modes & MODE_OTHER_SCREEN)) {
        state->drawn_until = 0;
        state->within_line = false;
    }
    return final + 1;
}

static const char *add_string(TerminalState *state, const char *start, const char *end) {
    const char *stop = start + 2;

    while (stop < end && stop[-1] != '\a' && !(stop[-1] == '\\' && stop[-2] == ESC))
        stop++;
    size_t size = (size_t)(stop - start);
    if (size > 4 && size < sizeof(state->title) && start[1] == ']' && strchr("02", start[2]) &&
        start[3] == ';') {
        *(char *)mempcpy(state->title, start, size) = 0;
        state->title_set = true;
    }
    return stop;
}

static const char *add_sequence(TerminalState *state, const char *at, const char *end, uint64_t now) {
    if (end - at < 2)
        return end;
    if (at[1] == '[')
        return add_control(state, at + 2, end, now);
    if (at[1] == ']' || at[1] == 'P')
        return add_string(state, at, end);
    if (at[1] == 'M' || at[1] == '8')
        state->drawn_until = now + REDRAW_USEC;
    if (at[1] == 'c') {
        state->modes = 0;
        state->within_line = false;
    }
    return at[1] < '0' && end - at > 2 ? at + 3 : at + 2;
}

size_t terminal_state_add(TerminalState *state, const char *output, size_t size, uint64_t now, bool to_gap) {
    const char *at = output, *end = output + size;

    while (at < end) {
        char byte = *at;

        at = byte == ESC ? add_sequence(state, at, end, now) : at + 1;
        if ((uint8_t)byte >= ' ')
            state->left_prompt = false;
        if (!(state->modes & MODE_OTHER_SCREEN) && ((uint8_t)byte >= ' ' || byte == '\t' || byte == '\n'))
            state->within_line = byte != '\n';
        if (to_gap && (byte == '\n' || state->left_prompt) && terminal_state_has_gap(state, now))
            break;
    }
    return (size_t)(at - output);
}

bool terminal_state_has_gap(const TerminalState *state, uint64_t now) {
    return !state->within_line && state->modes == 0 && now >= state->drawn_until;
}
