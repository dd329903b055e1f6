"""Random work on a tree of files, and a way to compare trees.

As a program, `python3 trees.py SEED COUNT` works on the current folder. What it does depends only
on the seed and on what it finds there, so it can be repeated on a copy.
"""

import contextlib
import hashlib
import os
import random
import shutil
import socket
import stat
import sys

NAMES = [b"a", b"b", b"c", b"d", b"e f", b"-x", b"\xff\xfe", b"new\nline", b"\x1b[2J", b"\xc3\xa9",
         b".wh.a"]


def _list(root):
    """Every path below root, and its lstat()."""
    found, queue = {}, [b""]
    for folder in queue:
        for name in sorted(os.listdir(os.path.join(root, folder))):
            path = os.path.join(folder, name)
            with contextlib.suppress(FileNotFoundError):
                found[path] = os.lstat(os.path.join(root, path))
                if stat.S_ISDIR(found[path].st_mode):
                    queue.append(path)
    return found


def describe(root, links=True):
    """{path: (mode, contents, attributes, the first of its hard links)}, with b"" for the root."""
    root = os.fsencode(root)
    tree, first = {}, {}
    for path, info in {b"": os.lstat(root), **_list(root)}.items():
        full, content = os.path.join(root, path), None
        if stat.S_ISLNK(info.st_mode):
            content = os.readlink(full)
        elif stat.S_ISREG(info.st_mode):
            with open(full, "rb") as file:
                content = hashlib.sha1(file.read()).hexdigest()
        attributes = {name: os.getxattr(full, name)
                      for name in os.listxattr(full, follow_symlinks=False)}
        tree[path] = (oct(info.st_mode), content, attributes,
                      first.setdefault(info.st_ino, path) if links else None)
    return tree


def owners(root):
    return {(info.st_uid, info.st_gid) for info in _list(os.fsencode(root)).values()}


def _write(path, data, mode, offset=None):
    with open(path, mode) as file:
        if offset is not None:
            file.seek(offset)
        file.write(data)


def _remove(path):
    if stat.S_ISDIR(os.lstat(path).st_mode):
        shutil.rmtree(path)
    else:
        os.unlink(path)


def _bind(path):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(b"socket")
    os.rename(b"socket", path)


def _swap(one, other):
    os.rename(one, b"between")
    try:
        os.rename(other, one)
    finally:
        os.rename(b"between", other if os.path.lexists(one) else one)


def _step(rng, hard_links):
    found = _list(b".")
    folders = [path for path, info in found.items() if stat.S_ISDIR(info.st_mode)]
    files = [path for path, info in found.items() if stat.S_ISREG(info.st_mode)]
    new = os.path.join(rng.choice([b"", *folders]), rng.choice(NAMES))
    file, folder = rng.choice(files or [b"none"]), rng.choice(folders or [b"none"])
    # An overlay cannot rename a folder whose path is longer than 256 bytes; mv would copy it.
    short = [path for path in found if len(path) < 200]
    one, other = (rng.choice(short or [b"none"]) for _ in range(2))
    second_folder = rng.choice(folders or [b"none"])
    data = b"".join(b"%d\n" % rng.randrange(9) for _ in range(rng.choice([0, 3, 30, 3000])))
    offset, mode = rng.choice([0, 5, 70000, 900000]), rng.randrange(0o100)

    actions = [
        (8, lambda: _write(new, data, "xb")),
        (1, lambda: _write(new + b"n" * 247, data, "xb")),
        (7, lambda: os.mkdir(new)),
        (2, lambda: _write(file, data, "wb")),
        (2, lambda: _write(file, data, "r+b", offset)),
        (1, lambda: _write(file, b"", "r+b")),
        (1, lambda: os.truncate(file, offset)),
        (1, lambda: os.chmod(file, 0o600 | mode)),
        (1, lambda: os.chmod(folder, 0o700 | mode | offset % 2 * stat.S_ISVTX)),
        (1, lambda: os.setxattr(file if mode % 2 else folder, "user.note", data[:20])),
        (2, lambda: os.symlink(b"nowhere/" + one[:99], new)),
        (2 * hard_links, lambda: os.link(file, new)),
        (1, lambda: os.mkfifo(new) if mode % 2 else _bind(new)),
        (2, lambda: _remove(one)),
        (1, lambda: (_remove(one), os.mkdir(one))),
        (1, lambda: (_remove(one), _write(one, data, "xb"))),
        (2, lambda: os.rename(one, new)),
        (4, lambda: os.rename(folder, new)),
        (1, lambda: os.rename(one, other)),
        (2, lambda: _swap(folder, second_folder)),
        (1, lambda: _swap(one, other)),
    ]
    [(_, action)] = rng.choices(actions, [weight for weight, _ in actions])
    with contextlib.suppress(OSError):
        action()


def work(seed, count, hard_links=True):
    """Hard links that are there before a run are not one file inside it, so a tree starts with none."""
    rng = random.Random(seed)
    for _ in range(count):
        _step(rng, hard_links)


if __name__ == "__main__":
    os.umask(0o022)
    work(sys.argv[1], int(sys.argv[2]), "--no-hard-links" not in sys.argv)
