"""Facts about the machine that the tests run in, and patience that suits it."""

import contextlib
import os
import subprocess
import time

KIND = os.environ.get("TEST_MACHINE")
SANITIZE = os.environ.get("TEST_SANITIZE") == "1"
# Every time-out is multiplied by this: the vm's processor is emulated.
SLOWNESS = 6 if KIND == "vm" else 1


def output(*command, **options):
    """The standard output of a command that has to succeed."""
    return subprocess.run([str(word) for word in command], stdout=subprocess.PIPE, text=True,
                          check=True, timeout=60 * SLOWNESS, **options).stdout


def wait_until(condition, timeout=10):
    """Return the first true value of condition(), or fail the test."""
    deadline = time.monotonic() + timeout * SLOWNESS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{condition} is still false after {timeout} s"
        time.sleep(0.02 * SLOWNESS)
    return value


@contextlib.contextmanager
def state_on_a_disk_of(size, folder):
    os.makedirs("/var/lib/unitbox", exist_ok=True)
    output("mke2fs", "-q", "-m0", "-t", "ext4", "-O", "^has_journal", folder / "disk", size)
    output("mount", "-o", "loop,nobarrier", folder / "disk", "/var/lib/unitbox")
    try:
        yield
    finally:
        output("umount", "--lazy", "/var/lib/unitbox")
