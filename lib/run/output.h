#pragma once

/* A detached run's output goes through a pipe to the journal. The agent never holds the journal's socket:
 * /dev/stdout would not work on it, and nothing would bound what it writes. */

#include "base/quantity.h"

/* A line costs the journal far more than its text. */
#define OUTPUT_BUDGET (128 * MIB)
#define OUTPUT_LINE_COST 256

/* Returns a journal stream whose lines belong to the run's unit. */
int output_connect(const char *run);

/* Moves what is ready from the pipe to the stream, and adds its cost. No byte is ever held in between, so the
 * monitor may be killed at any moment and the finish stage go on from there. Returns the number of bytes, 0
 * at the end, or -EAGAIN if the pipe is empty. */
int output_move(int pipe_fd, int stream_fd, uint64_t *cost);
