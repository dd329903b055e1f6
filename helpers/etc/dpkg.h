#pragma once

/* Whether an installed package shipped a file's content, by the MD5 digests that dpkg keeps. All questions
 * are collected in a JSON object first, so that dpkg's database is read once and not held in memory. */

#include "base/json.h"
#include "base/strv.h"

#define DPKG_DIR "/var/lib/dpkg"
#define DPKG_STATUS DPKG_DIR "/status"

void dpkg_ask(json_t *digests, const char *path, const char *data, size_t size);
/* On a host without dpkg, nothing was shipped. */
int dpkg_look_up(json_t *digests);
bool dpkg_shipped(const json_t *digests, const char *path, const char *data, size_t size);

/* The packages for which dpkg has a file with that suffix, and the lines of one such file. */
int dpkg_list_packages(const char *suffix, Strv *ret);
int dpkg_list(const char *package, const char *suffix, Strv *ret);
