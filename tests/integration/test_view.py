"""The workspace and ReadOnly= paths, and everyday work in them."""

import os
import shutil

import pytest

from support.machine import output
from support.runs import status


@pytest.mark.everywhere
def test_workspace_looks_as_outside_and_stays_whole(unitbox, workspace, run_name):
    output("sh", "-c", "echo old >edited; echo old >deleted; chmod 600 edited; mkdir d; ln -s edited link; "
           "chown -hR tester: .; chgrp neighbour deleted; echo private >roots; chmod 600 roots",
           cwd=workspace)
    listing = "find . -printf '%p %y %m %T@ %l\\n' | sort; pwd"
    before = output("sh", "-c", listing, cwd=workspace)

    result = unitbox("run", "-u", run_name, "-d", "sh", "-c",
                     f"{listing}; echo new >>edited; echo new >>deleted; "
                     "cat edited roots deleted; rm deleted; mv d e; touch made", cwd=workspace)
    assert (result.status, result.stdout) == (0, before + "old\nnew\n" * 2)
    assert "roots: Permission denied" in result.stderr
    assert output("sh", "-c", listing, cwd=workspace) == before
    assert (workspace / "edited").read_text() == "old\n"
    assert status(unitbox, run_name)["changes"]["files"] >= 4 and run_name in unitbox("list").stdout
    assert unitbox("run", "--workspace", workspace, "cat", "edited").stdout == "old\n"


@pytest.mark.parametrize("options, script", [
    (["--changes", "discard"], "touch a"), (["-p", "Changes=discard"], "touch a"), ([], "touch ~/a")])
def test_nothing_is_kept(unitbox, workspace, run_name, options, script):
    assert unitbox("run", "-u", run_name, "--workspace", workspace, *options, "sh", "-c", script).status == 0
    assert "changes" not in status(unitbox, run_name) and not list(workspace.iterdir())


@pytest.mark.parametrize("place", ["/tmp/a b,c:d\\e", "/var/tmp/é", "/root/project", "/home/agent/project"])
def test_workspace_anywhere_and_of_any_name(unitbox, place):
    os.makedirs(place)
    try:
        result = unitbox("run", "--changes", "discard", "--workspace", place, "sh", "-c", "touch a && pwd")
        assert (result.status, result.stdout) == (0, place + "\n"), result.stderr
    finally:
        shutil.rmtree(place)


@pytest.mark.parametrize("path, cause", [
    ("/", "whole host"), ("/usr/bin", "system folder"), ("/srv", "system folder"),
    ("/proc/sys", "system folder"),
    ("/root", "whole home"), ("/var/lib", "state"), ("/etc", "secrets"),
    ("/var/lib/unitbox/records", "state"),
    ("/absent", "No such file"), ("/etc/passwd", "not a folder")])
def test_unfit_workspace_is_refused(unitbox, path, cause):
    os.makedirs("/var/lib/unitbox/records", exist_ok=True)
    result = unitbox("run", "--workspace", path, "echo", "started")
    assert (result.status, result.stdout) == (125, "") and cause in result.stderr


def test_state_is_refused_under_another_name_too(unitbox, workspace):
    output("mount", "--bind", "/var/lib", workspace)
    try:
        results = [unitbox("run", "--workspace", workspace, "true"),
                   unitbox("run", f"-pReadOnly={workspace}", "true")]
    finally:
        output("umount", workspace)
    assert [(result.status, "state" in result.stderr) for result in results] == [(125, True)] * 2


def test_read_only_takes_files_links_and_mounts_below(unitbox, folder):
    output("sh", "-c",
           "mkdir -p tool-1/inner; ln -s tool-1 tool; echo a >tool-1/a; echo b >file; echo c >other; "
           "mount -t tmpfs -o mode=755 none tool-1/inner; echo d >tool-1/inner/d; mkfifo fifo", cwd=folder)
    try:
        result = unitbox("run", "-p", f"ReadOnly={folder}/tool {folder}/file", "sh", "-c",
                         f"cd {folder}; cat tool/a file tool/inner/d other")
    finally:
        output("umount", folder / "tool-1/inner")
    assert result.stdout == "a\nb\nd\n"
    for name, cause in ("fifo", "a way out"), ("absent", "No such file"):
        result = unitbox("run", "-p", f"ReadOnly={folder}/{name}", "true")
        assert result.status == 125 and cause in result.stderr


EVERYDAY = {
    "cc": r"""
        printf '#include <stdio.h>\nint main(void) { puts("works"); }\n' >a.c
        printf 'all: a\n\t@./a\n' >Makefile; make -s -j2
        cp -a a /tmp; tar czf ~/a.tgz a; tar xzf ~/a.tgz -C ~; ~/a >/dev/null; /tmp/a >/dev/null""",
    "git": """
        git init -q; git config user.name A; git config user.email a@example.test
        echo works >a; git add -A; git commit -qm a
        git clone -q . ~/copy; git -C ~/copy gc -q; cat ~/copy/a""",
    "python": """
        python3 -m venv --without-pip ~/v; ~/v/bin/python -c '
import asyncio, getpass, multiprocessing, pty, sqlite3, ssl, subprocess, tempfile, zoneinfo
assert multiprocessing.Pool(2).map(abs, [-1]) == [1] and getpass.getuser() == "agent"
asyncio.run(asyncio.sleep(0)); pty.openpty(); ssl.create_default_context(); tempfile.mkdtemp()
sqlite3.connect("db").execute("create table t(a)"); subprocess.run(["echo", "works"])'""",
    "node": """
        node -e '
const fs = require("fs"), os = require("os"), {Worker} = require("worker_threads");
os.userInfo(); os.networkInterfaces(); os.cpus()[0].model; fs.watch(".").close();
new Worker("1", {eval: true}).on("exit", async () => {
  await fs.promises.writeFile("a", "works\\n"); await fs.promises.copyFile("a", "b");
  process.stdout.write(require("child_process").execSync("cat b")); })'""",
    "java": """
        echo 'class A { public static void main(String[] a) throws Exception {
            java.net.InetAddress.getLocalHost(); java.nio.file.Files.createTempFile("a", "b");
            java.security.SecureRandom.getInstanceStrong().nextInt();
            new ProcessBuilder("echo", "works").inheritIO().start().waitFor(); } }' >A.java
        javac A.java; java A""",
}


@pytest.mark.parametrize("tool", EVERYDAY)
def test_everyday_work_under_the_default_policy(unitbox, workspace, tool):
    result = unitbox("run", "--changes", "discard", "--workspace", workspace, "sh", "-ec", EVERYDAY[tool],
                     timeout=60)
    assert (result.status, result.stdout, result.stderr) == (0, "works\n", "")


@pytest.mark.controllers
def test_java_sizes_its_heap_to_the_limit(unitbox):
    result = unitbox("run", "-p", "MemoryMax=512M", "java", "-Xint", "-XX:+PrintFlagsFinal", "-version",
                     timeout=60)
    heap, = [line.split()[3] for line in result.stdout.splitlines() if " MaxHeapSize " in line]
    assert int(heap) == 128 << 20
