/* The terminal's own line editing would cut a line at 4095 bytes, and leave all but the first line of a
 * pasted key to the shell, which would show it and put it in its history. So the bytes are read raw, and a
 * line end finishes the secret only once nothing follows it. */

#include "prompt.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <termios.h>

#include "base/fail.h"
#include "base/text.h"

#define PASTE_PAUSE_MSEC 200

typedef struct Entry {
    char *text;
    size_t length, capacity;
    bool overflowed;
} Entry;

static void cut_to(Entry *entry, size_t length) {
    explicit_bzero(entry->text + length, entry->length - length);
    entry->length = length;
}

static void erase_character(Entry *entry) {
    size_t length = entry->length;

    while (length > 0 && (entry->text[--length] & 0xc0) == 0x80)
        ;
    cut_to(entry, length);
}

static void append(Entry *entry, char byte) {
    if (entry->length == entry->capacity) {
        entry->overflowed = true;
        return;
    }
    entry->text[entry->length++] = byte;

    /* A terminal that was left in bracketed paste mode. */
    const char *tail = entry->text + entry->length - (entry->length < 6 ? 0 : 6);
    if (streq(tail, "\033[200~") || streq(tail, "\033[201~"))
        cut_to(entry, entry->length - 6);
}

/* A slow connection may pause in the middle of a key. */
static bool is_whole(const Entry *entry) {
    const char *start = entry->text + strspn(entry->text, " \t\n");

    return entry->overflowed || !text_after(start, "-----BEGIN ") || strstr(start, "-----END ");
}

static int read_entry(const struct termios *keys, Entry *entry) {
    unsigned char byte, previous = 0;

    for (;; previous = byte) {
        bool at_line_end = previous == '\r' || previous == '\n';
        if (at_line_end && is_whole(entry) &&
            poll(&(struct pollfd){STDIN_FILENO, POLLIN}, 1, PASTE_PAUSE_MSEC) == 0)
            return 0;

        ssize_t got = read(STDIN_FILENO, &byte, 1);
        if (got <= 0)
            return fail(got < 0 ? errno : EIO, "cannot read the terminal: %m");
        if (byte == 0 || (byte == '\n' && previous == '\r'))
            continue;
        if (byte == keys->c_cc[VINTR] || byte == keys->c_cc[VQUIT] || byte == keys->c_cc[VSUSP])
            return fail(EINTR, "interrupted");
        if (byte == keys->c_cc[VEOF])
            return 0;

        if (byte == keys->c_cc[VERASE] || byte == '\b')
            erase_character(entry);
        else if (byte == keys->c_cc[VKILL])
            cut_to(entry, 0);
        else
            append(entry, (char)(byte == '\r' ? '\n' : byte));
    }
}

int prompt_read_secret(const char *question, char *buffer, size_t size) {
    Entry entry = {.capacity = size - 1};
    struct termios before;

    entry.text = buffer;
    if (tcgetattr(STDIN_FILENO, &before) < 0)
        return fail(errno, "cannot read the terminal's settings: %m");
    struct termios raw = before;
    raw.c_lflag &= ~(tcflag_t)(ECHO | ECHONL | ICANON | ISIG | IEXTEN);
    raw.c_iflag &= ~(tcflag_t)(ICRNL | INLCR | IGNCR);
    raw.c_cc[VMIN] = 1;
    raw.c_cc[VTIME] = 0;
    if (tcsetattr(STDIN_FILENO, TCSANOW, &raw) < 0)
        return fail(errno, "cannot turn the terminal's echo off: %m");

    fputs(question, stderr);
    int r = read_entry(&before, &entry);
    tcsetattr(STDIN_FILENO, TCSAFLUSH, &before);
    fputc('\n', stderr);
    if (r == -EINTR)
        raise(SIGINT);
    if (r < 0)
        return r;
    return (int)(entry.overflowed ? entry.capacity : entry.length);
}
