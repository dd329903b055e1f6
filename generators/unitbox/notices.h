#pragma once

/* Shows a run's refusals on standard error while it lasts, between the command's own lines. */

#include <stdbool.h>
#include <stddef.h>

/* Without this, nothing is shown. */
void notices_enable(const char *run);
/* The run's terminal, whose modes tell whether a program reads single keys. */
void notices_watch_terminal(int master_fd);
/* Never blocks. */
void notices_add(const char *text);

/* Whether output to `fd` lands where the notices do. Such output must go through the next function. */
bool notices_share(int fd);
/* For a terminal, `data` comes from terminal_filter(). Returns what `write_all` does. */
typedef bool WriteAll(void *userdata, const char *data, size_t size);
bool notices_write_output(const char *data, size_t size, WriteAll *write_all, void *userdata);

/* Once the command's output is over. */
void notices_stop(void);
/* After that: prints those that found no gap. */
void notices_flush(void);
/* Whether a note of the run's end would only repeat a line. */
bool notices_have_shown(const char *note);
