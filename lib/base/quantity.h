#pragma once

/* Numbers, sizes and time spans, written as in unit files. */

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define UNLIMITED UINT64_MAX
#define KIB UINT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)
#define USEC_PER_MSEC UINT64_C(1000)
#define USEC_PER_SEC UINT64_C(1000000)

int parse_boolean(const char *text, bool *ret);
int parse_number(const char *text, uint64_t min, uint64_t max, uint64_t *ret);
/* "512M", "1.5 GiB", "infinity". Powers of 1024. */
int parse_size(const char *text, uint64_t *ret_bytes);
/* "90", "1h 30min", "infinity". */
int parse_duration(const char *text, uint64_t *ret_usec);

/* "2027-01-31 09:00[:00]" in local time, the date or the time alone, "now", "today", "yesterday", "-2h", "2h
 * ago". */
int parse_timestamp(const char *text, uint64_t now, uint64_t *ret_usec);

/* Returned by value, so format_size(n).text can stand in an argument list. */
typedef struct Formatted {
    char text[48];
} Formatted;

Formatted format_number(uint64_t number);
Formatted format_size(uint64_t bytes);
Formatted format_duration(uint64_t usec);
/* Local time, as systemctl prints it. */
Formatted format_timestamp(uint64_t usec);

uint64_t now_usec(clockid_t clock);
