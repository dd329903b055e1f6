#pragma once

/* Loading libcurl and the thirty libraries behind it takes several milliseconds, which neither the types that
 * call no issuer nor the stop stage of each run should pay. So it is loaded at the first call. */

#include <curl/curl.h>

#define LIBCURL_FUNCTIONS(X)                                                                                 \
    X(global_init);                                                                                          \
    X(version_info);                                                                                         \
    X(slist_append);                                                                                         \
    X(slist_free_all);                                                                                       \
    X(easy_init);                                                                                            \
    X(easy_setopt);                                                                                          \
    X(easy_perform);                                                                                         \
    X(easy_getinfo);                                                                                         \
    X(easy_strerror);                                                                                        \
    X(easy_reset);                                                                                           \
    X(easy_cleanup)

// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a declaration.
#define LIBCURL_MEMBER(name) __typeof__(curl_##name) *(name)
extern struct Libcurl { LIBCURL_FUNCTIONS(LIBCURL_MEMBER); } libcurl;

/* Any thread may call it, any number of times. */
int libcurl_load(void);
