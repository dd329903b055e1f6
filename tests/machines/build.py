"""Builds the checkout for a machine and installs it into that machine's files."""

from .host import CHECKOUT, call, locked

SANITIZE = ["-Db_sanitize=address,undefined", "-Db_lundef=false"]


def install(options, destination):
    if not (CHECKOUT / "meson.build").exists():
        return
    folder = CHECKOUT / "build" / (options.kind + "-sanitize" * options.sanitize)
    with locked(folder):
        if not (folder / "build.ninja").exists():
            call("meson", "setup", "--prefix=/usr", "--werror", *SANITIZE * options.sanitize,
                 folder, CHECKOUT)
        call("ninja", "-C", folder)
        call("meson", "install", "-C", folder, "--no-rebuild", "--destdir", destination)
