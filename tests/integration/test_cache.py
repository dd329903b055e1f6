"""[Cache] and `unitbox cache`."""

import fcntl
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from support import leftovers
from support.machine import output, wait_until
from support.packages import make_wheel
from support.server import Response

CACHES = Path("/var/cache/unitbox/caches")


class Cache:
    """Runs scripts in ~/.cache/c, under policies that have it as a cache."""

    def __init__(self, unitbox, policy, name):
        self.unitbox, self._policy, self.name = unitbox, policy, name
        self.default = self.policy("Access=write")

    def policy(self, *lines):
        return self._policy("\n".join(["[Cache c]", "Path=~/.cache/c", *lines])).stem

    def _arguments(self, script, policy, options):
        return "run", "--policy", policy or self.default, *options, "bash", "-ec", f"cd ~/.cache/c; {script}"

    def run(self, script, *options, policy=None, status=0):
        result = self.unitbox(*self._arguments(script, policy, ["-u", self.name, *options]))
        assert (result.status, result.stderr * (status == 0)) == (status, "")
        return result.stdout

    def start(self, first, then, *options):
        """Returns after `first`; `then` follows a line of input."""
        process = self.unitbox.start(*self._arguments(f"{first}; echo; read; {then}", None, options))
        assert process.stdout.readline() == "\n", process.stderr.read()
        return process

    def audited(self, event):
        lines = self.unitbox("audit", "--json", self.name).stdout.splitlines()
        return [entry["UNITBOX_PATH"] for entry in map(json.loads, lines) if entry["UNITBOX_EVENT"] == event]


@pytest.fixture
def cache(unitbox, policy, run_name):
    yield Cache(unitbox, policy, run_name)
    assert unitbox("cache", "clear", "--all").status == 0
    assert not list(CACHES.glob("*"))


@pytest.mark.everywhere
def test_reads_and_writes_are_audited(cache):
    cache.run("mkdir d; echo 1 | tee a d/b unread moved gone; touch empty; cat a; touch ../beside;"
              "cp /bin/true tool; chmod 600 a")
    assert sorted(cache.audited("cache-write")) == ["a", "d/b", "empty", "gone", "moved", "tool", "unread"]
    assert cache.audited("cache-read") == []

    assert cache.run("cat a a d/b empty; ./tool; mv moved new; cat new; rm gone") == "1\n" * 4
    assert cache.audited("cache-read") == ["a", "d/b", "empty", "tool", "new"]
    assert cache.audited("cache-write") == ["gone", "moved", "new"]


def test_renamed_folders_and_a_cache_as_the_last_release_stored_it(cache):
    cache.run("mkdir d; echo 1 >d/a; touch gone")
    cache.run("mv d e; rm gone")
    wait_until(lambda: not leftovers.units())
    (folder,) = CACHES.iterdir()
    for path in [*folder.glob("*.state"), *folder.glob("*.stale")]:
        path.unlink()
    assert json.loads(cache.unitbox("cache", "list", "--json").stdout)[0]["files"] == 1
    for name in "bc":
        cache.run(f"touch e/{name}")
    assert cache.run("ls . e; cat e/a").split() == [".:", "e", "e:", "a", "b", "c", "1"]
    assert json.loads(cache.unitbox("cache", "list", "--json").stdout)[0]["files"] == 3


def test_a_run_that_wrote_nothing_waits_for_no_writer(cache):
    cache.run("echo 1 >a")
    (folder,) = CACHES.iterdir()
    lock = os.open(folder, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    try:
        reader = cache.start("true", "cat a")
        assert reader.communicate("\n", timeout=30)[0] == "1\n"
    finally:
        os.close(lock)


def test_the_most_caches_beside_a_workspace(cache, workspace):
    most = cache.policy("Access=write", *(f"[Cache c{n}]\nPath=~/{n}" for n in range(15)))
    cache.run("touch a", "--workspace", workspace, policy=most)
    assert cache.run("ls", policy=most) == "a\n"


def test_only_a_writer_that_succeeds_publishes(cache):
    writer, reader = (cache.policy("Share=policies", access) for access in ["Access=write", ""])
    cache.run("touch good", policy=writer)
    cache.run("touch failed; rm good; exit 1", policy=writer, status=1)
    cache.run("touch read-only; rm good", policy=reader)
    assert cache.run("ls", policy=reader) == "good\n"


def test_is_private_unless_shared(cache, unitbox, folder):
    shared = cache.policy("Access=write", "Share=tenants")
    for policy in cache.default, shared:
        cache.run("touch a", "--tenant", "a", policy=policy)
    assert cache.run("ls", "--tenant", "a") == cache.run("ls", "--tenant", "b", policy=shared) == "a\n"
    assert cache.run("ls", "--tenant", "b") == cache.run("ls") == ""

    namesake = folder / f"{cache.default}.policy"
    namesake.write_text("[Cache c]\nPath=~/.cache/c\n")
    assert cache.run("ls", "--tenant", "a", policy=namesake) == ""

    listed = json.loads(unitbox("cache", "list", "--json", "--tenant", "a").stdout)
    assert [(item["policy"], item["files"]) for item in listed] == [(cache.default, 1)]
    assert unitbox("cache", "clear", "c", "--tenant", "a").stdout == "Cleared 1 cache.\n"
    assert cache.run("ls", "--tenant", "a") == "" and "(shared)" in unitbox("cache", "list").stdout


def test_concurrent_runs(cache, unitbox):
    cache.run("echo old >both")
    reader = cache.start("true", "cat both; ls")
    writers = [cache.start(f"mkdir d; yes {n} | head -c 1M >both; echo {n} >d/{n}", "true") for n in range(4)]
    for writer in writers:
        print(file=writer.stdin, flush=True)
    assert [writer.wait() for writer in writers] == [0] * 4

    assert cache.run("cat d/*; sort -u both | wc -l; wc -c <both") == "0\n1\n2\n3\n1\n1048576\n"
    assert unitbox("cache", "clear", "c").status == 0
    assert reader.communicate("\n")[0] == "old\nboth\n"
    assert cache.run("ls") == ""


def test_eviction(cache):
    small = cache.policy("Access=write", "SizeMax=350K")
    for script in "mkdir d; fill d/a", "fill b", "fill c", "cat b >/dev/null; fill e; fill f; seq 1e5 >huge":
        cache.run("fill() { head -c 100K /dev/zero >$1; }; " + script, policy=small)
    assert cache.run("ls", policy=small) == "b\ne\nf\n"

    whole = cache.policy("Access=write", "SizeMax=150K", "Evict=all")
    cache.run("head -c 100K /dev/zero >a", policy=whole)
    assert cache.run("ls; head -c 100K /dev/zero >b", policy=whole) == "a\n"
    assert cache.run("ls", policy=whole) == ""


def test_no_read_without_the_helper(cache):
    cache.run("echo secret >file")
    run = cache.start("trap '' TERM; touch new", "echo opening; read -r line <file; echo $line",
                      "-u", cache.name)
    helper = int(output("systemctl", "show", "-P", "MainPID", f"unitbox-cache-{cache.name}"))
    agent = int(output("systemctl", "show", "-P", "MainPID", f"unitbox-run-{cache.name}"))
    os.kill(helper, signal.SIGKILL)
    wait_until(lambda: not os.path.exists(f"/proc/{helper}"))

    print(file=run.stdin, flush=True)
    assert run.stdout.readline() == "opening\n"
    wait_until(lambda: "fanotify" in "".join(path.read_text() for path in [
        Path("/proc", pid, "wchan") for pid in Path(
            "/sys/fs/cgroup", Path(f"/proc/{agent}/cgroup").read_text().split("::/")[1].strip(),
            "cgroup.procs").read_text().split()]))
    subprocess.run(["systemctl", "kill", "--kill-who=main", "-s", "KILL", f"unitbox-run-{cache.name}"],
                   check=True)

    printed, errors = run.communicate()
    assert (run.returncode, printed) == (125, "") and "cache helper died" in errors
    assert cache.run("ls") == "file\n"


def test_a_nested_sandbox_reads_nothing_unseen(cache):
    cache.run("echo 1 >file")
    nested = """mkdir -p ~/{{empty,view}}; unshare -Urm sh -ec '{}; cat ~/view/file'"""
    overlay = "mount -t overlay -o lowerdir={}:$HOME/empty overlay ~/view"
    option = ["-p", "NestedSandbox=yes"]

    assert cache.run("echo 2 >/tmp/file;" + nested.format(overlay.format("/tmp")), *option) == "2\n"
    assert cache.run(nested.format(overlay.format(".")), *option, status=32) == ""
    assert cache.run(nested.format("mount --bind . ~/view"), *option) == "1\n"
    assert len(cache.audited("cache-read")) == 1


@pytest.mark.clients
def test_pip(cache, unitbox, policy, serve, ca, folder):
    wheel = make_wheel(folder)
    forever = {"Cache-Control": "max-age=31536000", "Date": output("date", "-Ru").strip()}
    server = serve("index.test", lambda request: (
        Response(200, wheel.read_bytes(), forever) if request.path.endswith(".whl") else
        Response(200, f'<a href="/{wheel.name}">wheel</a>', {"Content-Type": "text/html"})))
    path = policy(f"""
        [Network]
        Allow=GET index.test
        AllowPrivate={server.address}
        TrustCA={ca.path}
        [Cache pip]
        Path=~/.cache/pip
        Access=write""")

    def install(tenant):
        server.requests.clear()
        result = unitbox("run", "-u", cache.name, "--policy", path, "--tenant", tenant, "/usr/bin/python3",
                         "-m", "pip", "install", "-t", "lib", "-i", "https://index.test", "hello")
        assert "Successfully installed hello" in result.stdout, result.stderr
        return sum(request.path.endswith(".whl") for request in server.requests)

    assert install("a") == 1
    written = cache.audited("cache-write")
    assert install("a") == 0
    assert set(cache.audited("cache-read")) & set(written)
    assert install("b") == 1 and not cache.audited("cache-read")
