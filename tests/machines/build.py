"""The checkout's builds, each in a folder under build/."""

import re
import shutil
from pathlib import Path

from . import trees
from .host import CHECKOUT, ENVIRONMENT, HERE, call, locked

# Unoptimised, and with line numbers for all debug information, they build in a third of the time.
SANITIZERS = ["-Db_sanitize=address,undefined", "-Db_lundef=false", "-Doptimization=0",
              "-Dc_args=-fno-sanitize-recover=all -g1"]


class Build:
    """The system is debian12 (the host), debian13 (its tree) or fuzz (the host, with clang)."""

    def __init__(self, system, sanitize=False):
        self._system, self._sanitize = system, sanitize
        self._source = Path("/src") if system == "debian13" else CHECKOUT
        name = system + "-sanitize" * sanitize
        self.folder = CHECKOUT / "build" / name
        self.path = self._source / "build" / name  # The folder as command() sees it.

    def command(self, *words, mnt=None):
        """A command line that runs where this build's tools are."""
        prefix = ["env", "-i", *[f"{name}={value}" for name, value in ENVIRONMENT.items()]]
        if self._system == "debian13":
            prefix += ["unshare", "--mount", HERE / "in-tree", trees.base("debian13"), CHECKOUT,
                       mnt or self.folder]
        return [*prefix, *words]

    def mounted(self, folder):
        """Where command(…, mnt=folder) sees that folder."""
        return Path("/mnt") if self._system == "debian13" else folder

    def compile(self):
        with locked(self.folder):
            setup, stamp = self.command(*self._setup()), self.folder / "setup-command"
            if not stamp.exists() or stamp.read_text() != str(setup):
                shutil.rmtree(self.folder, ignore_errors=True)
                self.folder.mkdir()
                call(*setup)
                stamp.write_text(str(setup))
            call(*self.command("ninja", "-C", self.path, *self._targets()))

    def install(self, root):
        self.compile()
        with locked(self.folder):
            call(*self.command("meson", "install", "-C", self.path, "--no-rebuild", "--destdir",
                               self.mounted(root), mnt=root))

    def _targets(self):
        """Empty for all."""
        if self._system != "fuzz":
            return []
        listing = call(*self.command("ninja", "-C", self.path, "-t", "targets", "all"))
        return re.findall(r"^(tests/fuzz/\S*): c_LINKER$", listing, re.M)

    def _setup(self):
        setup = ["meson", "setup", "--prefix=/usr", "--werror", self.path, self._source]
        if self._system == "fuzz":
            return ["env", "CC=clang", *setup, "-Dfuzz=true", *SANITIZERS]
        if self._sanitize:
            return [*setup, *SANITIZERS, f"-Dc_link_args={self._source}/tests/machines/sanitize.c"]
        return [*setup, "-Dc_args=-g1"]
