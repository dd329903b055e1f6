#pragma once

/* In a rule's path, {secret:VALUE} is the segment VALUE, and keeps it out of all that unitbox records or
 * shows. VALUE may be '*'. In place of any other value stands SECRET_SHOWN, which no rule takes, so what is
 * shown never loads as a wider rule. */

#include "base/strv.h"

#define SECRET_MARK "{secret:"
#define SECRET_SHOWN "{secret}"
#define SECRET_LENGTH_MIN 8

/* The path without its marks. */
int secret_marks_remove(const char *path, char **ret);
/* Any text, with SECRET_SHOWN for each mark that holds a value. */
char *secret_marks_hide(const char *text);
/* Adds those values. */
void secret_marks_collect(const char *text, Strv *values);
/* Any text, with SECRET_SHOWN for each of the values, in any case. */
char *secret_values_hide(const Strv *values, const char *text);
