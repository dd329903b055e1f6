"""`unitbox image add` of what Docker and Podman save."""

import contextlib
import gzip
import hashlib
import io
import json
import os
import pty
import random
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.clients

LISTING = """cd {}; find . | sort | while read -r f; do
    if [ -L "$f" ]; then echo "$f -> $(readlink "$f")"; elif [ -d "$f" ]; then echo "$f/"
    else read -r text <"$f"; echo "$f: $text"; fi; done"""


@pytest.fixture(autouse=True)
def no_images():
    yield
    shutil.rmtree("/var/lib/unitbox/images")


def podman(folder, script):
    return subprocess.run(["unshare", "-m", "bash", "-euo", "pipefail", "-c", f"""
        podman() {{ command podman --root {folder}/podman --runroot {folder}/podman-run \\
                    --storage-driver vfs --runtime runc --cgroup-manager cgroupfs "$@"; }}
        {script}"""], cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def tar(members):
    """Each is a name, the contents or None for a folder, and perhaps further attributes."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name, content, *attributes in members:
            info = tarfile.TarInfo(name)
            info.type, info.mode = tarfile.DIRTYPE if content is None else tarfile.REGTYPE, 0o755
            info.size = len(content or b"")
            for key, value in dict(*attributes).items():
                setattr(info, key, value)
            archive.addfile(info, io.BytesIO(content or b""))
    return stream.getvalue()


def link(name, target, kind=tarfile.SYMTYPE):
    return name, b"", {"type": kind, "linkname": target}


def digest(data):
    return hashlib.sha256(data).hexdigest()


def saved(*layers, images=1, architecture="amd64", **settings):
    """As Docker before 25 writes it, on a first layer with a shell."""
    layers = [tar([("bin/sh", Path("/bin/busybox").read_bytes())]),
              *[layer if isinstance(layer, bytes) else tar(layer) for layer in layers]]
    config = json.dumps({"os": "linux", "architecture": architecture, "config": settings, "rootfs": {
        "type": "layers", "diff_ids": ["sha256:" + digest(layer) for layer in layers]}}).encode()
    names = [f"{index}/layer.tar" for index in range(len(layers))]
    manifest = [{"Config": digest(config) + ".json", "RepoTags": ["localhost/made:1"], "Layers": names}]
    members = [(name, layer) if (first := names[layers.index(layer)]) == name else link(name, "../" + first)
               for name, layer in zip(names, layers)]
    return tar([*members, (digest(config) + ".json", config),
                ("manifest.json", json.dumps(manifest * images).encode())])


def add(unitbox, data):
    result = unitbox("image", "add", "--replace", "made", "-", input=data, text=False)
    return result.stderr.decode() if result.status else None


def test_a_dockerfile_is_the_environment(unitbox, folder, workspace):
    (folder / "context").mkdir()
    shutil.copy("/bin/busybox", folder / "context/sh")
    (folder / "context/Dockerfile").write_text("""
        FROM scratch
        COPY sh /bin/sh
        RUN mkdir -p /root/bin /old && chmod 700 /root && echo >/old/file && echo 'echo $A' >/root/bin/tool
        RUN rm -r /old && chmod 4700 /root/bin/tool
        ENV A="one two" PATH=/root/bin:/bin HOME=/root SSL_CERT_FILE=/none TMPDIR=/app
        WORKDIR /app
    """)
    podman(folder, """
        podman build -q --layers --isolation chroot -t app context
        podman save -q app | unitbox image add app -
        podman save -q --format oci-archive -o oci.tar app
        podman save -q app | gzip >docker.tar.gz""")
    reader, terminal = pty.openpty()
    assert unitbox("image", "add", "oci", folder / "oci.tar", stderr=terminal).status == 0
    assert b"Checking the layers" in os.read(reader, 4096)
    assert "is a terminal" in unitbox("image", "add", "oci", "-", stdin=terminal).stderr
    os.close(reader), os.close(terminal)
    assert unitbox("image", "add", "packed", folder / "docker.tar.gz").status == 0
    # The configuration is part of the image, so a copy of the file has it too.
    assert unitbox("image", "add", "copy", os.path.realpath("/var/lib/unitbox/images/app")).status == 0
    images = json.loads(unitbox("image", "list", "--json").stdout)
    assert len(images) == 4 and len({image["digest"] for image in images}) == 1

    script = """sh /root/bin/tool; command -v tool; pwd; echo $HOME$TMPDIR
        test ! -e /old -a -s $SSL_CERT_FILE -a ! -u /root/bin/tool"""
    result = unitbox("run", "-pBase=oci", "sh", "-c", script)
    assert (result.status, result.stdout) == (
        0, "one two\n/root/bin/tool\n/app\n/home/agent\n"), result.stderr
    assert unitbox("run", "-pBase=app", "-EA=mine", "--workspace", workspace, "sh", "-c",
                   "echo $A; pwd").stdout == f"mine\n{workspace}\n"


def random_layers(seed):
    """Each is valid on top of those before it."""
    chance, tree, layers = random.Random(seed), {"t": "folder"}, []
    for _ in range(6):
        layer, touched = [("t", None)], set()

        def remove(path):
            for other in [other for other in tree if other.startswith(path + "/")]:
                del tree[other]

        for step in range(70):
            above = chance.choice([path for path, kind in tree.items() if kind == "folder"])
            path = f"{above}/{chance.choice(['a', 'b', 'c', 'd', 'ü ö', 'n' * 120])}"
            if path in touched or len(path) > 500:
                continue
            parts = path.split("/")
            way = ["/".join(parts[:n]) for n in range(2, len(parts))]
            layer += [(one, None) for one in way if one not in touched]
            touched |= {*way, path}
            kind = chance.choice(["folder", "folder", "opaque", "file", "file", "link", "hard", "whiteout"])
            files = [one for one in sorted(touched)
                     if tree.get(one) == "file" and not (one + "/").startswith(path + "/")]
            if kind != "folder":
                remove(path)
            if kind == "whiteout":
                layer.append((f"{above}/.wh.{parts[-1]}", b""))
                tree.pop(path, None)
            elif kind in ("folder", "opaque"):
                layer += [(path, None), (path + "/.wh..wh..opq", b"")][:1 + (kind == "opaque")]
                tree[path] = "folder"
            elif kind == "hard" and files:
                layer.append(link(path, chance.choice(files), tarfile.LNKTYPE))
                tree[path] = "file"
            elif kind == "link":
                layer.append(link(path, "../" + "x" * 150))
                tree[path] = "link"
            else:
                layer.append((path, f"{len(layers)}.{step}\n".encode()))
                tree[path] = "file"
        layers.append(layer)
    return layers


def test_layers_add_up_as_they_do_for_podman(unitbox, folder):
    (folder / "saved.tar").write_bytes(saved(*random_layers(1)))
    assert add(unitbox, (folder / "saved.tar").read_bytes()) is None
    (folder / "list").write_text(LISTING.format("$1/t"))
    expected = podman(folder, 'podman load -qi saved.tar >&2; busybox sh list "$(podman image mount made:1)"')
    assert unitbox("run", "-pBase=made", "sh", "-c", LISTING.format("/t")).stdout == expected
    assert len(expected.splitlines()) > 40


def test_odd_layers_and_another_user(unitbox):
    twice = [("t/twice", b"again\n")]
    assert add(unitbox, saved(
        [("etc/passwd", b"node:x:1000:1001::/:/bin/sh\n"), ("t/real/kept", b"1\n"), link("t/via", "real"),
         ("t/was/kept", b"2\n"), ("t/late/old", b"3\n"), ("t/first", b"4\n"),
         link("t/second", "t/first", tarfile.LNKTYPE), link("t/up", "../../.."),
         *[(f"own/{uid}.{gid}", b"x", {"mode": 0o640, "uid": uid, "gid": gid})
           for uid, gid in [(0, 0), (1000, 0), (0, 1001)]]],
        twice, [(".wh.nothing", b""), ("t/.wh.twice", b"")], twice,
        [("./t/via/new", b"5\n"), link("t/was", "real"), ("t/was/.wh.kept", b""), ("t/late/new", b"6\n"),
         ("t/late/.wh..wh..opq", b""), ("t/.wh.first", b""), ("t/up/t/inside", b"7\n"),
         ("t/disk", b"", {"type": tarfile.BLKTYPE}), ("/t/\udcff", b"8\n")],
        User="node", WorkingDir="/made/here")) is None
    assert unitbox("run", "-pBase=made", "sh", "-c", LISTING.format("/t")).stdout.splitlines() == [
        "./", "./inside: 7", "./late/", "./late/new: 6", "./real/", "./real/kept: 1", "./real/new: 5",
        "./second: 4", "./twice: again", "./up -> ../../..", "./via -> real", "./was -> real", "./\ufffd: 8"]
    assert unitbox("run", "-pBase=made", "sh", "-c", "pwd; grep -l x /own/*").stdout.split() == [
        "/made/here", "/own/0.1001", "/own/1000.0"]


def test_bad_archives_are_refused_with_the_cause(unitbox):
    good = saved([("mark", b"sound")])
    huge = tarfile.TarInfo("huge")
    huge.size = 65 << 30
    for data, cause in [
        (b"", "empty"), (tar([("bin/sh", b"")]), "sqfstar"), (good[:len(good) // 2], "runcated"),
        (gzip.compress(good, 1)[:-5000],
         "runcated"), (good.replace(b"sound", b"wrong"), "layer 2: it is damaged"),
        (good.replace(b"amd64", b"arm64"), "does not match its digest"), (saved(images=2), "2 images"),
        (saved(architecture="s390x"), "--platform linux/amd64"), (saved([("../out", b"")]), "'..'"),
        (saved([link("a", "/etc/shadow", tarfile.LNKTYPE)]), "not in the image"),
        (saved([link("a", "a"), ("a/b", b"")]), "too many links"), (saved([("n" * 256, b"")]), "too long"),
        (saved(huge.tobuf(tarfile.GNU_FORMAT) + bytes(1024)), "more than 64G"),
        (saved(*[[]] * 500), "500 layers"), (saved(Env=["A=" + "x" * 200_000]), "variables"),
    ]:
        assert cause in (add(unitbox, data) or "it was added"), cause
    assert os.listdir("/var/lib/unitbox/images") == [] and add(unitbox, good) is None


def test_layers_are_read_without_roots_rights(unitbox, folder):
    (folder / "saved.tar").write_bytes(saved([("big", random.Random(1).randbytes(40 << 20))]))
    process, seen = unitbox.start("image", "add", "made", folder / "saved.tar"), {}
    while process.poll() is None:
        for pid in subprocess.run(["pgrep", "-x", "unitbox-image|sqfstar"],
                                  capture_output=True).stdout.split():
            with contextlib.suppress(OSError):
                status = dict(line.split(":\t", 1)
                              for line in Path(f"/proc/{int(pid)}/status").read_text().splitlines())
                seen[status["Name"], status["Uid"].split()[1]] = status
    assert process.returncode == 0 and ("sqfstar", "0") not in seen
    assert seen["unitbox-image", "65533"]["Seccomp"] == "2"
    assert [int(seen[name, "65533"]["CapPrm"], 16) for name in ("unitbox-image", "sqfstar")] == [0, 0]
