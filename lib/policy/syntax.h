#pragma once

/* Unit-file syntax: sections, KEY=VALUE lines, comments and continuation lines. */

#include "policy/section.h"

typedef int (*SettingHandler)(const Setting *setting, void *userdata);

/* Calls `handler` for each section header (with a NULL key) and each assignment. */
int syntax_parse(const char *text, size_t size, const char *file, const char *folder, SettingHandler handler,
                 void *userdata);

/* Splits a KEY=VALUE line in place, into setting->key and setting->value. */
int syntax_split_assignment(char *line, Setting *setting);
