"""What the audit's hash chain costs a request: the proxy beside itself, with the chain taken out."""

import contextlib
import shutil
import subprocess
from pathlib import Path

from egress import Side
from harness import in_turns
from support.machine import output
from support.network import proxy_pid
from world import world

LIBRARY = Path("/usr/local/lib/unchained.so")
DROP_INS = Path("/run/systemd/system/unitbox-egress-unchained.service.d")
# The product has no switch for it. This drops the sorting, the hashing, the stored head and the field.
UNCHAINED = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>
#include "audit/digest.h"

void qsort(void *items, size_t count, size_t size, int (*compare)(const void *, const void *)) {
    if (size != sizeof(JournalField))
        qsort_r(items, count, size, (__compar_d_fn_t)compare, NULL);
}
/* OpenSSL's own calls come here too. */
#define FROM_PROGRAM (labs((long)__builtin_return_address(0) - (long)getauxval(AT_ENTRY)) < 1 << 24)
static int (*update)(void *, const void *, size_t), (*final)(unsigned char *, void *);
__attribute__((constructor)) static void find(void) {
    update = dlsym(RTLD_NEXT, "SHA256_Update");
    final = dlsym(RTLD_NEXT, "SHA256_Final");
}
int SHA256_Update(void *state, const void *data, size_t size) {
    return FROM_PROGRAM || update(state, data, size);
}
int SHA256_Final(unsigned char *digest, void *state) { return FROM_PROGRAM || final(digest, state); }
ssize_t pwrite(int fd, const void *data, size_t size, off_t offset) {
    return size == sizeof(ChainHead) ? (ssize_t)size : syscall(SYS_pwrite64, fd, data, size, offset);
}
ssize_t sendto(int fd, const void *data, size_t size, int flags, __CONST_SOCKADDR_ARG to, socklen_t length) {
    const char *field = to.__sockaddr__ ? memmem(data, size, "UNITBOX_CHAIN=", 14) : NULL;
    return syscall(SYS_sendto, fd, data, field ? field - (const char *)data : size, flags, to.__sockaddr__,
                   length);
}
"""


def has_chain(run):
    return "UNITBOX_CHAIN=" in output("journalctl", "-oexport", "-n1", f"UNITBOX_RUN={run}",
                                      "UNITBOX_EVENT=request")


def measure(report):
    with world() as place, contextlib.ExitStack() as stack:
        LIBRARY.parent.mkdir(parents=True, exist_ok=True)
        output("gcc", "-O2", "-shared", "-fPIC", "-I/src/lib", "-xc", "-o", LIBRARY, "-", input=UNCHAINED)
        DROP_INS.mkdir(parents=True)
        stack.callback(shutil.rmtree, DROP_INS)
        (DROP_INS / "preload.conf").write_text(f"[Service]\nEnvironment=LD_PRELOAD={LIBRARY}\n")
        output("systemctl", "daemon-reload")

        sides = []
        for name in "chained", "unchained":
            sides.append(Side(stack.enter_context(subprocess.Popen(
                [*place.policy("chain", place.credential), "-pAuditMax=4G", "-u", name, "sh"],
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)), "api.test"))
            sides[-1].ask("getent hosts api.test")
            sides[-1].pid = proxy_pid(name)

        for title, options, count in ("16 connections", "-c 16", 4000), ("one connection", "-c 1", 1500):
            turns = [lambda side=side: side.requests(f"--h1 {options} https://HOST/v1/a", count)[0]
                     for side in sides]
            report.ratio(f"Requests with swap and audit, {title}, to the same without the hash chain",
                         *in_turns(40, *turns), "requests/s", at_least=0.95)
        assert has_chain("chained") and not has_chain("unchained")
