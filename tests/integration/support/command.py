"""Runs the installed `unitbox` command."""

import pwd
import subprocess
from dataclasses import dataclass

from . import sanitizers
from .machine import SLOWNESS


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str


def _as_user(user):
    if user is None:
        return {}
    account = pwd.getpwnam(user)
    return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}


class Unitbox:
    """Call it with arguments to run unitbox to its end. Other options go to subprocess.Popen."""

    def __init__(self):
        self._started = []

    def __call__(self, *arguments, input=None, timeout=30, **options):
        options.setdefault("stdin", subprocess.DEVNULL if input is None else subprocess.PIPE)
        process = self.start(*arguments, **options)
        stdout, stderr = process.communicate(input, timeout=timeout * SLOWNESS)
        assert not sanitizers.REPORT.search(str(stderr)), stderr
        return Result(process.returncode, stdout, stderr)

    def start(self, *arguments, user=None, text=True, **options):
        """Return a Popen with three pipes, which is killed if it outlives the test."""
        for stream in "stdin", "stdout", "stderr":
            options.setdefault(stream, subprocess.PIPE)
        process = subprocess.Popen(["unitbox", *map(str, arguments)], text=text,
                                   errors="replace" if text else None, **_as_user(user), **options)
        self._started.append(process)
        return process

    def close(self):
        for process in self._started:
            process.kill()
            process.wait()
        self._started.clear()
