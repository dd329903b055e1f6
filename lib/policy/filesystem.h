#pragma once

#include "policy/section.h"

#define DIGEST_PREFIX "sha256:"

typedef enum ChangesMode {
    CHANGES_KEEP,
    CHANGES_DISCARD,
    CHANGES_APPLY,
} ChangesMode;

typedef struct FilesystemPolicy {
    Strv read_only; /* each absolute, or as for path_in_callers_home() */
    Strv imports;   /* as for path_in_callers_home() */
    Strv programs;  /* to find through the caller's PATH */
    Strv templates; /* folders */
    bool no_find_command;
    Strv hide;
    Strv show;  /* of the secrets that are hidden by default */
    char *base; /* an absolute path, an image's name or digest, or NULL for the host */
    bool writable_base;
    bool no_snapshot;
    ChangesMode changes;
    bool persistent_home;
    uint64_t home_max; /* 0 for the default */
} FilesystemPolicy;

extern const Section filesystem_section;

const char *changes_mode_name(ChangesMode mode);

uint64_t filesystem_home_max(const FilesystemPolicy *filesystem);

/* What follows "~/", or "-~/" for a path that need not exist. NULL for any other path. */
const char *path_in_callers_home(const char *path);

/* DIGEST_PREFIX and 64 hexadecimal digits in lower case. */
bool digest_is_valid(const char *text);
