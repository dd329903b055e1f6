"""The checkout's Debian package, for the machines that do not have the product installed."""

import hashlib
import os
import re
import shutil

from .build import Build
from .host import CHECKOUT, call, locked

GIT = ["git", "-c", f"safe.directory={CHECKOUT}", "-c", f"safe.directory={CHECKOUT}/.git", "-C", CHECKOUT]


def listed(*options):
    return [name for name in call(*GIT, *options, "-z").split("\0") if name]


def fingerprint():
    """Of all but the integration tests, which play no part in the package."""
    digest = hashlib.sha256()
    for name in sorted(listed("ls-files", "--cached", "--others", "--exclude-standard")):
        if (CHECKOUT / name).is_file() and not name.startswith("tests/integration/"):
            digest.update(f"{name}\0".encode() + (CHECKOUT / name).read_bytes())
    return digest.hexdigest()


def clone(source):
    """A clone, with what has not been committed yet laid over it."""
    call(*GIT, "clone", "--quiet", "--no-hardlinks", CHECKOUT, source)
    changed = listed("diff", "--name-only", "--no-renames", "HEAD")
    for name in changed + listed("ls-files", "--others", "--exclude-standard"):
        (source / name).unlink(missing_ok=True)
        if os.path.lexists(CHECKOUT / name):
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, source / name, follow_symlinks=False)


def build(system):
    """Return the folder with the .deb, and with lintian's findings in lintian.txt."""
    tools = Build(system)
    folder, inside = (path.with_name(f"package-{system}") for path in (tools.folder, tools.path))
    stamp, wanted = folder / "fingerprint", fingerprint()
    with locked(folder):
        if not stamp.exists() or stamp.read_text() != wanted:
            shutil.rmtree(folder, ignore_errors=True)
            clone(folder / "unitbox")
            # Other stages run the unit tests and the optimised code; without those a build costs half.
            call(*tools.command("env", f"--chdir={inside}/unitbox", "DEB_CFLAGS_STRIP=-g",
                                "DEB_BUILD_OPTIONS=nocheck noopt noautodbgsym", "dpkg-buildpackage",
                                "--no-sign", "-z1", mnt=folder))
            [changes] = folder.glob("*.changes")
            (folder / "lintian.txt").write_text(call(*tools.command(
                "lintian", "--allow-root", "--fail-on=none", "--tag-display-limit=0", inside / changes.name,
                mnt=folder)))
            shutil.rmtree(folder / "unitbox")
            stamp.write_text(wanted)
    return folder


def dependencies(folder):
    [deb] = folder.glob("*.deb")
    return re.findall(r"(?:^|, )([^ ,\n]+)", call("dpkg-deb", "--field", deb, "Depends"))
