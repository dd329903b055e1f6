"""A machine's folder and cgroup on the host, and their removal however the machine ends.

Mounts need no removal: they exist only in namespaces that die with the machine's processes.
"""

import contextlib
import fcntl
import os
import select
import shutil
import signal
import tempfile
from pathlib import Path

from .host import CACHE, MachineError, locked

MACHINES = CACHE / "machines"


def cgroup(folder):
    for line in Path("/proc/self/mounts").read_text().splitlines():
        _, target, kind, *_ = line.split()
        if kind == "cgroup2":
            return Path(target) / f"unitbox-machine-{folder.name}"
    raise MachineError("no cgroup2 hierarchy is mounted on this host")


def join(group):
    (group / "cgroup.procs").write_text("0")


def remove_cgroup(group):
    (group / "cgroup.kill").write_text("1")
    with open(group / "cgroup.events", "rb", buffering=0) as events:
        poller = select.poll()
        poller.register(events, select.POLLPRI)
        while b"populated 1" in os.pread(events.fileno(), 4096, 0):
            poller.poll(1000)
    for path, _, _ in os.walk(group, topdown=False):
        os.rmdir(path)


def destroy(folder):
    if cgroup(folder).exists():
        remove_cgroup(cgroup(folder))
    shutil.rmtree(folder)


def claim(folder):
    """Lock a folder for as long as the returned descriptor is open."""
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(fd)
        raise
    return fd


def destroy_abandoned():
    """Remove machines whose janitor died too, as when the host went down."""
    for folder in MACHINES.iterdir():
        with contextlib.suppress(BlockingIOError, FileNotFoundError):
            fd = claim(folder)
            destroy(folder)
            os.close(fd)


def janitor(folder, owner_alive):
    os.setsid()
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.SIG_IGN)
    os.read(owner_alive, 1)
    destroy(folder)


@contextlib.contextmanager
def throwaway():
    """Yield a new folder. Afterwards it is removed, and every process started meanwhile is killed.

    A separate process does that, so that SIGKILL leaves nothing either.
    """
    MACHINES.mkdir(parents=True, exist_ok=True)
    with locked(MACHINES):
        destroy_abandoned()
        folder = Path(tempfile.mkdtemp(prefix="", dir=MACHINES))
        lock = claim(folder)
    reader, writer = os.pipe()
    pid = os.fork()
    if pid == 0:
        os.close(writer)
        janitor(folder, reader)
        os._exit(0)
    origin = cgroup(folder).parent / Path("/proc/self/cgroup").read_text().split("0::/")[1].strip()
    try:
        (cgroup(folder) / "host").mkdir(parents=True)
        join(cgroup(folder) / "host")
        yield folder
    finally:
        join(origin)
        os.close(writer)
        os.waitpid(pid, 0)
        os.close(lock)
