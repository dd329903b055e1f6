#pragma once

/* How a name leads to a program, and what the kernel needs to run that. */

#include <stdbool.h>

/* Where a run looks first. */
#define SYSTEM_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"

/* Whether it lies in /usr, or in a folder that is a link into it. */
bool path_is_in_system(const char *path);
/* Like dirname(), for a copy. */
char *path_folder(const char *path);

/* The value that counts among NAME=VALUE strings, or NULL. `environment` may be NULL. */
const char *environment_get(char *const *environment, const char *name);

/* Whether it is a regular file that the effective user may run. */
bool executable_exists(const char *path);
bool executable_is_compiled(const char *path);
/* In the absolute folders of a PATH. A name that is an absolute path stands for itself. NULL if there is
 * none. */
char *executable_find(const char *name, const char *folders);

/* The program that a "#!" line names, directly or through env; or NULL. */
char *executable_read_interpreter(const char *path);
/* The dynamic loader that an ELF file of this machine's class names, or NULL. */
char *executable_read_loader(const char *path);
