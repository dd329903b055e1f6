"""Debian trees for all machines but debian12, kept by package list for all checkouts."""

import hashlib
import os
import shutil
import sys
import time
from pathlib import Path

from .host import CACHE, CHECKOUT, MachineError, call, locked

SUITES = {"debian13": "trixie", "vm": "bookworm", "clean12": "bookworm", "clean13": "trixie"}
# These lack the product. Each has its Debian package instead, as built on the system named.
CLEAN = {"clean12": "debian12", "clean13": "debian13"}
UNUSED_SECONDS = 24 * 3600


def packages(kind):
    """A line of a list is a package, then the machines that get it; none means all but the clean ones."""
    found = set()
    for path in (CHECKOUT / "tests/packages").glob("*.apt"):
        for line in path.read_text().splitlines() if path.stem not in ("bench", "tools") else []:
            words = line.partition("#")[0].split()
            if (len(words) == 1 and kind not in CLEAN) or kind in words[1:]:
                found.add(words[0])
    return sorted(found)


def mirror():
    found = call("apt-get", "indextargets", "--no-release-info", "--format=$(REPO_URI)",
                 "Release: bookworm", "Component: main").split()
    if not found:
        raise MachineError("the host's apt sources name no mirror for bookworm")
    return found[0]


def bootstrap(kind, tree, wanted):
    transport = call("apt-config", "dump", "Acquire::http", "Acquire::https").splitlines()
    # The caller's variables may name a proxy. The vm's kernel needs no initrd.
    call("unshare", "--mount", "mmdebstrap", "--mode=root", "--variant=apt",
         f"--include={','.join(wanted)}", "--dpkgopt=force-unsafe-io",
         "--dpkgopt=path-exclude=/usr/share/doc/*", "--dpkgopt=path-exclude=/usr/share/locale/*",
         *[f"--aptopt={line}" for line in transport],
         SUITES[kind], tree, f"deb {mirror()} {SUITES[kind]} main",
         env=os.environ | {"INITRD": "No"})
    shutil.rmtree(tree / "etc/apt")


def pack(folder):
    """Turn the tree into a kernel and a disk image."""
    tree = folder / "tree"
    shutil.copyfile(next(tree.glob("boot/vmlinuz-*")), folder / "kernel")
    call("mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-d", tree, folder / "image", "6G")


def remove_unused(kind):
    for stamp in CACHE.glob(f"{kind}-*/.complete"):
        if time.time() - stamp.stat().st_mtime > UNUSED_SECONDS:
            stamp.unlink()
            shutil.rmtree(stamp.parent)


def base(kind, extra=()):
    """The folder whose /usr a machine of this kind gets."""
    if kind not in SUITES:
        return Path("/")
    wanted = sorted({*packages(kind), *extra})
    key = hashlib.sha256(" ".join(wanted).encode()).hexdigest()[:16]
    folder = CACHE / f"{kind}-{key}"
    stamp = folder / ".complete"
    with locked(CACHE / kind):
        if not stamp.exists():
            print(f"tests/machine: making the {kind} tree in {folder}", file=sys.stderr)
            remove_unused(kind)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            bootstrap(kind, folder / "tree", wanted)
            if kind == "vm":
                pack(folder)
        stamp.touch()
    return folder / "tree"
