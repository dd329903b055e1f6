"""Places and commands on the host that every kind of machine uses."""

import contextlib
import fcntl
import shlex
import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parent.parent
CACHE = Path("/var/cache/unitbox-tests")
ENVIRONMENT = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root", "LANG": "C.UTF-8"}


class MachineError(Exception):
    pass


def call(*command, env=ENVIRONMENT, **options):
    """Return a command's output, which is shown only if it fails."""
    command = [str(word) for word in command]
    result = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                            stderr=subprocess.STDOUT, text=True, errors="replace", **options)
    if result.returncode != 0:
        raise MachineError(f"{shlex.join(command)} failed:\n{result.stdout}")
    return result.stdout


@contextlib.contextmanager
def locked(path):
    """Hold the lock that guards a folder against other checkouts and machines."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
