"""Base=, WritableBase= and `unitbox image`."""

import hashlib
import json
import os
import pty
import shutil
import subprocess

import pytest
from support.packages import make_wheel

pytestmark = pytest.mark.clients


@pytest.fixture
def root(folder):
    """A base with one static program, and an /etc/resolv.conf that leads out of it."""
    path = folder / "root"
    for name in "bin", "etc", "var/lib":
        (path / name).mkdir(parents=True)
    shutil.copy("/bin/busybox", path / "bin/sh")
    (path / "var/lib/mark").write_text("base\n")
    (path / "etc/resolv.conf").symlink_to(folder / "victim")
    return path


@pytest.fixture(autouse=True)
def no_images(unitbox):
    yield
    for digest in {image["digest"] for image in json.loads(unitbox("image", "list", "--json").stdout)}:
        assert unitbox("image", "remove", digest).status == 0


def pack(root, kind):
    image = root.with_suffix(f".{kind}")
    image.unlink(missing_ok=True)
    subprocess.run(["mksquashfs", root, image] if kind == "squashfs" else ["mkfs.erofs", image, root],
                   check=True, capture_output=True)
    return image, "sha256:" + hashlib.sha256(image.read_bytes()).hexdigest()


@pytest.mark.parametrize("kind", ["folder", "squashfs", "erofs"])
def test_base(unitbox, root, folder, workspace, run_name, journal, kind):
    base = audited = str(root)
    if kind != "folder":
        image, audited = pack(root, kind)
        assert unitbox("image", "add", base := "tiny", image).stdout == audited + "\n"
        image.unlink()

    def run(script, *options):
        return unitbox("run", "-u", run_name, "--workspace", workspace, "-p", f"Base={base}", *options,
                       "sh", "-ec", script)

    result = run("cat /var/lib/mark; test ! -e /usr; grep -c agent /etc/passwd; touch ~/a /tmp/b")
    assert (result.status, result.stdout) == (0, "base\n1\n"), result.stderr
    assert journal(run_name, "start")[0]["UNITBOX_BASE"] == audited
    assert not (folder / "victim").exists() and not (root / "home").exists()

    change = "touch /bin/new /etc/new /new; rm /var/lib/mark; echo mine >/var/lib/mark"
    assert "Read-only file system" in run(change).stderr
    assert run(change + "; cat /var/lib/mark", "-p", "WritableBase=yes").stdout == "mine\n"
    assert run("cat /var/lib/mark; ls /bin", "-p", "WritableBase=yes").stdout == "base\nsh\n"


def test_store(unitbox, root, folder):
    def mark(base):
        return unitbox("run", "-p", f"Base={base}", "sh", "-c", "cat /var/lib/mark")

    image, first = pack(root, "squashfs")
    reader, terminal = pty.openpty()
    assert unitbox("image", "add", "tiny", image, stderr=terminal).status == 0
    assert b"Copying and hashing" in os.read(reader, 4096)
    os.close(reader), os.close(terminal)

    (folder / "cut").write_bytes(image.read_bytes()[:5000])
    assert "cut short" in unitbox("image", "add", "bad", folder / "cut").stderr
    assert "neither a squashfs" in unitbox("image", "add", "bad", "-", input="text").stderr
    assert "no image 'bad'" in mark("bad").stderr

    (root / "var/lib/mark").write_text("newer\n")
    image, second = pack(root, "squashfs")
    assert "--replace" in unitbox("image", "add", "tiny", image).stderr
    assert unitbox("image", "add", "--replace", "tiny", image).status == 0
    assert (mark("tiny").stdout, mark(first).stdout) == ("newer\n", "base\n")
    assert [(image["name"], image["digest"]) for image in json.loads(
        unitbox("image", "list", "--json").stdout)] == [("tiny", second), (None, first)]

    script = "echo ready; read _; cat /var/lib/mark"
    runs = [unitbox.start("run", "-p", "Base=tiny", "sh", "-c", script)]
    runs[0].stdout.readline()
    runs.append(unitbox.start("run", "-p", "Base=tiny", "sh", "-c", script))
    runs[1].stdout.readline()
    devices = subprocess.check_output(["losetup", "-j", f"/var/lib/unitbox/images/{second}"])
    assert devices.count(b"\n") == 1
    assert unitbox("image", "remove", "tiny").status == 0 and mark(second).status == 125
    assert [run.communicate("\n")[0] for run in runs] == ["newer\n"] * 2


def test_installs_on_the_host_base_are_gone_afterwards(unitbox, workspace, write_file):
    wheel = make_wheel(workspace)
    (workspace / "package.json").write_text('{"name": "hello", "version": "1.0.0", "bin": "hello.js"}')
    (workspace / "hello.js").write_text("#!/usr/bin/node\nconsole.log('from npm')\n")
    private = write_file("/usr/local/share/test-private", "secret", 0o600)

    result = unitbox("run", "--workspace", workspace, "-p", "WritableBase=yes", "sh", "-c", f"""
        /usr/bin/python3 -m pip -q install --no-index --break-system-packages --no-user {wheel} &
        npm install -g --install-links --offline --no-audit --no-update-notifier . >&2 && wait && hello
        /usr/bin/python3 -c 'import hello; print(hello.__file__)'; cat {private}""")
    assert result.stdout.startswith("from npm\n/usr/local/lib/python3"), result.stderr
    assert "Permission denied" in result.stderr and "secret" not in result.stdout
    assert not os.path.exists(result.stdout.split()[-1])
    assert unitbox("run", "hello").status == 127
