"""An ordinary user's home with files in it."""

import os
import shutil
from pathlib import Path

from .machine import output


class Home:
    """Its files are closed to other users, as under a umask of 077."""

    def __init__(self, user):
        self.user, self.path = user, Path("/home", user)

    def __truediv__(self, name):
        return self.path / name

    def _make_room(self, name):
        path = self.path / name
        for folder in reversed(path.parents[:-3]):
            folder.mkdir(0o700, exist_ok=True)
            shutil.chown(folder, self.user, self.user)
        path.unlink(missing_ok=True)
        return path

    def write(self, files):
        """A text that starts with #! is a program, a Path is a link's target, and bytes are a program too."""
        for name, content in files.items():
            path = self._make_room(name)
            if isinstance(content, Path):
                path.symlink_to(content)
            else:
                path.write_bytes(content if isinstance(content, bytes) else content.encode())
                path.chmod(0o700 if isinstance(content, bytes) or content.startswith("#!") else 0o600)
            os.lchown(path, self.path.stat().st_uid, self.path.stat().st_gid)

    def clear(self):
        output("find", self.path, "-mindepth", "1", "-delete")
