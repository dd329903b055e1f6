"""Builds the checkout for a machine and installs it into that machine's files."""

from pathlib import Path

from . import trees
from .host import CHECKOUT, HERE, call, locked


def name(options):
    """The folder under build/. The vm runs Debian 12, so it needs no build of its own."""
    system = "debian12" if options.kind == "vm" else options.kind
    return system + "-sanitize" * options.sanitize


def install(options, destination):
    folder = CHECKOUT / "build" / name(options)
    if not (CHECKOUT / "meson.build").exists():
        return
    prefix, source = [], CHECKOUT
    if options.kind == "debian13":
        prefix = ["unshare", "--mount", HERE / "in-tree", trees.base(options.kind), CHECKOUT,
                  destination]
        source, destination = Path("/src"), "/mnt"
    output = source / "build" / folder.name

    with locked(folder):
        if not (folder / "build.ninja").exists():
            settings = []
            if options.sanitize:
                settings = ["-Db_sanitize=address,undefined", "-Db_lundef=false",
                            f"-Dc_link_args={source}/tests/machines/sanitize.c"]
            call(*prefix, "meson", "setup", "--prefix=/usr", "--werror", *settings, output, source)
        call(*prefix, "ninja", "-C", output)
        call(*prefix, "meson", "install", "-C", output, "--no-rebuild", "--destdir", destination)
