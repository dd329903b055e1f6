/* Apart from home.c, so that the programs that only open a home need not load libcrypto. */

#include "base/alloc.h"
#include "base/sha256.h"
#include "base/text.h"
#include "cache/home.h"

char *home_key(const char *policy, const Run *run) {
    AUTO_FREE char *hash = run->workspace ? sha256_hex(run->workspace, strlen(run->workspace)) : xstrdup("-");
    return xasprintf("%s:%u:%s:%.32s", policy, run->caller.uid, run->tenant ?: "-", hash);
}
