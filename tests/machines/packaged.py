"""Gives a machine the settings that its base's packages shipped, and dpkg's record of them."""

import hashlib
import os
import re
from pathlib import Path

from .host import call

# Made from packaged files alone.
GENERATED = """
    etc/texmf/web2c etc/xml var/lib/dpkg/status var/lib/dpkg/info/*.md5sums var/lib/ghostscript var/lib/texmf
""".split()
# These would start the base's services.
SKIPPED = re.compile(r"etc/(systemd|init\.d|rc.\.d|tmpfiles\.d|sysusers\.d)/")


def shipped_digests(base):
    database = base / "var/lib/dpkg"
    digests = set(re.findall(rb"^ /etc/\S+ (\w{32})", (database / "status").read_bytes(), re.MULTILINE))
    for path in database.glob("info/*.md5sums"):
        digests.update(line[:32] for line in path.read_bytes().splitlines())
    return {digest.decode() for digest in digests}


def add(root, base):
    digests = shipped_digests(base)

    def is_shipped(path):
        real = Path(os.path.realpath(path))
        if real.is_relative_to(base / "usr"):
            return True
        is_public = real.is_file() and real.stat().st_mode & 0o004
        return is_public and hashlib.md5(real.read_bytes()).hexdigest() in digests

    found = [path for path in (base / "etc").rglob("*") if is_shipped(path)]
    found += [path for pattern in GENERATED for path in base.glob(pattern)]
    names = [str(path.relative_to(base)) for path in found]
    wanted = [name for name in names if not SKIPPED.match(name) and not os.path.lexists(root / name)]
    call("cp", "--archive", "--parents", *wanted, root, cwd=base)
