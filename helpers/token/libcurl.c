#include "libcurl.h"

#include <dlfcn.h>
#include <pthread.h>

#include "base/alloc.h"
#include "base/fail.h"

struct Libcurl libcurl;
static const char *failure;

static void load(void) {
    void *library = dlopen("libcurl.so.4", RTLD_LAZY);

    if (!library) {
        failure = xstrdup(dlerror());
        return;
    }
#define RESOLVE(name) libcurl.name = must(dlsym(library, "curl_" #name))
    LIBCURL_FUNCTIONS(RESOLVE);
    if (libcurl.global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        failure = "it does not start";
}

int libcurl_load(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, load);
    return failure ? fail(ELIBACC, "cannot load libcurl: %s", failure) : 0;
}
