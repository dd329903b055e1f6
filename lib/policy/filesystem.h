#pragma once

#include "policy/section.h"

typedef enum ChangesMode {
    CHANGES_KEEP,
    CHANGES_DISCARD,
} ChangesMode;

typedef struct FilesystemPolicy {
    Strv read_only;
    ChangesMode changes;
} FilesystemPolicy;

extern const Section filesystem_section;

const char *changes_mode_name(ChangesMode mode);
