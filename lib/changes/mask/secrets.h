#pragma once

/* The secrets that are hidden by default: files that usually hold one and whose contents git does not track,
 * and the passwords in git's settings and logs. */

#include "changes/mask/mask.h"
#include "changes/store/manifest.h"

/* Fills in the mask's secrets and settings, but for what `show` or the mask's own patterns match. `shown_fd`
 * is the snapshot that `manifest` lists. If that has no items, it is the host's folder, and only its top is
 * searched. Fails if git would give one away. `cache` is as in packs.h. */
int secrets_find(Mask *mask, const Strv *show, int shown_fd, const Manifest *manifest, const char *cache);

/* The same for all of the mask's host folder, as far as the caller can read it, whatever git tracks. `top` is
 * the name by which that folder is known. */
int secrets_find_all(Mask *mask, const Strv *show, const char *top);

/* Whether the open file at `path` is one. */
bool secrets_match_file(const char *path, int fd);

/* Whether a file of that name may hold one. */
bool secrets_match_name(const char *path);
