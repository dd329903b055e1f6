#include "launch/encryption.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "base/alloc.h"
#include "base/fail.h"
#include "base/process.h"
#include "base/strv.h"

static int convert(const char *verb, const char *name, int input_fd) {
    CLEANUP(strv_clear) Strv arguments = {0}, environment = {0};

    strv_add(&arguments, "systemd-creds");
    strv_take(&arguments, xasprintf("--name=%s", name));
    strv_add(&arguments, verb);
    strv_split(&arguments, "- -");
    /* A TPM would slow every start, and a firmware update could lock the secret away. */
    strv_add(&arguments, "--with-key=host");
    /* Its warnings would end up in the output. */
    strv_add(&environment, "SYSTEMD_LOG_TARGET=null");

    AUTO_CLOSE int output = memfd_create("unitbox", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (output < 0)
        return fail(errno, "cannot make a file in memory: %m");
    if (lseek(input_fd, 0, SEEK_SET) < 0)
        return fail(errno, "cannot rewind a credential: %m");
    int status = process_feed("/usr/bin/systemd-creds", arguments.items, environment.items, input_fd, output);
    if (status < 0)
        return status;
    if (status > 0)
        return fail(EBADMSG, "systemd-creds cannot %s it", verb);
    if (fcntl(output, F_ADD_SEALS, F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE) < 0)
        return fail(errno, "cannot seal a file in memory: %m");
    return take_fd(&output);
}

int credential_encrypt(const char *name, int input_fd) {
    return convert("encrypt", name, input_fd);
}

int credential_decrypt(const char *name, int input_fd) {
    return convert("decrypt", name, input_fd);
}
