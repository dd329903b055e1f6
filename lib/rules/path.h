#pragma once

/* The paths of requests, and the patterns of rules. A path is never rewritten on its way to the server. */

#include <stdbool.h>
#include <stddef.h>

/* Fails for a path that could lead elsewhere than it seems to: above all, one with a '.' or '..' segment in
 * any spelling. The functions below take only paths that have passed. */
int path_check(const char *path);

/* Compares byte for byte, but for the spelling of escapes. '*' is one segment that no server splits or drops.
 */
bool path_is_allowed_by(const char *path, const char *pattern);

/* Whether some server could take `path` for `pattern` or anything below it: one that decodes repeatedly,
 * ignores case, merges slashes, splits at backslashes, or drops ";parameters" and final dots and blanks. */
bool path_is_denied_by(const char *path, const char *pattern);

/* Decodes escapes until none is left. */
char *path_decode(const char *text, size_t length);
/* Escapes every byte that is not in `plain`. */
char *percent_escape(const char *text, const char *plain);

/* A pattern for `path`, with escapes for all that has a meaning in a rule or a policy file. */
char *path_quote(const char *path);
