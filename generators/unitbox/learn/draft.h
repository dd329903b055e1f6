#pragma once

#include "learn/lesson.h"

/* Writes the policy that a lesson suggests, as one file without includes. The result has its text as
 * "policy", and lists of lines as "granted", "refused" and "unused". */
int draft_write(Lesson *lesson, json_t **ret);
